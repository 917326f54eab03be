//! A network's parameters and running statistics, on the host, in f32.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use sha2::{Digest, Sha256};

use crate::kernels::{Buffer, Pool};
use crate::network::{Init, NORM_EPSILON, Network, Role, TensorSpec};

pub struct Weights {
    pub parameters: Buffer<f32>,
    pub statistics: Buffer<f32>,
}

impl Weights {
    pub fn zeros(network: &Network) -> Self {
        let pool = Pool::default();
        Self {
            parameters: pool.take(network.parameters),
            statistics: pool.take(network.statistics),
        }
    }

    pub fn tensor(&self, spec: &TensorSpec) -> &[f32] {
        match spec.role {
            Role::Statistic => &self.statistics[spec.place.clone()],
            _ => &self.parameters[spec.place.clone()],
        }
    }

    pub fn tensor_mut(&mut self, spec: &TensorSpec) -> &mut [f32] {
        match spec.role {
            Role::Statistic => &mut self.statistics[spec.place.clone()],
            _ => &mut self.parameters[spec.place.clone()],
        }
    }

    /// Gives `tensors` their initial values. The draws are uniform, since a normal draw takes a
    /// logarithm, whose last bit differs between platforms.
    pub fn initialise(&mut self, tensors: &[TensorSpec], seed: u64) {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        for spec in tensors {
            let values = self.tensor_mut(spec);
            match spec.init {
                Init::Constant(value) => values.fill(value),
                Init::Variance(variance) => {
                    let unit = (3.0 * variance).sqrt() / i32::MAX as f32;
                    values.fill_with(|| rng.next_u32().cast_signed() as f32 * unit);
                }
            }
        }
    }

    /// The parameters for [`Network::without_norms`]: with `s = scale / √(variance + ε)`, a
    /// filter is multiplied by `s` and its bias is `shift − mean · s`.
    pub fn fold_norms(self, network: &Network) -> Buffer<f32> {
        let Self { mut parameters, statistics } = self;
        for conv in network.convolutions() {
            let Some(norm) = &conv.norm else { continue };
            let factors: Vec<f32> = (parameters[norm.scale.clone()].iter())
                .zip(&statistics[norm.variance.clone()])
                .map(|(scale, variance)| scale / (variance + NORM_EPSILON).sqrt())
                .collect();
            for row in parameters[conv.weight.clone()].chunks_mut(factors.len()) {
                row.iter_mut().zip(&factors).for_each(|(weight, factor)| *weight *= factor);
            }
            let means = statistics[norm.mean.clone()].iter().zip(&factors);
            for (bias, (mean, factor)) in parameters[conv.bias.clone()].iter_mut().zip(means) {
                *bias -= mean * factor;
            }
        }
        parameters
    }

    pub fn sha256(&self) -> [u8; 32] {
        Sha256::new()
            .chain_update(bytemuck::cast_slice::<f32, u8>(&self.parameters))
            .chain_update(bytemuck::cast_slice::<f32, u8>(&self.statistics))
            .finalize()
            .into()
    }
}
