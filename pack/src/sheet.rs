//! A contact sheet: some of a dataset's pictures, each with its box and its class.

use std::collections::BTreeMap;

use fieldmark_common::{
    Store,
    dataset::{Dataset, Sample},
};
use fieldmark_imaging::{Picture, PixelBox, Size};
use font8x8::{BASIC_FONTS, LATIN_FONTS, UnicodeFonts};

use crate::Error;

const COLUMNS: u32 = 8;
const PICTURES: usize = 48;
/// The side of a picture's square, and the room under it for two lines of text.
const SIDE: u32 = 200;
const CELL: Size = Size::new(SIDE + 8, SIDE + 30);
const BOX: [u8; 3] = [0, 255, 0];

struct Canvas {
    size: Size,
    pixels: Vec<[u8; 3]>,
}

/// Takes the first pictures of each split, those with boxes first. They are in no class's order.
pub async fn draw(store: &Store, dataset: &Dataset) -> Result<Picture, Error> {
    let (mut seen, mut ranked) = (BTreeMap::new(), Vec::new());
    for (id, sample) in dataset.samples.iter().enumerate() {
        let before: &mut usize = seen.entry((sample.object.is_none(), sample.split)).or_default();
        ranked.extend((*before < PICTURES).then_some((sample.object.is_none(), *before, id)));
        *before += 1;
    }
    ranked.sort();
    let mut chosen =
        Vec::from_iter(ranked.into_iter().take(PICTURES).map(|(.., id)| &dataset.samples[id]));
    chosen.sort_by_key(|sample| sample.shard);

    let count = chosen.len() as u32;
    let size = Size::new(CELL.width * count.min(COLUMNS), CELL.height * count.div_ceil(COLUMNS));
    let (mut canvas, mut cells) =
        (Canvas { size, pixels: vec![[24; 3]; size.area() as usize] }, 0..);
    for samples in chosen.chunk_by(|a, b| a.shard == b.shard) {
        let shard = dataset.manifest.shards[samples[0].shard as usize].fetch(store).await?;
        for (sample, cell) in samples.iter().zip(&mut cells) {
            let corner = (cell % COLUMNS * CELL.width + 4, cell / COLUMNS * CELL.height + 4);
            canvas.cell(corner, sample, sample.jpeg(&shard), dataset.class(sample))?;
        }
    }
    Ok(Picture::from_rgb(size, canvas.pixels.into_flattened())?)
}

impl Canvas {
    fn set(&mut self, x: u32, y: u32, colour: [u8; 3]) {
        self.pixels[(y * self.size.width + x) as usize] = colour;
    }

    fn cell(
        &mut self,
        (left, top): (u32, u32),
        sample: &Sample,
        jpeg: &[u8],
        class: Option<&str>,
    ) -> Result<(), Error> {
        let size = sample.packed.scaled(f64::from(SIDE) / f64::from(sample.packed.longer()));
        let (picture, object) = (
            Picture::decode_resized(jpeg, size)?,
            sample.object.map(|object| object.scaled(sample.original, size)),
        );
        for (at, &colour) in (0..).zip(picture.pixels().as_chunks().0) {
            let (x, y) = (at % size.width, at / size.width);
            let is_edge = |object: PixelBox| {
                let within = |margin| {
                    (object.left() + margin..object.right().saturating_sub(margin)).contains(&x)
                        && (object.top() + margin..object.bottom().saturating_sub(margin))
                            .contains(&y)
                };
                within(0) && !within(2)
            };
            self.set(left + x, top + y, if object.is_some_and(is_edge) { BOX } else { colour });
        }
        self.write((left, top + size.height + 3), class.unwrap_or("(no label)").chars(), [255; 3]);
        let unseen = sample.image.chars().count().saturating_sub(SIDE as usize / 8);
        self.write((left, top + size.height + 13), sample.image.chars().skip(unseen), [150; 3]);
        Ok(())
    }

    fn write(
        &mut self,
        (left, top): (u32, u32),
        text: impl Iterator<Item = char>,
        colour: [u8; 3],
    ) {
        for (start, letter) in (left..left + SIDE).step_by(8).zip(text) {
            let rows = BASIC_FONTS
                .get(letter)
                .or(LATIN_FONTS.get(letter))
                .or(BASIC_FONTS.get('?'))
                .unwrap_or_default();
            for (y, row) in (top..).zip(rows) {
                (0..8)
                    .filter(|bit| row >> bit & 1 == 1)
                    .for_each(|bit| self.set(start + bit, y, colour));
            }
        }
    }
}
