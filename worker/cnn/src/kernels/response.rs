//! Local response normalisation (Krizhevsky, Sutskever and Hinton, 2012).

pub const K: f32 = 2.0;
pub const ALPHA: f32 = 1e-4;
pub const BETA: f32 = 0.75;
pub const REACH: usize = 2;
