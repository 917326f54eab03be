//! The kernels against plain loops, on every instruction set that this processor has.

use half::bf16;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::*;

/// Small whole numbers, whose sums are exact in any order.
fn integers(len: usize, seed: u64) -> Vec<f32> {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    (0..len).map(|_| (rng.next_u32() % 7) as f32 - 3.0).collect()
}

fn narrow<T: Element>(values: &[f32]) -> Vec<T> {
    values.iter().map(|&value| T::narrow(value)).collect()
}

fn widen<T: Element>(values: &[T]) -> Vec<f32> {
    values.iter().map(|value| value.widen()).collect()
}

/// Calls `visit(input, weight, output)` with the places of every product in a convolution.
fn for_each_product(
    geometry: &Geometry,
    images: usize,
    mut visit: impl FnMut(usize, usize, usize),
) {
    let ([height, width], [rows, columns]) = (geometry.input, geometry.output());
    let [kernel_height, kernel_width, depth, filters] = geometry.weight_shape();
    for pixel in 0..images * rows * columns {
        for tap in 0..kernel_height * kernel_width {
            let y = pixel / columns % rows * geometry.stride + tap / kernel_width;
            let x = pixel % columns * geometry.stride + tap % kernel_width;
            let [y, x] = [y, x].map(|at| at.wrapping_sub(geometry.padding));
            if y >= height || x >= width {
                continue;
            }
            let input = ((pixel / (rows * columns) * height + y) * width + x) * geometry.channels;
            for filter in 0..filters {
                let first = input + filter / (filters / geometry.groups) * depth;
                for channel in 0..depth {
                    let weight = (tap * depth + channel) * filters + filter;
                    visit(first + channel, weight, pixel * filters + filter);
                }
            }
        }
    }
}

struct Case {
    geometry: Geometry,
    x: Vec<f32>,
    w: Vec<f32>,
    dz: Vec<f32>,
    z: Vec<f32>,
    dx: Vec<f32>,
    dw: Vec<f32>,
}

impl Case {
    fn new(geometry: Geometry, images: usize) -> Self {
        let shape = Shape::new(&geometry);
        let lens = [images * shape.input_len(), shape.weight_len(), images * shape.output_len()];
        let [x, w, dz] = [0, 1, 2].map(|at| integers(lens[at], at as u64));
        let [mut dx, mut dw, mut z] = lens.map(|len| vec![0.0; len]);
        for_each_product(&geometry, images, |input, weight, output| {
            z[output] += x[input] * w[weight];
            dx[input] += dz[output] * w[weight];
            dw[weight] += x[input] * dz[output];
        });
        Self { geometry, x, w, dz, z, dx, dw }
    }

    fn check<T: Element>(&self, cpu: &Cpu) {
        let same = |what: &str, found: &[T], expected: &[f32]| {
            let (isa, geometry, kind) = (cpu.isa.name(), self.geometry, std::any::type_name::<T>());
            let matches = widen(found) == widen(&narrow::<T>(expected));
            assert!(matches, "{what} differs on {isa} in {kind} for {geometry:?}");
        };
        let (shape, filters) = (Shape::new(&self.geometry), self.geometry.filters);
        let weights = cpu.pack::<T>(&shape, &self.w, true);
        let (x, dz) = (narrow::<T>(&self.x), narrow::<T>(&self.dz));

        let (z, moments) = cpu.convolve_and_measure(&weights, &x);
        same("z", &z, &self.z);
        for filter in 0..filters {
            let channel = z[filter..].iter().step_by(filters).map(|z| f64::from(z.widen()));
            let mean = channel.clone().sum::<f64>() / moments.count as f64;
            let variance = channel.map(|z| (z - mean).powi(2)).sum::<f64>() / moments.count as f64;
            assert_eq!(moments.mean[filter], mean as f32);
            assert!(
                (f64::from(moments.variance[filter]) - variance).abs() <= 1e-4 * variance + 1e-4
            );
        }

        let bias = integers(filters, 3);
        let finish = Finish { bias: &bias, residual: Some(&dz), relu: true };
        let y: Vec<_> = (0..z.len())
            .map(|at| (self.z[at] + bias[at % filters] + self.dz[at]).max(0.0))
            .collect();
        same("y", &cpu.convolve(&weights, &x, finish), &y);

        let mut dx = x.clone();
        cpu.input_gradient(&weights, &dz, &mut dx, true);
        let added: Vec<_> = self.dx.iter().zip(&self.x).map(|(dx, x)| dx + x).collect();
        same("the added dx", &dx, &added);
        cpu.input_gradient(&weights, &dz, &mut dx, false);
        same("dx", &dx, &self.dx);

        let mut dw = vec![T::narrow(f32::NAN); self.w.len()];
        cpu.weight_gradient(&shape, &x, &dz, &mut dw);
        same("dw", &dw, &self.dw);
    }
}

#[test]
fn convolutions_are_exact_on_whole_numbers() {
    let cpus: Vec<_> = Isa::available().into_iter().map(Cpu::new).collect();
    println!("on {:?}", Vec::from_iter(cpus.iter().map(|cpu| cpu.isa.name())));
    for (images, input, channels, filters, kernel, stride, padding, groups) in [
        (1, [1, 1], 1, 1, [1, 1], 1, 0, 1),
        (1, [1, 1], 8, 8, [3, 3], 1, 1, 1),
        (3, [7, 5], 5, 7, [3, 3], 1, 1, 1),
        (2, [9, 8], 17, 33, [3, 3], 2, 1, 1),
        (3, [7, 6], 70, 130, [1, 1], 2, 0, 1),
        (2, [6, 7], 6, 10, [5, 5], 1, 2, 2),
        (5, [4, 4], 99, 147, [3, 2], 1, 1, 3),
        (2, [23, 21], 3, 96, [11, 11], 4, 2, 1),
        (1, [8, 8], 4, 4, [2, 2], 3, 0, 1),
        // Linear layers; the second takes several passes over its panels.
        (7, [3, 3], 11, 1100, [3, 3], 1, 0, 1),
        (9, [3, 3], 1501, 70, [3, 3], 1, 0, 1),
        // Several blocks, chunks, patches and splits.
        (3, [29, 31], 16, 24, [3, 3], 1, 1, 1),
        (4, [13, 13], 300, 270, [1, 1], 1, 0, 1),
        (2, [4, 4], 320, 320, [3, 3], 1, 1, 1),
        (8, [14, 14], 65, 63, [3, 3], 1, 1, 1),
        // Winograd's method: cells that overhang, an odd number of them, groups, large weights.
        (1, [6, 6], 32, 48, [3, 3], 1, 1, 1),
        (3, [13, 13], 96, 160, [3, 3], 1, 1, 2),
        (5, [15, 18], 64, 64, [3, 3], 1, 1, 1),
        (2, [8, 6], 144, 208, [3, 3], 1, 1, 1),
    ] {
        let geometry = Geometry { input, channels, filters, kernel, stride, padding, groups };
        let case = Case::new(geometry, images);
        for cpu in &cpus {
            case.check::<f32>(cpu);
            case.check::<bf16>(cpu);
        }
    }
}

/// Every other kernel's results, end to end.
fn elementwise_results<T: Element>(cpu: &Cpu, channels: usize) -> Vec<f32> {
    let pooling = Pooling { input: [7, 6], channels, padding: 1 };
    let [x, residual, mut dy] =
        [0, 1, 2].map(|seed| narrow::<T>(&integers(2 * 42 * channels, seed)));
    let moments = Moments { mean: vec![0.5; channels], variance: vec![4.0; channels], count: 84 };
    let affine = Affine::new(&moments, &integers(channels, 3), &integers(channels, 4), 0.0);

    let y = cpu.normalise(&x, &affine, Some(&residual), true);
    let [pooled, places] = cpu.max_pool(&pooling, &x);
    let mut results = [
        widen(&y),
        widen(&pooled),
        widen(&cpu.max_pool_backward(&pooling, &places, &dy[..pooled.len()])),
        widen(&cpu.response_norm(&x, channels)),
        widen(&cpu.response_norm_backward(&x, &dy, channels)),
        widen(&cpu.average(&x, 42, channels)),
        cpu.bias_backward(channels, Mask::Output(&y), &mut dy),
    ]
    .concat();
    let mut dz = x.clone();
    results.extend(cpu.norm_backward(&affine, Mask::Normed, &mut dy, &mut dz).concat());
    results.extend(widen(&dz));
    results
}

#[test]
fn a_norm_fused_into_pooling_gives_what_the_two_give_apart() {
    fn check<T: Element>(cpu: &Cpu, pooling: &Pooling) {
        let (channels, count) = (pooling.channels, 3 * pooling.input[0] * pooling.input[1]);
        let moments = Moments { mean: vec![0.5; channels], variance: vec![4.0; channels], count };
        let norm = Affine::new(&moments, &integers(channels, 0), &integers(channels, 1), 0.0);
        let mut z = narrow::<T>(&integers(count * channels, 2));
        let mut fused_z = z.clone();

        let [y, places] = cpu.max_pool(pooling, &cpu.normalise(&z, &norm, None, true));
        let mut dy = narrow::<T>(&integers(y.len(), 3));
        let mut g = cpu.max_pool_backward(pooling, &places, &dy);
        let gradients = cpu.norm_backward(&norm, Mask::Normed, &mut g, &mut z);

        let [fused_y, places, winners] = cpu.normalise_and_pool(pooling, &fused_z, &norm);
        let fused =
            cpu.pooled_norm_backward(pooling, &norm, [&places, &winners], &mut dy, &mut fused_z);
        assert_eq!((widen(&fused_y), fused), (widen(&y), gradients));
        assert_eq!(widen(&fused_z), widen(&z));
    }
    for cpu in Isa::available().into_iter().map(Cpu::new) {
        for (input, channels, padding) in [([8, 7], 19, 1), ([8, 7], 64, 0), ([1, 2], 3, 1)] {
            let pooling = Pooling { input, channels, padding };
            check::<f32>(&cpu, &pooling);
            check::<bf16>(&cpu, &pooling);
        }
    }
}

/// The layers' tests hold these kernels to burn's operations. This one needs no burn.
#[test]
fn elementwise_kernels_agree_on_every_instruction_set() {
    fn check<T: Element>(channels: usize, tolerance: f32) {
        let results = |isa| elementwise_results::<T>(&Cpu::new(isa), channels);
        let mut isas = Isa::available();
        let expected = results(isas.pop().unwrap());
        for isa in isas {
            for (found, expected) in results(isa).into_iter().zip(&expected) {
                let close = (found - expected).abs() <= tolerance * (1.0 + expected.abs());
                assert!(close, "{found} is not {expected} on {}", isa.name());
            }
        }
    }
    for channels in [1, 19, 64] {
        check::<f32>(channels, 1e-6);
        check::<bf16>(channels, 1e-2);
    }
}

#[test]
fn bf16_rounds_to_nearest_even() {
    for bits in (0..0x7f80_0001).step_by(0x2000) {
        let value = f32::from_bits(bits);
        assert_eq!(bf16::narrow(value), bf16::from_f32(value));
    }
    assert!(bf16::narrow(f32::NAN).is_nan());
}
