//! Holds the GPU's layers to the reference layers before they are used.

use std::collections::HashMap;
use std::sync::{LazyLock, Mutex, PoisonError};

use super::runner::Runner;
use crate::layers::trial::{Outcome, Trial};
use crate::layers::{Purpose, reference::Reference};
use crate::models::residual_block;
use crate::network::{Builder, Filters, Layer, Network};
use crate::{Error, Precision};

/// Uneven, since each lane has its own statistics.
const LANES: [usize; 2] = [3, 2];

/// Checks, once a process, each kind of layer that a ResNet has, or else AlexNet. The inner error says why they
/// cannot be used.
pub fn agrees(
    index: usize,
    precision: Precision,
    has_norms: bool,
) -> Result<Result<(), String>, Error> {
    type Verdicts = HashMap<(usize, Precision, bool), Result<(), String>>;
    static VERDICTS: LazyLock<Mutex<Verdicts>> = LazyLock::new(Mutex::default);
    let verdicts = || VERDICTS.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(verdict) = verdicts().get(&(index, precision, has_norms)) {
        return Ok(verdict.clone());
    }
    let small = if has_norms { like_a_resnet(precision) } else { like_alexnet(precision) };
    // In bf16 rounding tips some ReLUs the other way, and each of those is a whole error.
    let tolerance = if precision == Precision::F32 { 0.01 } else { 0.35 };
    let verdict = match compare(index, &Trial::new(&small, &LANES)) {
        Ok((_, error)) if error <= tolerance => Ok(()),
        Ok((name, error)) => Err(format!("its tuned layers are off by {error:.2} in {name}")),
        Err(Error::Execution(cause)) => Err(format!("its tuned layers fail ({cause})")),
        Err(other) => return Err(other),
    };
    verdicts().insert((index, precision, has_norms), verdict.clone());
    Ok(verdict)
}

pub(super) fn compare(index: usize, trial: &Trial) -> Result<(String, f32), Error> {
    let flex = |_: Purpose| Box::new(Reference::new(burn::tensor::Device::flex())) as _;
    let mut runner = Runner::new(index, trial.network, &trial.weights.parameters)?;
    let (expected, (network, parameters)) = (trial.run(flex)?, trial.folded());
    let mut gradient = trial.blank(0);
    runner.gradient(&trial.lanes(), Trial::SMOOTHING)?.download(gradient.bytes_mut())?;
    drop(runner);
    let logits = Runner::new(index, &network, &parameters)?.logits(&trial.pixels)?;
    Ok(trial.worst(&Outcome { gradient, logits }, &expected))
}

fn like_a_resnet(precision: Precision) -> Network {
    let mut net = Builder::new(35, precision);
    let stem = net.normed("the stem", "its norm", Filters::new(64, 7, 2), 1.0);
    net.push(Layer::Conv(stem));
    net.push(Layer::MaxPool { padding: 1 });
    residual_block(&mut net, "a plain block", &[Filters::new(64, 3, 1); 2]);
    residual_block(&mut net, "a strided block", &[Filters::new(128, 3, 2)]);
    net.head("the head", 37)
}

fn like_alexnet(precision: Precision) -> Network {
    let mut net = Builder::new(67, precision);
    let stem = net.biased("the stem", Filters { padding: 2, ..Filters::new(96, 11, 4) });
    net.push(Layer::Conv(stem));
    net.push(Layer::ResponseNorm);
    net.push(Layer::MaxPool { padding: 0 });
    let halves = net.biased("the groups", Filters { groups: 2, ..Filters::new(64, 3, 1) });
    net.push(Layer::Conv(halves));
    net.push(Layer::MaxPool { padding: 0 });
    let linear = net.linear("a linear layer", 256, 1.0);
    net.push(Layer::Conv(linear));
    net.push(Layer::Dropout);
    net.head("the head", 37)
}
