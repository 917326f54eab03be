//! How many workers each job may have.
//!
//! Jobs get equal shares, as far as they can use them. Where there are too few workers to go round,
//! jobs take turns of [`SLICE`], and a new job has the next turn, unless others have waited for two.

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

/// Long beside the checkpoint and the load that a change of turns costs.
pub const SLICE: Duration = Duration::from_secs(60);

pub struct Claim {
    pub order: u64,
    pub owed_since: Option<Duration>,
    /// The slices for which it has had workers.
    pub turns: u32,
    /// Fewer workers are of no use to it.
    pub least: usize,
    /// What it gets in its turn before others get any.
    pub asked: usize,
    pub most: usize,
}

/// By each job's order. Those that get none are left out.
pub fn share_out(mut claims: Vec<Claim>, mut workers: usize) -> BTreeMap<u64, usize> {
    let mut shares = BTreeMap::new();
    claims.sort_by_key(|claim| {
        (claim.owed_since.unwrap_or(Duration::MAX), claim.turns, Reverse(claim.order))
    });
    claims.retain(|claim| {
        let share = if workers < claim.least { 0 } else { claim.asked.min(workers) };
        workers -= share;
        shares.extend((share > 0).then_some((claim.order, share)));
        share > 0
    });
    // What is left does not depend on the turns, so that workers do not move as those change.
    for _ in 0..workers {
        let wanting = claims.iter().filter(|claim| shares[&claim.order] < claim.most);
        let Some(poorest) = wanting.min_by_key(|claim| (shares[&claim.order], claim.order)) else {
            break;
        };
        shares.entry(poorest.order).and_modify(|share| *share += 1);
    }
    shares
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each job is `[turns, least, most]`.
    fn shares<const N: usize>(jobs: [[usize; 3]; N], workers: usize) -> [usize; N] {
        let claim = |([turns, least, most], order): ([usize; 3], u64)| Claim {
            order,
            owed_since: None,
            turns: turns as u32,
            least,
            asked: least,
            most,
        };
        let shares = share_out(jobs.into_iter().zip(0..).map(claim).collect(), workers);
        std::array::from_fn(|order| shares.get(&(order as u64)).copied().unwrap_or(0))
    }

    #[test]
    fn shares_are_equal_as_far_as_jobs_can_use_them() {
        assert_eq!(shares([[5, 1, 8], [0, 1, 100]], 7), [4, 3]);
        assert_eq!(shares([[0, 1, 8], [0, 1, 100], [0, 1, 2]], 30), [8, 20, 2]);
    }

    #[test]
    fn too_few_workers_go_to_the_job_with_fewest_turns_that_can_start() {
        assert_eq!(shares([[0, 1, 4], [0, 1, 4]], 1), [0, 1]);
        assert_eq!(shares([[0, 1, 4], [1, 1, 4]], 1), [1, 0]);
        assert_eq!(shares([[3, 1, 4], [0, 3, 4]], 2), [2, 0]);
    }
}
