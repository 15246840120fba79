//! Bounds on the values of a graph's tensors, as `f32`. They say nothing of NaNs.
//!
//! Rounding keeps the order of numbers, so an operation on the bounds, rounded as it is itself, bounds its results.

use tosac_ir::{DType, Graph, NanMode, Narrow, Node, Op, Tensor, ValueId};

/// How much larger than the sum of its terms' sizes a partial sum may be, through rounding or Winograd's transforms.
const SLACK_OF_SUMS: f32 = 256.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Interval(pub f32, pub f32);

const ANY: Interval = Interval(f32::NEG_INFINITY, f32::INFINITY);

impl Interval {
    fn around_zero(size: f32) -> Self {
        if size.is_nan() { ANY } else { Self(-size, size) }
    }

    fn size(self) -> f32 {
        self.0.abs().max(self.1.abs())
    }

    fn union(self, other: Self) -> Self {
        Self(self.0.min(other.0), self.1.max(other.1))
    }

    /// The results of a function that is monotonic in each operand.
    fn corners(self, other: Self, function: fn(f32, f32) -> f32) -> Self {
        let values = [self.0, self.1].into_iter().flat_map(|a| [function(a, other.0), function(a, other.1)]);
        values
            .map(|value| if value.is_nan() { ANY } else { Self(value, value) })
            .reduce(Self::union)
            .unwrap_or(ANY)
    }

    fn of_type(dtype: DType) -> Self {
        if dtype.is_float() { ANY } else { Self(dtype.int_range().0 as f32, dtype.int_range().1 as f32) }
    }

    fn of_data(data: &Tensor) -> Self {
        let Some(Narrow { stored, scales, .. }) = data.narrow() else {
            return data.parts().map(Self::of_part).reduce(Self::union).unwrap_or(ANY);
        };
        let scales = scales.iter().map(|&scale| if scale.is_nan() { ANY } else { Self(scale, scale) });
        Self::of_data(&stored).corners(scales.reduce(Self::union).unwrap_or(Self(1.0, 1.0)), |a, b| a * b)
    }

    /// Floats of one sign are ordered as their bits are, which lets the search use vectors.
    fn of_part(data: Tensor) -> Self {
        match data.dtype() {
            DType::F32 => {
                let bits = data.as_slice::<u32>();
                let (size, signs) = bits
                    .iter()
                    .fold((0, 0), |(size, signs), &bits| ((bits as i32 & i32::MAX).max(size), signs | bits));
                match Self::around_zero(f32::from_bits(size as u32)) {
                    Self(_, high) if bits.len() == 1 && signs >> 31 == 0 && high.is_finite() => {
                        Self(high, high)
                    }
                    Self(_, high) if signs >> 31 == 0 => Self(0.0, high),
                    both => both,
                }
            }
            DType::F16
                if data.as_slice::<u16>().iter().fold(0, |size, bits| (bits & 0x7fff).max(size)) < 0x7c00 =>
            {
                Self::around_zero(65504.0)
            }
            dtype => Self::of_type(dtype),
        }
    }
}

/// An interval for each value of a graph.
pub struct Intervals<'a> {
    graph: &'a Graph,
    /// Constants are not listed. They are read only when something depends on them.
    computed: Vec<Option<Interval>>,
}

impl<'a> Intervals<'a> {
    pub fn of(graph: &'a Graph) -> Self {
        let mut intervals = Self { graph, computed: vec![None; graph.value_count()] };
        for node in graph.nodes().iter().filter(|node| !node.inputs.is_empty()) {
            if let [result] = node.outputs[..]
                && graph.ty(result).dtype == DType::F32
            {
                intervals.computed[result.index()] = Some(intervals.result(node));
            }
        }
        intervals
    }

    pub fn get(&self, value: ValueId) -> Interval {
        let unknown = || Interval::of_type(self.graph.ty(value).dtype);
        self.computed[value.index()]
            .unwrap_or_else(|| self.graph.constant(value).map_or_else(unknown, Interval::of_data))
    }

    fn result(&self, node: &Node) -> Interval {
        let operand = |position: usize| self.get(node.inputs[position]);
        let ty = |position: usize| self.graph.ty(node.inputs[position]);
        let sum = |terms: usize, size: f32| Interval::around_zero(size * terms as f32 * SLACK_OF_SUMS);
        // Weights are not read where even the smallest would let the sum overflow.
        let products = |terms: usize, bias: Option<usize>| match sum(terms, operand(0).size()) {
            ANY => ANY,
            reach => Interval::around_zero(
                reach.size() * operand(1).size()
                    + bias.map_or(0.0, |bias| sum(1, operand(bias).size()).size()),
            ),
        };
        match node.op {
            Op::Identity | Op::Reshape | Op::Slice | Op::Tile | Op::Transpose { .. } => operand(0),
            Op::Reverse { .. } | Op::Gather | Op::Lookup | Op::Cast { .. } => operand(0),
            Op::MaxPool2d { kernel, pad, .. } if (0..4).all(|side| pad[side] < kernel[side / 2]) => {
                operand(0)
            }
            Op::ReduceMax { axis, .. } | Op::ReduceMin { axis, .. } if ty(0).shape[axis] > 0 => operand(0),
            Op::Concat { .. } => (0..node.inputs.len()).map(operand).reduce(Interval::union).unwrap_or(ANY),
            Op::Pad => operand(0).union(operand(2)),
            Op::Select => operand(1).union(operand(2)),
            Op::Clamp { min, max, nan_mode } => {
                let (Interval(low, high), [min, max]) =
                    (operand(0), [min, max].map(|it| it.as_float() as f32));
                let low = if nan_mode == NanMode::Ignore { min } else { low };
                Interval(low.max(min).min(max), high.max(min).min(max))
            }
            Op::Maximum { nan_mode: NanMode::Propagate } => operand(0).corners(operand(1), f32::max),
            Op::Minimum { nan_mode: NanMode::Propagate } => operand(0).corners(operand(1), f32::min),
            Op::Maximum { .. } | Op::Minimum { .. } => operand(0).union(operand(1)),
            Op::Add => operand(0).corners(operand(1), |a, b| a + b),
            Op::Sub => operand(0).corners(operand(1), |a, b| a - b),
            Op::Mul => operand(0).corners(operand(1), |a, b| a * b),
            Op::Div if operand(1).0 > 0.0 => operand(0).corners(operand(1), |a, b| a / b),
            Op::Negate => Interval(-operand(0).1, -operand(0).0),
            Op::Abs => Interval(0.0, operand(0).size()),
            Op::Sqrt => Interval(0.0, operand(0).size().sqrt()),
            Op::Exp => Interval(0.0, f32::INFINITY),
            Op::Sigmoid => Interval(0.0, 1.0),
            Op::Tanh | Op::Erf => Interval(-1.0, 1.0),
            Op::Sin | Op::Cos => Interval(-2.0, 2.0),
            Op::ReduceSum { axis } => sum(ty(0).shape[axis], operand(0).size()),
            Op::AvgPool2d { kernel, .. } => sum(kernel[0].saturating_mul(kernel[1]), operand(0).size()),
            Op::Resize { .. } => sum(4, operand(0).size()),
            Op::MatMul { .. } => products(ty(0).shape[2], None),
            Op::DepthwiseConv2d { .. } => products(ty(1).shape[..2].iter().product(), Some(2)),
            Op::Conv2d { .. } | Op::Conv3d { .. } | Op::TransposeConv2d { .. } => {
                products(ty(1).shape[1..].iter().product(), Some(2))
            }
            _ => ANY,
        }
    }
}
