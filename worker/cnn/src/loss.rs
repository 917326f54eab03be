//! Cross-entropy with label smoothing, as PyTorch defines it.
//!
//! With `p = softmax(logits)` and target `t = (1 − s)·onehot + s / classes`, a sample's loss is
//! `−Σ t·ln p` and its gradient is `p − t`.

pub struct Loss {
    /// Over the samples.
    pub sum: f64,
    pub correct: u32,
    /// `[samples, classes]`
    pub gradient: Vec<f32>,
}

/// `logits` is `[samples, classes]`.
pub fn cross_entropy(logits: &[f32], labels: &[u32], smoothing: f32) -> Loss {
    let classes = logits.len() / labels.len();
    let smoothing = f64::from(smoothing);
    let mut loss = Loss { sum: 0.0, correct: 0, gradient: Vec::with_capacity(logits.len()) };
    for (row, &label) in logits.chunks(classes).zip(labels) {
        let best = (0..classes).fold(0, |best, at| if row[at] > row[best] { at } else { best });
        loss.correct += u32::from(best == label as usize);
        let shifted = row.iter().map(|&x| f64::from(x) - f64::from(row[best]));
        let log_total = shifted.clone().map(f64::exp).sum::<f64>().ln();
        for (class, x) in shifted.enumerate() {
            let hot = f64::from(class == label as usize);
            let target = (1.0 - smoothing) * hot + smoothing / classes as f64;
            loss.sum -= target * (x - log_total);
            let slope = (x - log_total).exp() - target;
            // Smaller slopes would only seed subnormal numbers in the layers below.
            loss.gradient.push(if slope.abs() < 1e-12 { 0.0 } else { slope as f32 });
        }
    }
    loss
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loss_and_gradient_match_pytorch() {
        let loss = cross_entropy(&[1.0, 2.0, 0.5, -1.0, 0.0, 3.0], &[1, 0], 0.1);
        assert!((loss.sum - 4.446_919_35).abs() < 1e-7);
        assert_eq!(loss.correct, 1);
        let expected =
            [0.197_890_6, -0.304_801_6, 0.106_911, -0.916_185_5, 0.013_279_3, 0.902_906_2];
        assert!(loss.gradient.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-6));
    }
}
