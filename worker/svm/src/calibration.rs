//! Turns decision values into probabilities: p = softmax(s·f), with one sharpness s for all classes
//! (temperature scaling; Guo and others, 2017).
//!
//! s maximises the likelihood of rows that were held out. As in Platt's scaling, each of n targets
//! gives 1/(n + 2) of its weight to the wrong classes, so that s is finite when all are right.

/// With nothing held out. A row on both margins is then 400 times likelier in one class.
const DEFAULT_SHARPNESS: f32 = 3.0;

pub(crate) fn softmax(decisions: &mut [f32], sharpness: f32) {
    let best = decisions.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    decisions.iter_mut().for_each(|value| *value = libm::expf(sharpness * (*value - best)));
    let sum: f32 = decisions.iter().sum();
    decisions.iter_mut().for_each(|value| *value /= sum);
}

/// Each probe is a row's decision values, and which of them is its class's.
pub(crate) fn sharpness(probes: &[(Vec<f32>, usize)]) -> f32 {
    if probes.first().is_none_or(|(decisions, _)| decisions.len() < 2) {
        return DEFAULT_SHARPNESS;
    }
    let doubt = 1.0 / (probes.len() + 2) as f32;
    // The slope of the negative log-likelihood, which rises with the sharpness.
    let slope = |sharpness| -> f32 {
        let of_probe = |(decisions, class): &(Vec<f32>, usize)| {
            let mut shares = decisions.clone();
            softmax(&mut shares, sharpness);
            let expected: f32 = shares.iter().zip(decisions).map(|(p, value)| p * value).sum();
            let own = decisions[*class];
            let others = (decisions.iter().sum::<f32>() - own) / (decisions.len() - 1) as f32;
            expected - (1.0 - doubt) * own - doubt * others
        };
        probes.iter().map(of_probe).sum()
    };
    let (mut low, mut high) = (0.1f32, 1000.0);
    for _ in 0..10 {
        let middle = (low * high).sqrt();
        *if slope(middle) < 0.0 { &mut low } else { &mut high } = middle;
    }
    (low * high).sqrt()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn confidence_matches_the_share_that_was_right() {
        for (right, expected) in [(70, 0.696), (100, 0.990)] {
            let probes: Vec<_> =
                (0..100).map(|nth| (vec![0.3, -0.5], usize::from(nth >= right))).collect();
            let mut shares = [0.3, -0.5];
            softmax(&mut shares, sharpness(&probes));
            assert!((shares[0] - expected).abs() < 0.002, "{shares:?}");
        }
    }
}
