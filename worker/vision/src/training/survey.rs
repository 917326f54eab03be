//! The first round, which settles the longer side that pictures are reduced to.
//!
//! Gradients and patterns change with scale, so a detector must see new pictures at the scale of
//! those it learnt from. That is the median training picture's size, or less if the median object
//! is larger than it needs to be.

use super::{
    Example,
    samples::{Row, Rows},
    scene::measure,
};
use crate::{Error, resize::MAX_SIDE};

/// The root of the area of an object that has all the detail we can use.
const OBJECT_SIDE: f32 = 96.0;

pub(super) fn gather(example: &Example, rows: &mut Rows) -> Result<(), Error> {
    let (size, object) = measure(example)?;
    let reduction = (OBJECT_SIDE / (object.area() as f32).sqrt()).min(1.0);
    rows.push(example.id, [size.longer() as f32 * reduction, 0.0, 0.0, 0.0]);
    Ok(())
}

pub(super) fn fit(rows: &[Row]) -> Result<u32, Error> {
    let mut sides: Vec<u32> = rows.iter().map(|row| row.labels[0].round() as u32).collect();
    sides.sort_unstable();
    Ok((*sides.get(sides.len() / 2).ok_or(Error::NoExamples)?).clamp(1, MAX_SIDE))
}
