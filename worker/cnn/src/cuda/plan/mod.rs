//! Turns a network and a shape of batch into a list of operations on one block of memory.

mod head;
mod unit;

use std::ops::Range;

use super::cudnn::{ALIGNMENT, Convolution};
use super::driver::{Address, Launch, launch, threads};
use crate::gradient::{HEADER_BYTES, Layout};
use crate::network::{Layer, Network};
use unit::Unit;

/// The most blocks that share their sums through [`Places::partial_sums`]: twelve for each of an
/// H100's multiprocessors. It is the same on every GPU, since it fixes the order of those sums.
pub const MOST_BLOCKS: usize = 1584;

/// Work that nothing waits for soon, such as the weights' slopes, fills the gaps of the rest.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Queue {
    Main,
    Side,
}

pub enum Operation {
    Launch(Queue, Launch),
    /// On the input, the weights and the output.
    Convolve(Queue, Convolution, [Address; 3]),
    /// This queue waits for all that the other holds.
    Wait(Queue),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Goal {
    Logits,
    Classes { label_smoothing: f32 },
    Boxes,
}

#[derive(Clone, PartialEq)]
pub struct Shape {
    /// The images in each lane.
    pub lanes: Vec<usize>,
    pub goal: Goal,
}

/// Memory that outlasts a pass.
#[derive(Clone, Copy)]
pub struct Places {
    pub arena: Address,
    pub parameters: Address,
    pub gradient: Address,
    pub partial_sums: Address,
    pub tickets: Address,
}

/// Where a pass finds its inputs, from the start of the arena. The pixels come first.
#[derive(Clone, Default)]
pub struct Inputs {
    /// Each lane's first image and then their number, in u32.
    pub starts: usize,
    pub targets: usize,
    /// For each dropout: its position among the layers, and its factors, a byte each.
    pub dropouts: Vec<(usize, Range<usize>)>,
    pub bytes: usize,
}

pub struct Plan {
    pub operations: Vec<Operation>,
    pub inputs: Inputs,
    pub logits: Address,
    /// Of the arena.
    pub bytes: usize,
    /// The values in its largest tensor.
    pub largest: usize,
}

/// `[images, side, side, channels]`
#[derive(Clone, Copy)]
struct Value {
    at: Address,
    side: usize,
    channels: usize,
}

/// The slope of a value, in two terms where it has two readers.
#[derive(Clone, Copy)]
struct Slope {
    first: Value,
    second: Address,
}

impl From<Value> for Slope {
    fn from(first: Value) -> Self {
        Self { first, second: 0 }
    }
}

/// What the backward pass needs of a layer.
enum Saved<'a> {
    Unit(Unit<'a>),
    Residual { path: Vec<Unit<'a>>, shortcut: Option<Unit<'a>> },
    Response { x: Value },
    Dropout { factors: Address },
}

struct Planner<'a> {
    network: &'a Network,
    shape: &'a Shape,
    images: usize,
    places: Places,
    /// Each convolution's weights in cuDNN's layout.
    weights: Vec<Address>,
    /// Slopes that the main queue has done with, and their bytes.
    free: Vec<(Address, usize)>,
    plan: Plan,
}

impl Plan {
    pub fn new(network: &Network, shape: &Shape, places: Places) -> Self {
        let (operations, inputs) = Default::default();
        let mut planner = Planner {
            network,
            shape,
            images: shape.lanes.iter().sum(),
            places,
            weights: Vec::new(),
            free: Vec::new(),
            plan: Self { operations, inputs, logits: 0, bytes: 0, largest: 0 },
        };
        planner.reserve_inputs();
        let (x, saved) = planner.forward();
        if let Some(slope) = planner.head(x) {
            saved.into_iter().rfold(slope.into(), |slope, saved| planner.backward(saved, slope));
            planner.plan.operations.push(Operation::Wait(Queue::Main));
        }
        planner.plan
    }
}

impl<'a> Planner<'a> {
    fn is_training(&self) -> bool {
        self.shape.goal != Goal::Logits
    }

    fn reserve(&mut self, bytes: usize) -> Address {
        let start = self.plan.bytes;
        self.plan.bytes += bytes.next_multiple_of(ALIGNMENT);
        self.places.arena + start as u64
    }

    fn count(&self, value: Value) -> usize {
        self.images * value.side.pow(2) * value.channels
    }

    fn reserve_values(&mut self, count: usize) -> Address {
        self.plan.largest = self.plan.largest.max(count);
        let bytes = count * self.network.precision.bytes();
        match self.free.iter().rposition(|&(_, room)| room == bytes) {
            Some(at) => self.free.remove(at).0,
            None => self.reserve(bytes),
        }
    }

    /// Room for a value of the same shape.
    fn another(&mut self, like: Value) -> Value {
        Value { at: self.reserve_values(self.count(like)), ..like }
    }

    fn release(&mut self, value: Value) {
        self.free.push((value.at, self.count(value) * self.network.precision.bytes()));
    }

    fn launch(&mut self, launch: Launch) {
        self.plan.operations.push(Operation::Launch(Queue::Main, launch));
    }

    fn input(&self, offset: usize) -> Address {
        self.places.arena + offset as u64
    }

    fn parameter(&self, place: &Range<usize>) -> Address {
        self.places.parameters + 4 * place.start as u64
    }

    fn parameter_slope(&self, place: &Range<usize>) -> Address {
        let before = Layout { parameters: place.start, ..Layout::of(self.network) };
        self.places.gradient + before.bytes() as u64
    }

    fn statistic(&self, place: &Range<usize>) -> Address {
        self.places.gradient + (HEADER_BYTES + 4 * place.start) as u64
    }

    fn reserve_inputs(&mut self) {
        let (network, images) = (self.network, self.images);
        self.reserve(images * network.image_bytes());
        self.plan.inputs.starts = self.plan.bytes;
        self.reserve(4 * (self.shape.lanes.len() + 1));
        self.plan.inputs.targets = self.plan.bytes;
        self.reserve(images * size_of::<crate::Edges>());
        for (position, pair) in (1..).zip(network.layers.windows(2)) {
            if let ([Layer::Conv(conv), Layer::Dropout], true) = (pair, self.is_training()) {
                let [height, width] = conv.geometry.output();
                let (start, len) =
                    (self.plan.bytes, images * height * width * conv.geometry.filters);
                self.plan.inputs.dropouts.push((position, start..start + len));
                self.reserve(len);
            }
        }
        self.plan.inputs.bytes = self.plan.bytes;
    }

    /// Up to the average before the head.
    fn forward(&mut self) -> (Value, Vec<Saved<'a>>) {
        let (mut x, mut saved) = (self.prepare_convolutions(), Vec::new());
        let mut layers = self.network.layers.iter().enumerate().peekable();
        while let Some((position, layer)) = layers.next() {
            let (y, kept) = match layer {
                Layer::Conv(conv) => {
                    let pool = layers.next_if(|(_, next)| matches!(next, Layer::MaxPool { .. }));
                    let unit = match pool {
                        Some((_, &Layer::MaxPool { padding })) => self.pool(Some(conv), x, padding),
                        _ => self.unit(conv, x, 0),
                    };
                    (unit.y, Saved::Unit(unit))
                }
                Layer::MaxPool { padding } => {
                    let unit = self.pool(None, x, *padding);
                    (unit.y, Saved::Unit(unit))
                }
                Layer::Residual { path, shortcut } => {
                    let shortcut = shortcut.as_ref().map(|conv| self.unit(conv, x, 0));
                    let (residual, mut y) = (shortcut.as_ref().map_or(x, |unit| unit.y).at, x);
                    let path = Vec::from_iter((1..).zip(path).map(|(number, conv)| {
                        let unit =
                            self.unit(conv, y, if number == path.len() { residual } else { 0 });
                        y = unit.y;
                        unit
                    }));
                    (y, Saved::Residual { path, shortcut })
                }
                Layer::ResponseNorm => {
                    let (y, count) = (self.another(x), self.count(x) / 8);
                    self.launch(launch!(
                        "response",
                        threads(count),
                        count,
                        x.channels / 8,
                        x.at,
                        y.at
                    ));
                    (y, Saved::Response { x })
                }
                Layer::Dropout => {
                    let dropouts = &self.plan.inputs.dropouts;
                    let Some((_, place)) = dropouts.iter().find(|(at, _)| *at == position) else {
                        assert!(!self.is_training(), "dropout follows a convolution");
                        continue;
                    };
                    let factors = self.input(place.start);
                    (self.dropout(factors, x), Saved::Dropout { factors })
                }
                Layer::Average => break,
            };
            x = y;
            saved.push(kept);
        }
        (x, saved)
    }

    fn dropout(&mut self, factors: Address, x: Value) -> Value {
        let (y, count) = (self.another(x), self.count(x));
        self.launch(launch!("dropout", threads(count), count, factors, x.at, y.at));
        y
    }

    fn backward(&mut self, saved: Saved, slope: Slope) -> Slope {
        let (dy, count) = (slope.first, self.count(slope.first) / 8);
        match saved {
            Saved::Unit(unit) => {
                let dx = self.unit_slopes(&unit, slope, false);
                self.release(dy);
                dx.into()
            }
            Saved::Residual { mut path, shortcut } => {
                // This leaves the slope of the residual in `dy`.
                let last = path.pop().expect("a block has convolutions");
                let dx = self.unit_slopes(&last, slope, true).into();
                let dx =
                    path.into_iter().rfold(dx, |dy, unit| self.backward(Saved::Unit(unit), dy));
                let second =
                    shortcut.map_or(dy, |unit| self.backward(Saved::Unit(unit), dy.into()).first);
                Slope { second: second.at, ..dx }
            }
            _ if slope.second != 0 => unreachable!("a block follows a convolution"),
            Saved::Response { x } => {
                let (dx, blocks, columns) = (self.another(x), threads(count), x.channels / 8);
                self.launch(launch!("response_slopes", blocks, count, columns, x.at, dy.at, dx.at));
                dx.into()
            }
            Saved::Dropout { factors } => self.dropout(factors, dy).into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Architecture, NetworkSpec, Precision, models};

    fn plan(architecture: Architecture, lanes: Vec<usize>, goal: Goal) -> (Network, Plan) {
        let spec =
            NetworkSpec { architecture, classes: 333, side: 224, precision: Precision::Bf16 };
        let network = models::build(&spec).unwrap();
        let places = Places { arena: 256, parameters: 1, gradient: 1, partial_sums: 1, tickets: 1 };
        let plan = Plan::new(&network, &Shape { lanes, goal }, places);
        (network, plan)
    }

    #[test]
    fn every_convolution_runs_once_in_each_direction_that_is_needed() {
        for architecture in [Architecture::AlexNet, Architecture::ResNet18, Architecture::ResNet50]
        {
            let goal = Goal::Classes { label_smoothing: 0.1 };
            let (network, plan) = plan(architecture, vec![3, 2], goal);
            let is_convolution = |operation: &&_| matches!(operation, Operation::Convolve(..));
            // The head is not cuDNN's, and the pixels need no slope.
            let expected = 3 * (network.convolutions().count() - 1) - 1;
            assert_eq!(plan.operations.iter().filter(is_convolution).count(), expected);
        }
    }

    #[test]
    fn resnet50_trains_on_256_images_in_14_gib() {
        let goal = Goal::Classes { label_smoothing: 0.1 };
        let bytes = plan(Architecture::ResNet50, vec![32; 8], goal).1.bytes;
        assert!((10 << 30..14 << 30).contains(&bytes), "{bytes}");
    }
}
