//! Conversions between the protocol's messages and our own types. Messages are checked here, where
//! they enter.

mod settings;
mod svm;
mod task;

use std::{fmt::Display, ops::RangeInclusive, str::FromStr};

use fieldmark_proto as pb;
pub use settings::sampling_to_wire;

use crate::{
    dataset::Split,
    settings::{Architecture, Boxes, Feature, Method, Optimizer, Precision, Schedule},
    task::{FailureKind, Operation},
};

/// What is wrong with a message.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);

impl From<Invalid> for tonic::Status {
    fn from(invalid: Invalid) -> Self {
        Self::invalid_argument(invalid.0)
    }
}

pub fn required<T>(field: &str, value: Option<T>) -> Result<T, Invalid> {
    value.ok_or_else(|| Invalid(format!("{field} is missing")))
}

pub fn parse<T: FromStr<Err: Display>>(field: &str, text: &str) -> Result<T, Invalid> {
    text.parse().map_err(|cause| Invalid(format!("{field}: {cause}")))
}

pub fn within<T>(field: &str, value: T, range: RangeInclusive<T>) -> Result<T, Invalid>
where
    T: PartialOrd + Display,
{
    if range.contains(&value) {
        return Ok(value);
    }
    let (low, high) = range.into_inner();
    Err(Invalid(format!("{field} must be from {low} to {high}, not {value}")))
}

fn unknown(field: &str, value: i32) -> Invalid {
    Invalid(format!("{field} {value} is unknown to this version of fieldmark"))
}

/// Pairs one of our enums with the protocol's enum of the same name.
macro_rules! wire_enum {
    ($name:ident { $($variant:ident),* }) => {
        impl From<$name> for i32 {
            fn from(value: $name) -> i32 {
                match value { $($name::$variant => pb::$name::$variant.into()),* }
            }
        }

        impl $name {
            /// `None` for the protocol's `UNSPECIFIED`.
            pub fn from_wire(value: i32) -> Result<Option<Self>, Invalid> {
                match pb::$name::try_from(value) {
                    Ok(pb::$name::Unspecified) => Ok(None),
                    $(Ok(pb::$name::$variant) => Ok(Some(Self::$variant)),)*
                    Err(_) => Err(unknown(stringify!($name), value)),
                }
            }
        }
    };
}

wire_enum! { Architecture { Alexnet, Resnet18, Resnet34, Resnet50 } }
wire_enum! { Boxes { Annotations, None, Detected } }
wire_enum! { FailureKind { Store, Worker, Checkpoint, Diverged, Input } }
wire_enum! { Feature { Hsv, Hog, Sift, Cnn, Llc } }
wire_enum! { Method { Regionlet, Cnn } }
wire_enum! {
    Operation {
        Predict, Score, Detect, Grade, Collect, Gather, Fit, Answer, Sample, Cluster, Encode, Solve, Merge
    }
}
wire_enum! { Optimizer { Adamw, Sgd } }
wire_enum! { Precision { F32, Bf16 } }
wire_enum! { Schedule { OneCycle, Steps } }
wire_enum! { Split { Train, Validation, Test, Duplicate } }
