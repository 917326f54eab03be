//! The `fieldmark.v1` gRPC protocol, generated from the protos in this crate.

#![allow(clippy::large_enum_variant, reason = "the protos decide the variants")]

/// Raised whenever a worker and a coordinator of different builds could misunderstand each other,
/// or disagree on the order of samples or the layout of a gradient.
pub const PROTOCOL: u32 = 2;

/// For gRPC reflection.
pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");

tonic::include_proto!("fieldmark.v1");

impl JobState {
    /// Such as `running`.
    pub fn word(self) -> String {
        self.as_str_name().trim_start_matches("JOB_STATE_").to_lowercase()
    }
}

impl StepSeconds {
    pub fn parts(self) -> [(&'static str, f64); 4] {
        let Self { loading, computing, updating, waiting } = self;
        [
            ("loading", loading),
            ("computing", computing),
            ("updating", updating),
            ("waiting", waiting),
        ]
    }
}

impl TrainingSummary {
    pub fn images_per_second(&self) -> Option<f64> {
        (self.seconds > 0.0 && self.images > 0).then(|| self.images as f64 / self.seconds)
    }
}

impl JobStatus {
    /// Whether the job is done, has failed or was cancelled.
    pub fn has_ended(&self) -> bool {
        !matches!(self.state(), JobState::Queued | JobState::Running)
    }
}
