//! A small drawn dataset that needs no download: look-alike cars on clutter, with boxes.

mod car;

use std::{fs, path::Path};

use fieldmark_common::dataset::Split;
use fieldmark_imaging::{Picture, PixelBox, Size};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;
use tiny_skia::{Color, FillRule, Paint, PathBuilder, Pixmap, Rect, Transform};

use self::car::Model;
use crate::{Error, export};

const SIZE: Size = Size::new(160, 120);
const TRAIN: usize = 1200;
const TEST: usize = 240;
const CLUTTER: usize = 14;
const QUALITY: u8 = 90;

/// Writes `images/` and `annotations.csv` into `folder`, the same every time. Only the first
/// `boxed` training pictures have their box, and all test pictures.
pub fn draw_demo(folder: &Path, boxed: usize) -> Result<(), Error> {
    let images = folder.join("images");
    fs::create_dir_all(&images).map_err(Error::file("create", &images))?;
    let draw = |number: usize| {
        let (image, model) =
            (format!("images/{number:04}.jpg"), Model::ALL[number % Model::ALL.len()]);
        let (picture, object) = scene(model, &mut ChaCha8Rng::seed_from_u64(number as u64))?;
        let path = folder.join(&image);
        fs::write(&path, picture.to_jpeg(QUALITY)?).map_err(Error::file("write", &path))?;
        Ok((image, model, object))
    };
    let drawn = (0..TRAIN + TEST).into_par_iter().map(draw).collect::<Result<Vec<_>, Error>>()?;
    let rows = drawn.iter().enumerate().map(|(number, (image, model, object))| export::Row {
        image,
        class: Some(model.name()),
        split: if number < TRAIN { Split::Train } else { Split::Test },
        object: Some(*object).filter(|_| !(boxed..TRAIN).contains(&number)),
    });
    export::write(rows, &folder.join("annotations.csv"))
}

fn scene(model: Model, rng: &mut ChaCha8Rng) -> Result<(Picture, PixelBox), Error> {
    let (width, height) = (SIZE.width as f32, SIZE.height as f32);
    let mut canvas = Pixmap::new(SIZE.width, SIZE.height).expect("the size is not zero");
    canvas.fill(muted(rng));
    for _ in 0..CLUTTER {
        let [across, down] = [(); 2].map(|()| rng.random_range(6.0..60.0));
        let bounds = Rect::from_xywh(-across / 2.0, -down / 2.0, across, down).expect("positive");
        let oval = PathBuilder::from_oval(bounds).filter(|_| rng.random());
        let shape = oval.unwrap_or_else(|| PathBuilder::from_rect(bounds));
        let place = Transform::from_rotate(rng.random_range(0.0..180.0))
            .post_translate(rng.random_range(0.0..width), rng.random_range(0.0..height));
        canvas.fill_path(&shape, &paint(muted(rng)), FillRule::Winding, place, None);
    }

    let parts = model.parts(colour(rng, 20..236));
    let scale = rng.random_range(0.55..1.15);
    let pose = Transform::from_scale(if rng.random() { scale } else { -scale }, scale)
        .post_rotate(rng.random_range(-5.0..5.0));
    let bounds = car::bounds(&parts, pose);
    let left = rng.random_range(0.0..width - bounds.width());
    let top = rng.random_range(0.0..height - bounds.height());
    car::draw(&mut canvas, &parts, pose.post_translate(left - bounds.left(), top - bounds.top()));
    let (right, bottom) = ((left + bounds.width()).ceil(), (top + bounds.height()).ceil());
    let object = PixelBox::new(left as u32, top as u32, right as u32, bottom as u32);

    let pixels = canvas.pixels().iter().flat_map(|p| [p.red(), p.green(), p.blue()]);
    Ok((Picture::from_rgb(SIZE, pixels.collect())?, object.expect("a car has an area")))
}

fn muted(rng: &mut ChaCha8Rng) -> Color {
    colour(rng, 110..190)
}

fn colour(rng: &mut ChaCha8Rng, levels: std::ops::Range<u8>) -> Color {
    let [red, green, blue] = [(); 3].map(|()| rng.random_range(levels.clone()));
    Color::from_rgba8(red, green, blue, 255)
}

fn paint(colour: Color) -> Paint<'static> {
    let mut paint = Paint::default();
    paint.set_color(colour);
    paint
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scene_follows_from_its_seed_and_its_box_fits_the_car() {
        for (seed, model) in (0..60).zip(Model::ALL.into_iter().cycle()) {
            let draw = || scene(model, &mut ChaCha8Rng::seed_from_u64(seed)).unwrap();
            let (picture, object) = draw();
            assert!(draw() == (picture.clone(), object));
            // Only the car's outline and tyres are this dark.
            let dark = (0..).zip(picture.pixels().chunks(3)).filter(|(_, pixel)| pixel[1] < 100);
            let (xs, ys): (Vec<u32>, Vec<u32>) =
                dark.map(|(at, _)| (at % SIZE.width, at / SIZE.width)).unzip();
            let [left, top] = [&xs, &ys].map(|values| *values.iter().min().unwrap());
            let [right, bottom] = [&xs, &ys].map(|values| values.iter().max().unwrap() + 1);
            let seen = PixelBox::new(left, top, right, bottom).unwrap();
            assert!(seen.iou(object) > 0.8, "seed {seed}: {seen:?} against {object:?}");
        }
    }
}
