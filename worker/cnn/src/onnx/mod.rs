//! A [`Network`] as an ONNX graph, from normalised `images`, `[batch, 3, side, side]`, to `logits`,
//! `[batch, classes]`.
//!
//! Norms are not folded, so the initialisers are the model's own tensors in timm's names and
//! layouts, and can be read back to the bit.

mod messages;

use std::ops::Range;

use prost::Message;
use safetensors::Dtype;
use safetensors::tensor::TensorView;

use self::messages::{Attribute, Entry, FLOAT, Graph, Model, Node, OperatorSet, Tensor, Value};
use crate::kernels::response;
use crate::network::{Conv, Layer, NORM_EPSILON, Network, Role, TensorSpec};
use crate::{Error, NetworkSpec, formats, models};

const IR_VERSION: i64 = 8;
const OPSET: i64 = 17;
const INPUT: &str = "images";
const OUTPUT: &str = "logits";
const PRODUCER: &str = "fieldmark";

/// `model` is a [`crate::Replica::model`]. The file's metadata has `description` under `fieldmark`.
pub fn to_onnx(spec: &NetworkSpec, model: &[u8], description: &str) -> Result<Vec<u8>, Error> {
    let network = models::build(spec)?;
    let file = formats::open_model(&network, model)?;
    let tensor = |TensorSpec { name, shape, .. }: &TensorSpec| {
        Ok(Tensor {
            dims: shape.iter().map(|&length| length as u64).collect(),
            data_type: FLOAT,
            name: name.clone(),
            raw_data: formats::find(&file, name, shape, &[Dtype::F32])?.data().to_vec(),
        })
    };
    let graph = Graph {
        node: nodes(&network),
        name: spec.architecture.to_string(),
        initializer: network.tensors.iter().map(tensor).collect::<Result<_, Error>>()?,
        input: vec![Value::batch(INPUT, &[3, network.side, network.side])],
        output: vec![Value::batch(OUTPUT, &[network.classes])],
    };
    let model = Model {
        ir_version: IR_VERSION,
        producer_name: PRODUCER.into(),
        graph,
        opset_import: vec![OperatorSet { domain: String::new(), version: OPSET }],
        metadata_props: vec![Entry { key: PRODUCER.into(), value: description.into() }],
    };
    Ok(model.encode_to_vec())
}

/// The model that [`to_onnx`] was given.
pub fn from_onnx(onnx: &[u8]) -> Result<Vec<u8>, Error> {
    let tensors = Model::decode(onnx)?.graph.initializer;
    let views = tensors.iter().map(|tensor| {
        let shape = tensor.dims.iter().map(|&length| length as usize).collect();
        Ok((tensor.name.as_str(), TensorView::new(Dtype::F32, shape, &tensor.raw_data)?))
    });
    let views = views.collect::<Result<Vec<_>, Error>>()?;
    Ok(formats::serialize(views.into_iter(), formats::MODEL_FORMAT))
}

fn nodes(network: &Network) -> Vec<Node> {
    let mut writer = Writer { network, nodes: Vec::new(), is_flat: false };
    network.layers.iter().fold(INPUT.to_owned(), |x, layer| writer.layer(layer, &x));
    writer.nodes.last_mut().expect("a network has a head").output = vec![OUTPUT.into()];
    writer.nodes
}

/// Each method takes the names of its inputs, and returns that of its output.
struct Writer<'a> {
    network: &'a Network,
    nodes: Vec<Node>,
    /// Whether a linear layer has left values as `[batch, channels]`.
    is_flat: bool,
}

impl<'a> Writer<'a> {
    fn layer(&mut self, layer: &Layer, x: &str) -> String {
        match layer {
            Layer::Conv(conv) => self.conv(conv, x, None),
            Layer::Residual { path, shortcut } => {
                let residual = shortcut.as_ref().map(|conv| self.conv(conv, x, None));
                let (last, rest) = path.split_last().expect("a block has a path");
                let y = rest.iter().fold(x.to_owned(), |y, conv| self.conv(conv, &y, None));
                self.conv(last, &y, Some(residual.as_deref().unwrap_or(x)))
            }
            &Layer::MaxPool { padding } => self.node("MaxPool", &[x], window([3; 2], 2, padding)),
            Layer::ResponseNorm => {
                let size = 2 * response::REACH + 1;
                let attributes = vec![
                    Attribute::int("size", size),
                    // ONNX divides it by the size.
                    Attribute::float("alpha", response::ALPHA * size as f32),
                    Attribute::float("beta", response::BETA),
                    Attribute::float("bias", response::K),
                ];
                self.node("LRN", &[x], attributes)
            }
            Layer::Average if !self.is_flat => self.node("GlobalAveragePool", &[x], Vec::new()),
            Layer::Average | Layer::Dropout => x.into(),
        }
    }

    fn conv(&mut self, conv: &Conv, x: &str, residual: Option<&str>) -> String {
        let (weight, geometry) = (self.tensor(&conv.weight, false), conv.geometry);
        let bias = self.tensor(&conv.bias, false).name.as_str();
        let mut y = if weight.shape.len() == 2 {
            let x = if self.is_flat { x.into() } else { self.node("Flatten", &[x], Vec::new()) };
            self.is_flat = true;
            self.node("Gemm", &[&x, &weight.name, bias], vec![Attribute::int("transB", 1)])
        } else {
            let mut attributes = window(geometry.kernel, geometry.stride, geometry.padding);
            attributes.push(Attribute::int("group", geometry.groups));
            let mut inputs = vec![x, &weight.name];
            inputs.extend(conv.norm.is_none().then_some(bias));
            self.node("Conv", &inputs, attributes)
        };
        if let Some(norm) = &conv.norm {
            let scale = &self.tensor(&norm.scale, false).name;
            let [mean, variance] =
                [&norm.mean, &norm.variance].map(|place| &self.tensor(place, true).name);
            let attributes = vec![Attribute::float("epsilon", NORM_EPSILON)];
            y = self.node("BatchNormalization", &[&y, scale, bias, mean, variance], attributes);
        }
        if let Some(residual) = residual {
            y = self.node("Add", &[&y, residual], Vec::new());
        }
        if conv.relu { self.node("Relu", &[&y], Vec::new()) } else { y }
    }

    fn tensor(&self, place: &Range<usize>, is_statistic: bool) -> &'a TensorSpec {
        let mut tensors = self.network.tensors.iter();
        tensors
            .find(|spec| spec.place == *place && (spec.role == Role::Statistic) == is_statistic)
            .expect("a layer's tensors are its network's")
    }

    fn node(&mut self, operator: &str, inputs: &[&str], attribute: Vec<Attribute>) -> String {
        let name = format!("{operator}_{}", self.nodes.len());
        self.nodes.push(Node {
            input: inputs.iter().map(|&input| input.into()).collect(),
            output: vec![name.clone()],
            name: name.clone(),
            op_type: operator.into(),
            attribute,
        });
        name
    }
}

fn window(kernel: [usize; 2], stride: usize, padding: usize) -> Vec<Attribute> {
    vec![
        Attribute::ints("kernel_shape", &kernel),
        Attribute::ints("strides", &[stride; 2]),
        Attribute::ints("pads", &[padding; 4]),
    ]
}
