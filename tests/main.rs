//! End-to-end tests of the real binary.
//!
//! Those marked `ignore` need real photos, the network or a server; `.ci/run` provides them.

mod access;
mod commands;
mod detection;
mod formats;
mod grpc;
mod harness;
mod photos;
mod proxy;
mod recovery;
mod s3;
mod servers;
mod training;
