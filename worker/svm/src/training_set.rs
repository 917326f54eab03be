//! The training rows: their classes, their pages, and those held out to calibrate on.

use std::{collections::HashMap, ops::Range};

use serde::{Deserialize, Serialize};

use crate::{Error, channel::Layout};

/// One picture in this many of each class is held out, unless that makes too many probes.
const HOLD_OUT_EVERY: usize = 4;
const MOST_PROBES: usize = 1024;

/// What is known of a training row before it is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Example {
    pub class: u32,
    /// Any number that only the augmented rows of one picture share.
    pub picture: u64,
}

/// Why the caller could not give a page of rows.
pub type ReadError = Box<dyn std::error::Error + Send + Sync>;

/// Gives the rows of a page.
pub type Reader<'a> = dyn FnMut(usize) -> Result<Vec<f32>, ReadError> + 'a;

#[derive(Serialize)]
pub(crate) struct TrainingSet {
    pub layout: Layout,
    pub classes: usize,
    pub examples: Vec<Example>,
    /// The rows of each.
    pub pages: Vec<Range<usize>>,
    /// The first row of each picture, in order.
    pub first_rows: Vec<usize>,
    /// Whether each row is of a picture that is held out.
    pub held_out: Vec<bool>,
    /// The first row of each such picture, in order.
    pub probes: Vec<usize>,
}

impl TrainingSet {
    pub fn new(layout: Layout, classes: usize, pages: &[Vec<Example>]) -> Result<Self, Error> {
        let examples = pages.concat();
        let class = examples.iter().map(|row| row.class as usize).max().ok_or(Error::NoExamples)?;
        if class >= classes {
            return Err(Error::NoSuchClass { class, classes });
        }
        let pages = (pages.iter())
            .scan(0, |end, page| {
                *end += page.len();
                Some(*end - page.len()..*end)
            })
            .collect();

        let (mut firsts, mut first_rows) = (HashMap::new(), Vec::new());
        let (mut counts, mut probes) = (vec![0; classes], Vec::new());
        for (row, example) in examples.iter().enumerate() {
            if *firsts.entry(example.picture).or_insert(row) == row {
                first_rows.push(row);
                counts[example.class as usize] += 1;
                // A class keeps its first picture.
                if counts[example.class as usize] % HOLD_OUT_EVERY == 2 {
                    probes.push(row);
                }
            }
        }
        let stride = probes.len().div_ceil(MOST_PROBES).max(1);
        let probes: Vec<_> = probes.into_iter().step_by(stride).collect();
        let held_out = (examples.iter())
            .map(|example| probes.binary_search(&firsts[&example.picture]).is_ok())
            .collect();
        Ok(Self { layout, classes, examples, pages, first_rows, held_out, probes })
    }

    pub fn class(&self, row: usize) -> usize {
        self.examples[row].class as usize
    }

    /// y of a row, for `class` against the rest.
    pub fn sign(&self, row: usize, class: usize) -> f32 {
        if self.class(row) == class { 1.0 } else { -1.0 }
    }

    pub fn read(&self, page: usize, read: &mut Reader) -> Result<Vec<f32>, Error> {
        let rows = read(page).map_err(|source| Error::Read { page, source })?;
        let expected = self.pages[page].len() * self.layout.length;
        if rows.len() != expected {
            return Err(Error::PageLength { page, found: rows.len(), expected });
        }
        self.layout.check(&rows)?;
        Ok(rows)
    }
}
