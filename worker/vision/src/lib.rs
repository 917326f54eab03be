//! Proposals and the Regionlet detector.
