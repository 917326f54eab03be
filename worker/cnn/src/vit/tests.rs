//! A small random transformer against the formulas, worked plainly in f64.

use std::collections::BTreeMap;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use safetensors::Dtype;
use safetensors::tensor::TensorView;

use super::*;
use crate::kernels::HEAD_WIDTH;
use crate::layers::{PIXEL_DEVIATION, PIXEL_MEAN};

const TINY: Dimensions = Dimensions { width: 128, blocks: 3, grid: 5 };

/// Shapes and values, by name.
struct Tensors(BTreeMap<String, (Vec<usize>, Vec<f32>)>);

type Tokens = Vec<Vec<f64>>;

impl Tensors {
    fn random(dimensions: Dimensions) -> Self {
        let mut rng = ChaCha8Rng::seed_from_u64(0);
        let tensor = |(name, shape): (String, Vec<usize>)| {
            let len = shape.iter().product();
            let is_matrix = name.ends_with("weight") && shape.len() > 1;
            // Large enough that attention is far from uniform.
            let reach = if is_matrix { 4.0 / ((len / shape[0]) as f32).sqrt() } else { 1.0 };
            (name, (shape, (0..len).map(|_| rng.random_range(-reach..reach)).collect()))
        };
        Self(load::shapes(dimensions).into_iter().map(tensor).collect())
    }

    fn file(&self) -> Vec<u8> {
        let views = self.0.iter().map(|(name, (shape, values))| {
            let view = TensorView::new(Dtype::F32, shape.clone(), bytemuck::cast_slice(values));
            (name, view.unwrap())
        });
        safetensors::serialize(views, None).unwrap()
    }

    fn get(&self, name: &str) -> Vec<f64> {
        self.0[name].1.iter().map(|&value| value.into()).collect()
    }

    fn layer(&self, name: &str) -> [Vec<f64>; 2] {
        ["weight", "bias"].map(|part| self.get(&format!("{name}.{part}")))
    }

    fn linear(&self, name: &str, x: &Tokens) -> Tokens {
        let [weight, bias] = self.layer(name);
        let token = |x: &Vec<f64>| {
            weight.chunks(x.len()).zip(&bias).map(|(row, bias)| dot(row, x) + bias).collect()
        };
        x.iter().map(token).collect()
    }

    fn norm(&self, name: &str, x: &Tokens) -> Tokens {
        let [scale, shift] = self.layer(name);
        let token = |x: &Vec<f64>| {
            let mean = x.iter().sum::<f64>() / x.len() as f64;
            let deviation = (dot(x, x) / x.len() as f64 - mean * mean + 1e-6).sqrt();
            (0..x.len()).map(|at| (x[at] - mean) / deviation * scale[at] + shift[at]).collect()
        };
        x.iter().map(token).collect()
    }

    fn vector(&self, image: &[u8], side: usize) -> Vec<f64> {
        let grid = side / PATCH;
        let value = |patch: usize, at: usize| {
            let (y, x) =
                (patch / grid * PATCH + at / PATCH % PATCH, patch % grid * PATCH + at % PATCH);
            let channel = at / (PATCH * PATCH);
            let byte = f32::from(image[(y * side + x) * 3 + channel]);
            f64::from((byte / 255.0 - PIXEL_MEAN[channel]) / PIXEL_DEVIATION[channel])
        };
        let patch = |patch| (0..PATCH_VALUES).map(|at| value(patch, at)).collect();
        let patches = (0..grid * grid).map(patch).collect();
        let mut x = self.linear("embeddings.patch_embeddings.projection", &patches);
        x.insert(0, self.get("embeddings.cls_token"));
        let (first, rest) = self.0["embeddings.position_embeddings"].1.split_at(TINY.width);
        let positions = [first, &positions::resize(rest, TINY.grid, grid)].concat();
        x.iter_mut().flatten().zip(positions).for_each(|(x, position)| *x += f64::from(position));

        for block in 0..TINY.blocks {
            let name = |part: &str| format!("encoder.layer.{block}.{part}");
            let add = |x: &mut Tokens, half, y: Tokens| {
                let gamma = self.get(&name(&format!("layer_scale{half}.lambda1")));
                let terms = y.iter().flatten().zip(gamma.iter().cycle());
                x.iter_mut().flatten().zip(terms).for_each(|(x, (y, gamma))| *x += gamma * y);
            };
            let normed = self.norm(&name("norm1"), &x);
            let [queries, keys, values] = ["query", "key", "value"]
                .map(|part| self.linear(&name(&format!("attention.attention.{part}")), &normed));
            let attended = queries.iter().map(|query| attend(query, &keys, &values)).collect();
            add(&mut x, 1, self.linear(&name("attention.output.dense"), &attended));
            let mut hidden = self.linear(&name("mlp.fc1"), &self.norm(&name("norm2"), &x));
            hidden.iter_mut().flatten().for_each(|x| *x *= libm::erfc(-*x / 2f64.sqrt()) / 2.0);
            add(&mut x, 2, self.linear(&name("mlp.fc2"), &hidden));
        }
        self.norm("layernorm", &x).swap_remove(0)
    }
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn attend(query: &[f64], keys: &Tokens, values: &Tokens) -> Vec<f64> {
    let head = |(head, query): (usize, &[f64])| {
        let first = head * HEAD_WIDTH;
        let share = |key: &Vec<f64>| (dot(query, &key[first..]) / (HEAD_WIDTH as f64).sqrt()).exp();
        let shares = Vec::from_iter(keys.iter().map(share));
        (first..first + HEAD_WIDTH).map(move |channel| {
            let column = Vec::from_iter(values.iter().map(|value| value[channel]));
            dot(&shares, &column) / shares.iter().sum::<f64>()
        })
    };
    query.chunks(HEAD_WIDTH).enumerate().flat_map(head).collect()
}

fn pixels(images: usize, side: usize) -> Vec<u8> {
    ChaCha8Rng::seed_from_u64(1).random_iter().take(images * side * side * 3).collect()
}

#[test]
fn every_instruction_set_follows_the_formulas() {
    let tensors = Tensors::random(TINY);
    let file = tensors.file();
    // 5, 26, 37, 65 and 82 tokens, which end tiles, words and panels in different ways.
    for side in [28, 70, 84, 112, 126] {
        let image = pixels(1, side);
        let expected = tensors.vector(&image, side);
        for isa in Isa::available() {
            for (precision, tolerance) in [(Precision::F32, 2e-5), (Precision::Bf16, 0.05)] {
                let found = load(TINY, side, precision, isa, &file).unwrap().features(&image);
                let errors = found.unwrap().into_iter().zip(&expected);
                let worst = errors.map(|(a, b)| (f64::from(a) - b).abs()).max_by(f64::total_cmp);
                assert!(worst.unwrap() < tolerance, "{isa:?} {precision:?} at {side}: {worst:?}");
            }
        }
    }
}

#[test]
fn a_vector_depends_on_neither_the_batch_nor_the_threads() {
    let (file, pixels) = (Tensors::random(TINY).file(), pixels(7, 56));
    for precision in [Precision::F32, Precision::Bf16] {
        let model = || load(TINY, 56, precision, Isa::available()[0], &file).unwrap();
        let alone = pixels.chunks(56 * 56 * 3).flat_map(|image| model().features(image).unwrap());
        let alone = Vec::from_iter(alone);
        for threads in [1, 3] {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            assert_eq!(pool.install(|| model().features(&pixels).unwrap()), alone);
        }
        assert!(model().features(&[]).unwrap().is_empty());
        assert!(matches!(model().features(&pixels[1..]), Err(Error::Pixels { .. })));
    }
}

#[test]
fn positions_are_resized_as_pytorch_resizes_them() {
    let stored = [1.0, 4.0, 2.0, 8.0, 5.0, 7.0, 3.0, 9.0, 6.0];
    assert_eq!(positions::resize(&stored, 3, 3), stored);
    let expected = [3.094009, 3.422501, 5.289215, 6.925354];
    let found = positions::resize(&stored, 3, 2);
    assert!(found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-5), "{found:?}");
}

#[test]
fn wrong_files_are_refused_by_name() {
    let file = |dimensions| Tensors::random(dimensions).file();
    let mut spoilt = Tensors::random(TINY);
    spoilt.0.get_mut("encoder.layer.1.mlp.fc2.bias").unwrap().1[3] = f32::NAN;
    for (file, words) in [
        (file(Dimensions { blocks: 2, ..TINY }), "no tensor `encoder.layer.2."),
        (file(Dimensions { blocks: 4, ..TINY }), "a tensor `encoder.layer.3."),
        (file(Dimensions { width: 64, ..TINY }), "shape [1, 1, 64], not [1, 1, 128]"),
        (file(TINY)[..100_000].to_vec(), "not a whole safetensors file"),
        (spoilt.file(), "`encoder.layer.1.mlp.fc2.bias` holds values that are not finite"),
    ] {
        let result = load(TINY, 28, Precision::F32, Isa::available()[0], &file);
        let message = result.map(drop).unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    }
}
