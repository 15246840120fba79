//! Constant weights in the form that the inner loops multiply by.

use tosac_ir::{DType, Tensor};
use tosac_opt::expr::{Kind, Range};
use tosac_opt::kernel::Convolution;
use tosac_target::Dot;

use super::Context;
use super::memory::{Span, narrowest};
use crate::loops::{Expr, Format, Place, Statement, Var};

/// Weights less their zero point; floats as their bits.
pub struct Centred {
    pub values: Vec<i32>,
    pub range: Range,
}

impl Centred {
    pub fn new(convolution: &Convolution, weights: &Tensor) -> Self {
        let zero_point = convolution.weight_zero_point as i32;
        let values: Vec<i32> = match weights.dtype() {
            DType::F32 => weights.as_slice().to_vec(),
            DType::U8 => weights.bytes().iter().map(|&weight| i32::from(weight) - zero_point).collect(),
            DType::I8 | DType::I4 => {
                weights.bytes().iter().map(|&weight| i32::from(weight as i8) - zero_point).collect()
            }
            _ => weights.ints().into_iter().map(|weight| weight as i32 - zero_point).collect(),
        };
        let bounds = [values.iter().min(), values.iter().max()];
        Self { range: Range::of(bounds.into_iter().flatten().map(|&bound| bound.into())), values }
    }

    /// The type that holds them for a plain multiply.
    pub fn storage(&self, kind: Kind) -> DType {
        if kind == Kind::F32 { DType::F32 } else { narrowest(self.range) }
    }

    /// What to add to every weight so that all fit `i8`. The sum of the activations then undoes it.
    pub fn shift_into_bytes(&self) -> i32 {
        let shift = (-128 - self.range.0).max(0) + (127 - self.range.1).min(0);
        shift as i32
    }
}

impl Context<'_> {
    /// Adds a value for each of `channels` to the data, in the order of the lanes of `spans`.
    /// Gives the place of the first block's.
    pub(super) fn per_lane(
        &mut self,
        storage: DType,
        blocks: &[Block],
        value: impl Fn(usize) -> i64,
    ) -> Place {
        let lanes = blocks.iter().flat_map(|block| &block.channels);
        self.constant(storage, lanes.map(|channel| channel.map_or(0, &value)))
    }

    /// Splits the channels into blocks of `size`, each made of the spans that `spans` gives for its count.
    pub(super) fn blocks(
        &self,
        channels: usize,
        size: usize,
        spans: impl Fn(usize) -> Vec<(usize, Span)>,
    ) -> Vec<Block> {
        let block = |first: usize| {
            let mut channels_in_lanes = Vec::new();
            for (start, span) in spans(size.min(channels - first)) {
                for holder in 0..span.parts() * span.lanes {
                    let element = self.element(span, holder / span.lanes, holder % span.lanes);
                    channels_in_lanes.push((element < span.count).then_some(first + start + element));
                }
            }
            Block { channels: channels_in_lanes }
        };
        (0..channels).step_by(size).map(block).collect()
    }

    /// `accumulator += activation · weight`, as the convolution's instruction does it.
    pub(super) fn multiply_add(&mut self, dot: Option<Dot>, accumulator: Var, activation: Var, weight: Var) {
        use tosac_opt::expr::Op;
        let ty = self.b.ty(accumulator);
        let (activation, weight) = (self.b.splat(activation, ty.lanes), self.b.splat(weight, ty.lanes));
        let sum = match dot {
            Some(dot) => Expr::Dot(dot, [accumulator, activation, weight]),
            None if ty.kind == Kind::F32 && self.target.multiplies.fma => {
                Expr::Apply(Op::Fma, vec![activation, weight, accumulator])
            }
            None => Expr::Apply(Op::Add, vec![accumulator, self.b.apply(Op::Mul, &[activation, weight])]),
        };
        self.b.push(Statement::Set(accumulator, sum));
        if ty.lanes > 1 && ty.kind != Kind::F32 {
            self.b.push(Statement::Pin(accumulator));
        }
    }

    /// Vector `number` of the packed data at `place`.
    pub(super) fn packed(&mut self, place: &Place, number: usize, lanes: usize, dot: Option<Dot>) -> Var {
        let format = match dot {
            None => Format::Element,
            Some(Dot::I16) if place.storage == DType::I8 => Format::BytePair,
            Some(_) => Format::Word,
        };
        self.b.load(place.plus(number * lanes * dot.map_or(1, Dot::group)), format, lanes, lanes)
    }
}

/// Output channels that are computed together.
pub struct Block {
    /// The channel in each lane of each vector, if it has one.
    pub channels: Vec<Option<usize>>,
}

pub fn accumulator_storage(kind: Kind) -> DType {
    if kind == Kind::F32 { DType::F32 } else { DType::I32 }
}
