//! fieldmark's networks, tuned layers and optimisers.
//!
//! A [`Replica`] trains: it turns each [`Lane`] of a batch into a [`Gradient`], and applies their
//! sum. A [`Classifier`] runs the model that it leaves. All parallel work runs on the current rayon
//! pool, and on the CPU no result depends on that pool's size.

mod boxes;
mod classifier;
mod device;
mod error;
mod formats;
mod gradient;
mod kernels;
mod layers;
mod loss;
mod models;
mod network;
mod optimizer;
mod replica;
mod spec;
mod weights;

pub use boxes::{BOX_OUTPUTS, Edges, read_box};
pub use classifier::Classifier;
pub use device::Device;
pub use error::Error;
pub use formats::check_pretrained;
pub use gradient::{Gradient, Piece};
pub use replica::{Lane, Position, Replica, Targets};
pub use spec::{Architecture, NetworkSpec, Optimizer, Precision, TrainSpec};
