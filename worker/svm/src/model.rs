//! A trained classifier.
//!
//! A class's decision value is its bias and a term for each channel: either d Σ βᵢ K(xᵢ, x) over
//! the support rows, or the product of a plane with the channel's feature map.

use std::fmt;

use fieldmark_envelope::Format;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::{
    Channel, Error, Method, calibration::softmax, channel::Layout, kernel::Basis, panels::Panels,
    sparse::Sparse, vector::WIDTH,
};

/// The version rises with any change to a body, or to how rows are normalised.
pub(crate) const FORMAT: Format = Format { magic: b"FMSV", version: 1, name: "SVM" };
/// The rows that a thread takes at a time.
const BATCH: usize = 96;

/// What is stored.
#[derive(Serialize, Deserialize)]
pub(crate) struct Body {
    pub layout: Layout,
    pub method: Method,
    /// `[class][channel]`.
    pub weights: Vec<Vec<f32>>,
    /// A class that had no pictures has none.
    pub biases: Vec<Option<f32>>,
    pub sharpness: f32,
    pub support: usize,
    /// β, as `[class][support row]`.
    pub duals: Sparse,
    /// One for each channel.
    pub terms: Vec<Term>,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Term {
    /// The support rows are normalised.
    Kernel { mean_distance: f32, rows: Sparse },
    /// `[class][value]`.
    Planes(Sparse),
}

/// A [`Term`], laid out for arithmetic.
enum Packed {
    Kernel { mean_distance: f32, basis: Basis },
    Planes(Panels),
}

/// Scores rows for every class. A row's scores depend on nothing but the row.
pub struct Model {
    body: Body,
    terms: Vec<Packed>,
    duals: Panels,
}

impl Model {
    pub(crate) fn new(body: Body) -> Result<Self, Error> {
        Self::pack(body).ok_or(FORMAT.damaged().into())
    }

    /// Nothing, if the body contradicts itself.
    fn pack(body: Body) -> Option<Self> {
        let (channels, classes, support) = (&body.layout.channels, body.biases.len(), body.support);
        let sound = body.terms.len() == channels.len()
            && body.weights.len() == classes
            && body.weights.iter().all(|weights| weights.len() == channels.len())
            && body.biases.iter().any(Option::is_some);
        let pack = |(term, channel): (&Term, &Channel)| match *term {
            Term::Kernel { mean_distance, ref rows } => {
                let rows = rows.expand(support, channel.length).filter(|_| support > 0)?;
                Some(Packed::Kernel { mean_distance, basis: Basis::new(channel, &rows) })
            }
            Term::Planes(ref planes) => {
                let planes = planes.expand(classes, channel.length)?;
                Some(Packed::Planes(Panels::new(&planes, channel.length)))
            }
        };
        let terms = body.terms.par_iter().zip(channels).map(pack).collect::<Option<_>>()?;

        // Padded as a kernel's rows are.
        let padded = support.max(1).checked_next_multiple_of(WIDTH)?;
        let (duals, mut wide) = (body.duals.expand(classes, support)?, Vec::new());
        for duals in duals.chunks(support.max(1)) {
            wide.extend(duals);
            wide.resize(wide.len().next_multiple_of(padded), 0.0);
        }
        sound.then(|| Self { duals: Panels::new(&wide, padded), terms, body })
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        FORMAT.write(&self.body)
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        Self::new(FORMAT.read(bytes)?)
    }

    pub fn channels(&self) -> &[Channel] {
        &self.body.layout.channels
    }

    pub fn classes(&self) -> usize {
        self.body.biases.len()
    }

    pub fn method(&self) -> Method {
        self.body.method
    }

    /// How many training rows the model keeps.
    pub fn support(&self) -> usize {
        self.body.support
    }

    /// How much each channel counts for one of the model's classes. The weights sum to 1.
    pub fn weights(&self, class: usize) -> &[f32] {
        &self.body.weights[class]
    }

    /// `[row][class]`; the greatest wins. A class that had no pictures gets −∞.
    pub fn decisions(&self, rows: &[f32]) -> Result<Vec<f32>, Error> {
        let layout = &self.body.layout;
        if !rows.len().is_multiple_of(layout.length) {
            return Err(Error::RowLength { values: rows.len(), length: layout.length });
        }
        let batches = rows.par_chunks(BATCH * layout.length).map(|rows| {
            layout.check(rows)?;
            Ok(self.decide(rows))
        });
        Ok(batches.collect::<Result<Vec<_>, Error>>()?.concat())
    }

    /// `[row][class]`, in the order of the decision values. Each row's sum to 1.
    pub fn probabilities(&self, rows: &[f32]) -> Result<Vec<f32>, Error> {
        let mut values = self.decisions(rows)?;
        values.chunks_mut(self.classes()).for_each(|row| softmax(row, self.body.sharpness));
        Ok(values)
    }

    fn decide(&self, rows: &[f32]) -> Vec<f32> {
        let Body { layout, biases, weights, .. } = &self.body;
        let biases: Vec<_> = biases.iter().map(|bias| bias.unwrap_or(f32::NEG_INFINITY)).collect();
        let mut decisions = biases.repeat(rows.len() / layout.length);
        let padded = self.classes().next_multiple_of(WIDTH);
        for (nth, (term, (channel, span))) in self.terms.iter().zip(layout.spans()).enumerate() {
            let (sums, factors) = match term {
                Packed::Kernel { mean_distance, basis } => {
                    let queries = layout.extract(rows, span, |row| channel.kind.normalise(row));
                    let sums = self.duals.products(&basis.kernel(&queries, *mean_distance), padded);
                    (sums, weights.iter().map(|weights| weights[nth]).collect())
                }
                Packed::Planes(planes) => {
                    let queries = layout.extract(rows, span, |row| channel.kind.map(row));
                    (planes.products(&queries, padded), vec![1.0; self.classes()])
                }
            };
            for (decisions, sums) in decisions.chunks_mut(self.classes()).zip(sums.chunks(padded)) {
                for ((decision, sum), factor) in decisions.iter_mut().zip(sums).zip(&factors) {
                    *decision += factor * sum;
                }
            }
        }
        decisions
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        (formatter.debug_struct("Model"))
            .field("channels", &self.channels())
            .field("classes", &self.classes())
            .field("method", &self.method())
            .finish_non_exhaustive()
    }
}
