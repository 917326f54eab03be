//! The kinds of feature that a row is made of, and how each is normalised.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::{
    Error,
    vector::{sum_of, vectorised},
};

/// A run of each row's values that has a kernel of its own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Channel {
    /// Names it in reports and errors.
    pub name: String,
    pub kind: Kind,
    pub length: usize,
}

/// Values may come at any scale, and may all be zero.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    /// Counts, which are L1-normalised and compared by χ² distance.
    Histogram,
    /// A network's vector. Each value x becomes sign(x)·|x|^power (Razavian and others, 2014).
    /// Vectors are then L2-normalised and compared by squared Euclidean distance.
    Dense { power: f32 },
    /// Codes, which are L2-normalised and compared by their dot product.
    Linear,
}

impl Kind {
    /// Makes `values` ready for this kind's kernel.
    pub(crate) fn normalise(self, values: &mut [f32]) {
        vectorised(
            #[inline(always)]
            || match self {
                Self::Histogram => divide(sum_of(values, |x| x), values),
                Self::Linear | Self::Dense { power: 1.0 } => unit_length(values),
                Self::Dense { power: 0.5 } => {
                    values.iter_mut().for_each(|x| *x = x.abs().sqrt().copysign(*x));
                    unit_length(values);
                }
                Self::Dense { power } => {
                    // Values within ±1 cannot overflow.
                    unit_length(values);
                    values.iter_mut().for_each(|x| *x = libm::powf(x.abs(), power).copysign(*x));
                    unit_length(values);
                }
            },
        );
    }

    /// The explicit feature map, to a vector of length 1 or 0. For histograms it is Hellinger's.
    pub(crate) fn map(self, values: &mut [f32]) {
        match self {
            Self::Histogram => Self::Dense { power: 0.5 }.normalise(values),
            _ => self.normalise(values),
        }
    }
}

#[inline(always)]
fn unit_length(values: &mut [f32]) {
    divide(sum_of(values, |x| x * x).sqrt(), values);
}

#[inline(always)]
fn divide(norm: f64, values: &mut [f32]) {
    if norm > 0.0 {
        let factor = norm.recip();
        values.iter_mut().for_each(|x| *x = (f64::from(*x) * factor) as f32);
    }
}

/// The channels of a row, in order.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "Vec<Channel>", into = "Vec<Channel>")]
pub(crate) struct Layout {
    pub channels: Vec<Channel>,
    /// Of a whole row.
    pub length: usize,
}

impl TryFrom<Vec<Channel>> for Layout {
    type Error = Error;

    fn try_from(channels: Vec<Channel>) -> Result<Self, Error> {
        for channel in &channels {
            if !(1..=1 << 24).contains(&channel.length) {
                return Err(channel.fault("must have from 1 to 16,777,216 values"));
            }
            if matches!(channel.kind, Kind::Dense { power } if !(power > 0.0 && power <= 4.0)) {
                return Err(channel.fault("needs a power above 0 and at most 4"));
            }
        }
        match channels.iter().map(|channel| channel.length).sum() {
            0 => Err(Error::NoChannels),
            length => Ok(Self { channels, length }),
        }
    }
}

impl From<Layout> for Vec<Channel> {
    fn from(layout: Layout) -> Self {
        layout.channels
    }
}

impl Channel {
    fn fault(&self, fault: &'static str) -> Error {
        Error::Channel { channel: self.name.clone(), fault }
    }
}

impl Layout {
    /// Each channel, and where it lies in a row.
    pub fn spans(&self) -> impl Iterator<Item = (&Channel, Range<usize>)> {
        self.channels.iter().scan(0, |end, channel| {
            *end += channel.length;
            Some((channel, *end - channel.length..*end))
        })
    }

    /// `rows` are whole.
    pub fn check(&self, rows: &[f32]) -> Result<(), Error> {
        for row in rows.chunks(self.length) {
            for (channel, span) in self.spans() {
                let least = if channel.kind == Kind::Histogram { 0.0 } else { f32::MIN };
                let sound = vectorised(
                    #[inline(always)]
                    || row[span].iter().fold(true, |all, &x| all & (x >= least) & (x <= f32::MAX)),
                );
                if !sound {
                    return Err(channel.fault("has an infinity, a NaN or a negative count"));
                }
            }
        }
        Ok(())
    }

    /// The values in `span` of each of `rows`, passed through `transform`.
    pub fn extract(
        &self,
        rows: &[f32],
        span: Range<usize>,
        transform: impl Fn(&mut [f32]),
    ) -> Vec<f32> {
        let mut values = Vec::with_capacity(rows.len() / self.length * span.len());
        for row in rows.chunks(self.length) {
            let start = values.len();
            values.extend_from_slice(&row[span.clone()]);
            transform(&mut values[start..]);
        }
        values
    }
}
