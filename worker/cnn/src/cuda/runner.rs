//! Runs a network's passes on one GPU, each as a graph.

use std::collections::VecDeque;
use std::sync::Arc;

use bytemuck::cast_slice;
use rayon::prelude::*;

use super::cudnn::{Cudnn, WORKSPACE_BYTES};
use super::driver::{Address, Event, Graph, Memory, Stream};
use super::gpu::Gpu;
use super::plan::{Goal, Inputs, MOST_BLOCKS, Operation, Places, Plan, Queue, Shape};
use super::sum::GpuSum;
use crate::gradient::Layout;
use crate::layers::dropout_factors;
use crate::network::Network;
use crate::{Error, Lane, Targets};

/// The kernels and cuDNN index a tensor with 32 bits.
const MOST_VALUES: usize = i32::MAX as usize;
/// Lanes lie along the third axis of a grid.
const MOST_LANES: usize = 1024;
const KEPT_PASSES: usize = 16;

struct Pass {
    shape: Shape,
    inputs: Inputs,
    logits: Address,
    graph: Graph,
}

/// Memory that all passes share, since one runs at a time.
struct Arena {
    values: Memory,
    /// The next pass's inputs arrive here while the last pass runs.
    inbox: Memory,
}

pub struct Runner {
    /// The most recently made last.
    passes: VecDeque<Pass>,
    arena: Option<Arena>,
    /// What passes read.
    pub(super) parameters: Memory,
    gradient: Memory,
    partial_sums: Memory,
    tickets: Memory,
    /// No pass of so many images fits in the memory.
    too_many: usize,
    /// One for each queue.
    cudnn: [Cudnn; 2],
    side: Stream,
    delivered: Event,
    collected: Event,
    pub(super) network: Network,
    pub(super) gpu: Arc<Gpu>,
}

impl Runner {
    pub fn new(index: usize, network: &Network, parameters: &[f32]) -> Result<Self, Error> {
        let gpu = Arc::new(Gpu::open(index, network.precision)?);
        let tickets = gpu.allocate(4 * MOST_BLOCKS)?;
        gpu.stream.clear(&tickets)?;
        let side = Stream::new(&gpu.context, false)?;
        Ok(Self {
            passes: VecDeque::new(),
            arena: None,
            parameters: gpu.holding(parameters)?,
            gradient: gpu.allocate(Layout::of(network).bytes())?,
            partial_sums: gpu.allocate(MOST_BLOCKS * 128 * 4)?,
            tickets,
            too_many: usize::MAX,
            cudnn: [Cudnn::new(&gpu.context, &gpu.stream)?, Cudnn::new(&gpu.context, &side)?],
            side,
            delivered: Event::new(&gpu.context)?,
            collected: Event::new(&gpu.context)?,
            network: network.clone(),
            gpu,
        })
    }

    /// Queues the sum of the lanes' gradients, in as few passes as the memory allows.
    pub fn gradient(&mut self, lanes: &[Lane], label_smoothing: f32) -> Result<GpuSum, Error> {
        self.gpu.bind()?;
        let goal = match lanes[0].targets {
            Targets::Classes(_) => Goal::Classes { label_smoothing },
            Targets::Boxes(_) => Goal::Boxes,
        };
        let shape = Shape { lanes: lanes.iter().map(|lane| lane.images()).collect(), goal };
        match self.pass(&shape) {
            Err(Error::DeviceMemory) if lanes.len() > 1 => {
                let (left, right) = lanes.split_at(lanes.len().div_ceil(2));
                let mut sum = self.gradient(left, label_smoothing)?;
                sum.add(&self.gradient(right, label_smoothing)?)?;
                Ok(sum)
            }
            pass => {
                self.run(pass?, lanes)?;
                let (layout, images) =
                    (Layout::of(&self.network), shape.lanes.iter().sum::<usize>());
                let write = |to| self.gpu.stream.copy(self.gradient.at, to, layout.bytes());
                GpuSum::new(&self.gpu, layout, images as u32, write)
            }
        }
    }

    /// `[images, classes]`, from a network without norms.
    pub fn logits(&mut self, pixels: &[u8]) -> Result<Vec<f32>, Error> {
        self.gpu.bind()?;
        let (images, each) = (self.network.count_images(pixels)?, self.network.image_bytes());
        // Few shapes, since each takes far longer to plan than to run.
        let room = [1, 4, 16].into_iter().find(|&room| images <= room);
        let room = room.unwrap_or(images.next_multiple_of(64));
        match self.pass(&Shape { lanes: vec![room], goal: Goal::Logits }) {
            Err(Error::DeviceMemory) if images > 1 => {
                let (left, right) = pixels.split_at(images / 2 * each);
                Ok([self.logits(left)?, self.logits(right)?].concat())
            }
            pass => {
                let (pass, targets) = (pass?, Targets::Classes(&[]));
                self.run(pass, &[Lane { pixels, targets, dropout_seeds: &[] }])?;
                let mut logits = vec![0.0; images * self.network.classes];
                self.gpu.stream.download(self.passes[pass].logits, &mut logits)?;
                Ok(logits)
            }
        }
    }

    fn run(&self, pass: usize, lanes: &[Lane]) -> Result<(), Error> {
        let (Pass { shape, inputs, graph, .. }, Gpu { stream, transfers, .. }) =
            (&self.passes[pass], &*self.gpu);
        let Arena { values, inbox } = self.arena.as_ref().expect("a pass has its arena");
        let others = beside_pixels(shape, inputs, lanes);
        // While it waited for that, this thread may have worked for another GPU.
        self.gpu.bind()?;
        transfers.follow(&self.collected)?;
        let mut to = inbox.at;
        for lane in lanes {
            transfers.upload(lane.pixels, to)?;
            to += lane.pixels.len() as u64;
        }
        transfers.upload(&others, inbox.at + inputs.starts as u64)?;
        transfers.record(&self.delivered)?;
        stream.follow(&self.delivered)?;
        stream.copy(inbox.at, values.at, inputs.bytes)?;
        stream.record(&self.collected)?;
        stream.replay(graph)
    }

    /// Finds or makes the pass of a shape.
    fn pass(&mut self, shape: &Shape) -> Result<usize, Error> {
        if let Some(found) = self.passes.iter().position(|pass| pass.shape == *shape) {
            return Ok(found);
        }
        let images = shape.lanes.iter().sum();
        if images >= self.too_many || shape.lanes.len() > MOST_LANES {
            return Err(Error::DeviceMemory);
        }
        let pass = self.make(shape).inspect_err(|error| {
            if matches!(error, Error::DeviceMemory) {
                tracing::info!("the GPU has no room for {images} images at once; trying fewer");
                self.too_many = images;
            }
        })?;
        if self.passes.len() == KEPT_PASSES {
            self.passes.pop_front();
        }
        self.passes.push_back(pass);
        Ok(self.passes.len() - 1)
    }

    fn make(&mut self, shape: &Shape) -> Result<Pass, Error> {
        let mut places = Places {
            arena: 1,
            parameters: self.parameters.at,
            gradient: self.gradient.at,
            partial_sums: self.partial_sums.at,
            tickets: self.tickets.at,
        };
        places.arena = self.make_room(&Plan::new(&self.network, shape, places))?;
        let Plan { operations, inputs, logits, .. } = Plan::new(&self.network, shape, places);
        let (Gpu { stream, kernels, context, .. }, side) = (&*self.gpu, &self.side);
        let (streams, joint) = ([stream, side], Event::new(context)?);
        // The trials write to the arena, which the last pass may still be using.
        stream.finish()?;
        for operation in &operations {
            if let Operation::Convolve(queue, convolution, tensors) = *operation {
                self.cudnn[queue as usize].prepare(&convolution, tensors)?;
            }
        }
        side.finish()?;
        let queue = |operation: &Operation| match operation {
            Operation::Launch(queue, launch) => streams[*queue as usize].launch(kernels, launch),
            Operation::Convolve(queue, convolution, tensors) => {
                self.cudnn[*queue as usize].run(convolution, *tensors)
            }
            Operation::Wait(Queue::Main) => side.record(&joint).and(stream.follow(&joint)),
            Operation::Wait(Queue::Side) => stream.record(&joint).and(side.follow(&joint)),
        };
        let graph = stream.capture(|| operations.iter().try_for_each(queue))?;
        Ok(Pass { shape: shape.clone(), inputs, logits, graph })
    }

    /// Returns the address of an arena that `plan` fits in.
    fn make_room(&mut self, plan: &Plan) -> Result<Address, Error> {
        if plan.largest > MOST_VALUES {
            return Err(Error::DeviceMemory);
        }
        let (values, inbox) =
            self.arena.as_ref().map_or((0, 0), |arena| (arena.values.bytes, arena.inbox.bytes));
        if values < plan.bytes || inbox < plan.inputs.bytes {
            self.arena = None;
            self.passes.clear();
            // An arena that took the last byte would leave none for sums, graphs and cuDNN's code.
            let _spare = self.gpu.allocate(6 * self.gradient.bytes + WORKSPACE_BYTES)?;
            self.arena = Some(Arena {
                values: self.gpu.allocate(values.max(plan.bytes))?,
                inbox: self.gpu.allocate(inbox.max(plan.inputs.bytes))?,
            });
        }
        Ok(self.arena.as_ref().map_or(0, |arena| arena.values.at))
    }
}

/// A pass's inputs from [`Inputs::starts`] on.
fn beside_pixels(shape: &Shape, inputs: &Inputs, lanes: &[Lane]) -> Vec<u8> {
    let mut bytes = 0u32.to_le_bytes().to_vec();
    let mut start = 0;
    for &images in &shape.lanes {
        start += images as u32;
        bytes.extend(start.to_le_bytes());
    }
    bytes.resize(inputs.targets - inputs.starts, 0);
    for lane in lanes {
        bytes.extend_from_slice(match lane.targets {
            Targets::Classes(labels) => cast_slice(labels),
            Targets::Boxes(boxes) => cast_slice(boxes),
        });
    }
    bytes.resize(inputs.bytes - inputs.starts, 0);
    let seeds = Vec::from_iter(lanes.iter().flat_map(|lane| lane.dropout_seeds));
    for (layer, place) in &inputs.dropouts {
        let factors = &mut bytes[place.start - inputs.starts..][..place.len()];
        let images = factors.par_chunks_mut(place.len() / start as usize).zip(&seeds);
        images.with_min_len(64).for_each(|(factors, &&seed)| {
            factors.iter_mut().zip(dropout_factors(seed, *layer)).for_each(|(to, of)| *to = of);
        });
    }
    bytes
}
