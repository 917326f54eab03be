//! The `fieldmark.v1` gRPC protocol, generated from the protos in this crate.

#![allow(clippy::large_enum_variant, reason = "the protos decide the variants")]

/// Raised whenever a worker and a coordinator of different builds could misunderstand each other,
/// or disagree on the order of samples or the layout of a gradient.
pub const PROTOCOL: u32 = 3;

/// For gRPC reflection.
pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");

tonic::include_proto!("fieldmark.v1");

impl JobStatus {
    /// Whether the job is done, has failed or was cancelled.
    pub fn has_ended(&self) -> bool {
        !matches!(self.state(), JobState::Queued | JobState::Running)
    }
}
