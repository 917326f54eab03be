//! Clusters larger than one machine can run: the real coordinator, protocol and exchange, with
//! workers whose arithmetic is a wait.
//!
//! `cargo bench --bench cluster -- nodes|settings|crowd`, or all three with no word.

mod crowd;
mod nodes;
mod s3;
mod waiting;

fn main() -> anyhow::Result<()> {
    let words = Vec::from_iter(std::env::args().skip(1).filter(|word| !word.starts_with('-')));
    let is_asked = |part: &str| words.is_empty() || words.iter().any(|word| word == part);
    if is_asked("nodes") {
        nodes::efficiency()?;
    }
    if is_asked("settings") {
        nodes::settings()?;
    }
    if is_asked("crowd") {
        crowd::status_latency()?;
    }
    Ok(())
}
