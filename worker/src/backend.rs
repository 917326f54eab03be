//! What a worker's arithmetic must offer to its task loop and its exchange.

use std::ops::Range;

use bytes::Bytes;
use fieldmark_common::{
    Digest,
    job::Spent,
    settings::Precision,
    task::{MapWork, Origin, Output, ServeWork},
};

use crate::{
    fault::Fault,
    machine::{Lease, Remainder},
};

/// A worker's devices. The other implementation stands in for GPUs in the cluster's benchmark.
pub trait Backend: Send + 'static {
    type Learner: Learner;

    /// For people.
    fn describe(&self) -> String;
    fn fastest_precision(&self) -> Precision;
    fn load(
        &mut self,
        origin: &Origin,
    ) -> impl Future<Output = Result<Self::Learner, Fault>> + Send;
    fn map(&mut self, lease: &Lease, work: &MapWork) -> Result<Remainder, Fault>;
    fn serve(&mut self, work: &ServeWork) -> Result<Output, Fault>;
    /// Frees what mapping has loaded.
    fn release(&mut self) {}
}

/// A replica with its data.
pub trait Learner: Send + 'static {
    /// A round's gradients, summed over some lanes.
    type Sum: Send;

    /// The round that it is at the start of.
    fn round(&self) -> u64;
    /// Lanes that it computes at once.
    fn width(&self) -> u64;
    /// Computes one node of the tree over the round's lanes. The task has the lanes `held`.
    fn node(
        &mut self,
        node: Range<u64>,
        held: &Range<u64>,
        spent: &mut Spent,
    ) -> impl Future<Output = Result<Self::Sum, Fault>> + Send;
    /// Takes the next round's early steps for the first lanes of a node, in the hope of getting it.
    fn head_start(&mut self, node: Range<u64>) -> impl Future<Output = ()> + Send;
    /// Queues the first step of a node of this round, if its devices work without the host.
    fn run_ahead(&mut self, _node: Range<u64>) {}
    /// Waits for the sum, and for its update if it was applied.
    fn loss(&self, sum: &Self::Sum) -> Result<f64, Fault>;
    /// Refuses a sum that is not finite.
    fn to_pieces(&self, sum: Self::Sum) -> Result<Vec<Bytes>, Fault>;
    fn assemble(&self, pieces: Vec<Bytes>) -> Result<Self::Sum, Fault>;
    /// Ends the round, given the sum over all its lanes.
    fn apply(&mut self, total: &Self::Sum) -> Result<(), Fault>;
    /// How many of these validation pictures it gets right.
    fn validate(&mut self, part: Range<u64>) -> Result<u64, Fault>;
    fn digest(&mut self) -> Result<Digest, Fault>;
    fn snapshot(&mut self) -> Result<Bytes, Fault>;
    fn save_model(&mut self, lease: &Lease) -> Result<Remainder, Fault>;
}
