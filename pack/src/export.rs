//! Writes annotations as the CSV that packs back to the same dataset.

use std::path::Path;

use fieldmark_common::dataset::{Dataset, Split};
use fieldmark_imaging::PixelBox;

use crate::{Error, spreadsheet::escape};

pub struct Row<'a> {
    pub image: &'a str,
    pub class: Option<&'a str>,
    pub split: Split,
    pub object: Option<PixelBox>,
}

/// One row a picture, sorted by path.
pub fn write_dataset(dataset: &Dataset, path: &Path) -> Result<(), Error> {
    let mut samples: Vec<_> = dataset.samples.iter().collect();
    samples.sort_unstable_by_key(|sample| &sample.image);
    let rows = samples.into_iter().map(|sample| Row {
        image: &sample.image,
        class: dataset.class(sample),
        split: sample.split,
        object: sample.object,
    });
    write(rows, path)
}

pub fn write<'a>(rows: impl Iterator<Item = Row<'a>>, path: &Path) -> Result<(), Error> {
    let write = || -> csv::Result<()> {
        let mut csv = csv::WriterBuilder::new().has_headers(false).from_path(path)?;
        csv.write_record(["image", "label", "split", "x1", "y1", "x2", "y2"])?;
        for row in rows {
            let corners = row.object.map_or([None; 4], |object| <[u32; 4]>::from(object).map(Some));
            csv.serialize((escape(row.image), row.class.map(escape), row.split, corners))?;
        }
        Ok(csv.flush()?)
    };
    write().map_err(Error::file("write", path))
}
