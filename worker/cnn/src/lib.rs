//! fieldmark's networks, tuned layers and optimisers.
//!
//! A [`Replica`] trains: it turns each [`Lane`] of a batch into a [`Gradient`], and applies their
//! [`Sum`]. A [`Classifier`] runs the model that it leaves, and a [`Backbone`] turns images into
//! vectors. All parallel work runs on the current rayon pool, and on the CPU no result depends on
//! that pool's size.

mod backbone;
mod boxes;
mod classifier;
mod cuda;
mod device;
mod error;
mod formats;
mod gradient;
mod inference;
mod kernels;
mod lane;
mod layers;
mod loss;
mod models;
mod network;
mod onnx;
mod optimizer;
mod replica;
mod spec;
mod sum;
mod vit;
mod weights;

pub use backbone::{Backbone, BackboneModel, BackboneSpec};
pub use boxes::{BOX_OUTPUTS, Edges, read_box};
pub use classifier::Classifier;
pub use device::Device;
pub use error::Error;
pub use formats::{check_pretrained, tensors_sha256};
pub use gradient::{Gradient, Piece};
pub use lane::{Lane, Position, Targets};
pub use layers::{PIXEL_DEVIATION, PIXEL_MEAN};
pub use onnx::{from_onnx, to_onnx};
pub use replica::Replica;
pub use spec::{Architecture, NetworkSpec, Optimizer, Precision, TrainSpec};
pub use sum::Sum;
