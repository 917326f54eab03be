//! Position embeddings for another size of crop, as Hugging Face's `Dinov2Model` makes them:
//! PyTorch's bicubic interpolation (Keys, 1981, with a = −0.75), between pixel centres, with edges
//! repeated and no antialiasing.

/// From `[from, from, channels]` to `[to, to, channels]`.
pub fn resize(stored: &[f32], from: usize, to: usize) -> Vec<f32> {
    let channels = stored.len() / (from * from);
    let mut resized = vec![0.0; to * to * channels];
    for (at, sums) in resized.chunks_mut(channels).enumerate() {
        for (y, down) in taps(from, to, at / to) {
            for (x, across) in taps(from, to, at % to) {
                let values = &stored[(y * from + x) * channels..];
                sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += down * across * value);
            }
        }
    }
    resized
}

/// Along one axis, the four sources of a target and their weights.
fn taps(from: usize, to: usize, target: usize) -> [(usize, f32); 4] {
    const A: f64 = -0.75;
    let centre = (target as f64 + 0.5) * from as f64 / to as f64 - 0.5;
    [-1.0, 0.0, 1.0, 2.0].map(|offset| {
        let source = centre.floor() + offset;
        let weight = match (source - centre).abs() {
            d @ ..=1.0 => ((A + 2.0) * d - (A + 3.0)) * d * d + 1.0,
            d => A * (d - 1.0) * (d - 2.0) * (d - 2.0),
        };
        ((source as usize).min(from - 1), weight as f32)
    })
}
