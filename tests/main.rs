//! End-to-end tests of the real binary.
//!
//! Those marked `ignore` need real photos, the network, a server or a GPU; `.ci/run` provides all but the last.

mod access;
mod commands;
mod detection;
mod export;
mod formats;
mod gpu;
mod grpc;
mod harness;
mod photos;
mod predict;
mod proxy;
mod recovery;
mod report;
mod s3;
mod servers;
mod serving;
mod svm;
mod training;
mod validation;
mod watching;
