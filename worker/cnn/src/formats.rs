//! The two stored formats, both safetensors: a model in timm's names and layouts, and a snapshot
//! of a replica's flat arrays.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use half::{bf16, f16};
use rayon::prelude::*;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors, View};
use sha2::{Digest, Sha256};

use crate::network::{Network, Role, TensorSpec};
use crate::optimizer::OptimizerState;
use crate::weights::Weights;
use crate::{Architecture, Error, NetworkSpec, Precision, models};

const _: () = assert!(cfg!(target_endian = "little"), "stored values are little-endian");

/// The only metadata key, since safetensors writes several in no fixed order.
const FORMAT_KEY: &str = "fieldmark_format";
pub const MODEL_FORMAT: &str = "model/1";
const SNAPSHOT_FORMAT: &str = "snapshot/1";

/// Checks, from the header alone, that a file holds this architecture's tensors. The head is not
/// looked at, nor the width of a linear layer, which depends on the crop's side.
pub fn check_pretrained(architecture: Architecture, safetensors: &[u8]) -> Result<(), Error> {
    let network = models::build(&NetworkSpec {
        architecture,
        classes: 1,
        side: 224,
        precision: Precision::F32,
    })?;
    let file = open_model(&network, safetensors)?;
    for spec in network.backbone() {
        let mut shape = spec.shape.clone();
        if let ([_, inputs], Ok(view)) = (&mut shape[..], file.tensor(&spec.name)) {
            *inputs = view.shape().last().copied().unwrap_or(*inputs);
        }
        find(&file, &spec.name, &shape, FLOATS)?;
    }
    Ok(())
}

/// Of a file's values, tensor after tensor in the order of their names.
pub fn tensors_sha256(safetensors: &[u8]) -> Result<[u8; 32], Error> {
    let mut tensors = SafeTensors::deserialize(safetensors)?.tensors();
    tensors.sort_by(|(a, _), (b, _)| a.cmp(b));
    let hasher = tensors.iter().fold(Sha256::new(), |all, (_, view)| all.chain_update(view.data()));
    Ok(hasher.finalize().into())
}

/// Reads `tensors` of `network` from a model file, ours or timm's.
pub fn read_model(
    network: &Network,
    tensors: &[TensorSpec],
    bytes: &[u8],
    weights: &mut Weights,
) -> Result<(), Error> {
    let file = open_model(network, bytes)?;
    for spec in tensors {
        let values = read_floats(&file, &spec.name, &spec.shape)?;
        match spec.role {
            Role::Weight(geometry) => {
                let [height, width, channels, filters] = geometry.weight_shape();
                let shape = [filters, channels, height * width];
                reverse_axes(&values, shape, weights.tensor_mut(spec));
            }
            _ => weights.tensor_mut(spec).copy_from_slice(&values),
        }
    }
    Ok(())
}

/// A tensor of finite F32, F16 or BF16 values.
pub fn read_floats(file: &SafeTensors, name: &str, shape: &[usize]) -> Result<Vec<f32>, Error> {
    let view = find(file, name, shape, FLOATS)?;
    let halves = view.data().as_chunks().0.iter().copied();
    let values: Vec<f32> = match view.dtype() {
        Dtype::F16 => halves.map(|x| f16::from_le_bytes(x).into()).collect(),
        Dtype::BF16 => halves.map(|x| bf16::from_le_bytes(x).into()).collect(),
        _ => bytemuck::pod_collect_to_vec(view.data()),
    };
    if !values.iter().fold(true, |all, x| all & x.is_finite()) {
        return Err(Error::TensorNotFinite { name: name.into() });
    }
    Ok(values)
}

pub fn write_model(network: &Network, weights: &Weights) -> Vec<u8> {
    let tensors = (network.tensors.iter())
        .map(|spec| (spec.name.as_str(), TimmTensor(spec, weights.tensor(spec))));
    serialize(tensors, MODEL_FORMAT)
}

pub fn write_snapshot(weights: &Weights, optimizer: &OptimizerState) -> Vec<u8> {
    let steps = optimizer.steps.to_le_bytes();
    let arrays = [("parameters", &weights.parameters), ("statistics", &weights.statistics)];
    let tensors = (arrays.into_iter())
        .chain(
            optimizer
                .moments
                .iter()
                .chain(&optimizer.previous)
                .map(|(name, values)| (*name, values)),
        )
        .map(|(name, values)| (name, Dtype::F32, values.len(), bytemuck::cast_slice(values)))
        .chain([("steps", Dtype::U64, 1, &steps[..])])
        .map(|(name, dtype, len, bytes)| {
            let view = TensorView::new(dtype, vec![len], bytes);
            (name, view.expect("the length is that of the bytes"))
        });
    serialize(tensors, SNAPSHOT_FORMAT)
}

pub fn read_snapshot(
    bytes: &[u8],
    weights: &mut Weights,
    optimizer: &mut OptimizerState,
) -> Result<(), Error> {
    let found = format_of(bytes)?.unwrap_or_else(|| "none".into());
    check_format(found, SNAPSHOT_FORMAT)?;
    let file = SafeTensors::deserialize(bytes)?;
    let steps = find(&file, "steps", &[1], &[Dtype::U64])?;
    optimizer.steps = bytemuck::pod_read_unaligned(steps.data());
    let arrays = [("parameters", &mut weights.parameters), ("statistics", &mut weights.statistics)];
    let moments = optimizer
        .moments
        .iter_mut()
        .chain(&mut optimizer.previous)
        .map(|(name, values)| (*name, values));
    for (name, values) in arrays.into_iter().chain(moments) {
        let view = find(&file, name, &[values.len()], &[Dtype::F32])?;
        bytemuck::cast_slice_mut(values).copy_from_slice(view.data());
    }
    Ok(())
}

pub const FLOATS: &[Dtype] = &[Dtype::F32, Dtype::F16, Dtype::BF16];

pub fn open_model<'a>(network: &Network, bytes: &'a [u8]) -> Result<SafeTensors<'a>, Error> {
    if let Some(found) = format_of(bytes)? {
        check_format(found, MODEL_FORMAT)?;
    }
    let file = SafeTensors::deserialize(bytes)?;
    // ResNet-34 holds every tensor of ResNet-18, and would otherwise load as one without a word.
    let known: HashSet<_> = network.tensors.iter().map(|spec| &spec.name[..]).collect();
    if network.backbone().iter().all(|spec| file.tensor(&spec.name).is_ok()) {
        let unknown = |name: &&str| !known.contains(name) && !name.ends_with("num_batches_tracked");
        if let Some(name) = file.names().into_iter().filter(unknown).min() {
            return Err(Error::UnexpectedTensor { name: name.into() });
        }
    }
    Ok(file)
}

fn format_of(bytes: &[u8]) -> Result<Option<String>, Error> {
    let (_, header) = SafeTensors::read_metadata(bytes)?;
    Ok(header.metadata().as_ref().and_then(|keys| keys.get(FORMAT_KEY).cloned()))
}

fn check_format(found: String, expected: &'static str) -> Result<(), Error> {
    (found == expected).then_some(()).ok_or(Error::Format { found, expected })
}

pub fn find<'a>(
    file: &SafeTensors<'a>,
    name: &str,
    shape: &[usize],
    dtypes: &[Dtype],
) -> Result<TensorView<'a>, Error> {
    let name = name.to_owned();
    let Ok(view) = file.tensor(&name) else {
        return Err(Error::MissingTensor { name });
    };
    if view.shape() != shape {
        return Err(Error::TensorShape {
            name,
            found: view.shape().to_vec(),
            expected: shape.to_vec(),
        });
    }
    if !dtypes.contains(&view.dtype()) {
        let found = view.dtype().to_string();
        return Err(Error::TensorType { name, found });
    }
    Ok(view)
}

pub fn serialize<'a>(tensors: impl Iterator<Item = (&'a str, impl View)>, format: &str) -> Vec<u8> {
    let metadata = HashMap::from([(FORMAT_KEY.to_owned(), format.to_owned())]);
    safetensors::serialize(tensors, Some(metadata)).expect("each tensor has the size of its shape")
}

/// A tensor that takes timm's layout as it is written.
struct TimmTensor<'a>(&'a TensorSpec, &'a [f32]);

impl View for TimmTensor<'_> {
    fn dtype(&self) -> Dtype {
        Dtype::F32
    }

    fn shape(&self) -> &[usize] {
        &self.0.shape
    }

    fn data(&self) -> Cow<'_, [u8]> {
        let Role::Weight(geometry) = self.0.role else {
            return bytemuck::cast_slice(self.1).into();
        };
        let [height, width, channels, filters] = geometry.weight_shape();
        let mut values = vec![0.0; self.1.len()];
        reverse_axes(self.1, [height * width, channels, filters], &mut values);
        bytemuck::cast_slice(&values).to_vec().into()
    }

    fn data_len(&self) -> usize {
        size_of_val(self.1)
    }
}

/// Turns `[a, b, c]` into `[c, b, a]`, which takes weights from timm's layout to ours and back.
pub fn reverse_axes(from: &[f32], [a, b, c]: [usize; 3], to: &mut [f32]) {
    // A cache line of the source at a time.
    const BAND: usize = 16;
    (to.par_chunks_mut(BAND * b * a).enumerate()).for_each(|(band, to)| {
        let width = to.len() / (b * a);
        for j in 0..b {
            for i in 0..a {
                let line = &from[(i * b + j) * c + band * BAND..][..width];
                for (k, &value) in line.iter().enumerate() {
                    to[(k * b + j) * a + i] = value;
                }
            }
        }
    });
}
