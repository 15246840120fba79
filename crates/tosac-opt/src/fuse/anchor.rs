//! The operators that read many elements for each result, as anchors.

use std::sync::Arc;

use tosac_ir::{DType, Error, NanMode, Narrow, Node, Op as GraphOp, Result, Scalar, Tensor, TensorType};

use super::elementwise::scale;
use super::scalar::{kind, stored_bits};
use super::{Fuser, Use, access, table_operand};
use crate::expr::{Body, Factor, Id, Kind, Op, Range, Term};
use crate::index::Index;
use crate::kernel::{Anchor, Convolution, Reduction, Source, Weights, stored_elements};

/// A window schedule writes out every tap, and every pixel that meets padding. Beyond these sizes, a
/// window is a plain reduction.
const MAX_WINDOW_TAPS: usize = 128;
const MAX_WINDOW_PADDING: usize = 24;

/// Weights may have to be unpacked to be read, so about this many are read at a time.
const WEIGHTS_AT_ONCE: usize = 1 << 16;

/// How a window moves over its input.
#[derive(Clone, Copy)]
struct Geometry {
    kernel: [usize; 2],
    stride: [usize; 2],
    dilation: [usize; 2],
    pad: [usize; 4],
}

impl Geometry {
    /// The input row and column for an output pixel and a tap.
    fn pixel(self, at: &[Index], tap: &[Index]) -> [Index; 2] {
        [0, 1].map(|axis| {
            at[1 + axis].clone() * self.stride[axis] + tap[axis].clone() * self.dilation[axis]
                - self.pad[2 * axis]
        })
    }

    /// How many taps along `axis` fall inside the input, for each of `outputs` positions.
    fn counts(self, axis: usize, input: usize, outputs: usize) -> Vec<i64> {
        let start = |output: usize| (output * self.stride[axis]) as i64 - self.pad[2 * axis] as i64;
        let count = |start: i64| (start + self.kernel[axis] as i64).min(input as i64) - start.max(0);
        (0..outputs).map(|output| count(start(output)).max(1)).collect()
    }
}

/// A reduction that folds `term` with `op` as the graph defines it for `dtype`, and the range of its result.
fn reduction(
    mut body: Body,
    term: Id,
    extents: Vec<usize>,
    op: Op,
    dtype: DType,
    nan: NanMode,
) -> (Reduction, Range) {
    let (kind, each) = (kind(dtype), body.range(term));
    let [a, b] = [0, 1].map(|argument| body.insert(Term::Argument(argument), kind, kind.range()));
    let count = extents.iter().product::<usize>() as i128;
    // The machine's own operation is enough for terms that a bound has rid of NaNs.
    let bound =
        body.as_apply(term, op).and_then(|operands| body.as_float(operands[1])).filter(|it| !it.is_nan());
    let (identity, combine, range) = match op {
        Op::Min | Op::Max if let Some(bound) = bound => {
            (body.float(bound), body.apply(op, &if op == Op::Max { [b, a] } else { [a, b] }), each)
        }
        Op::Min | Op::Max => {
            (body.scalar(dtype, loser(op, dtype, nan)), body.extreme(op, a, b, dtype, nan), each)
        }
        Op::And | Op::Or => (body.int(kind, -i64::from(op == Op::And)), body.apply(op, &[a, b]), each),
        _ => {
            let bound = |bound: i64| i64::try_from(i128::from(bound) * count).ok();
            let sum = bound(each.0).zip(bound(each.1)).map(|(low, high)| Range(low, high));
            let range = sum.filter(|sum| op == Op::Add && sum.within(kind.range())).unwrap_or(kind.range());
            (body.number(kind, i64::from(op == Op::Mul)), body.apply(op, &[a, b]), range)
        }
    };
    (Reduction { extents, body, term, identity, combine, window: None }, range)
}

/// The value that never wins a minimum or maximum.
fn loser(op: Op, dtype: DType, nan_mode: NanMode) -> Scalar {
    match (dtype.is_float(), nan_mode, op) {
        (true, NanMode::Ignore, _) => f64::NAN.into(),
        (true, _, Op::Min) => f64::INFINITY.into(),
        (true, ..) => f64::NEG_INFINITY.into(),
        (false, _, Op::Min) => dtype.int_range().1.into(),
        (false, ..) => dtype.int_range().0.into(),
    }
}

/// Bounds on `bias + Σ input · weight` for each channel. The channels take turns, `run` weights at a time.
fn sum_ranges(input: Range, weights: &Tensor, zero_point: i64, bias: &[i64], run: usize) -> Vec<Range> {
    let mut sums: Vec<Range> = bias.iter().map(|&bias| Range(bias, bias)).collect();
    let channels = (0..bias.len()).cycle();
    let (count, step) = (weights.elements(), WEIGHTS_AT_ONCE.next_multiple_of(run.max(1)));
    let parts = (0..count).step_by(step).map(|start| weights.part(start..count.min(start + step)));
    let of_part = |part: Tensor| match part.dtype() {
        DType::I8 => byte_totals(part.bytes(), 0x80, zero_point + 128, run),
        DType::U8 => byte_totals(part.bytes(), 0, zero_point, run),
        _ => signed_totals(&part.ints(), zero_point, run),
    };
    let totals: Arc<[_]> =
        weights.remember(("totals", zero_point, run), || parts.flat_map(of_part).collect());
    for (channel, &(negative, positive)) in channels.zip(&*totals) {
        let reach = |sum: i64, by_negative: i64, by_positive: i64| {
            sum.saturating_add(by_negative.saturating_mul(negative))
                .saturating_add(by_positive.saturating_mul(positive))
        };
        let Range(low, high) = sums[channel];
        sums[channel] = Range(reach(low, input.1, input.0), reach(high, input.0, input.1));
    }
    sums
}

/// For each `run` of weights less their zero point: the sum of the negative ones, and that of the positive ones.
fn signed_totals(weights: &[i64], zero_point: i64, run: usize) -> Vec<(i64, i64)> {
    let totals = |run: &[i64]| {
        let centred = run.iter().map(|&weight| weight - zero_point);
        centred.fold((0, 0), |(negative, positive), it| (negative + it.min(0), positive + it.max(0)))
    };
    weights.chunks(run.max(1)).map(totals).collect()
}

/// The same of bytes that are unsigned after `flip` is applied, in sums narrow enough for vectors.
fn byte_totals(weights: &[u8], flip: u8, zero_point: i64, run: usize) -> Vec<(i64, i64)> {
    let zero = zero_point as u8;
    let add = |(negative, positive): (i64, i64), bytes: &[u8]| {
        let (below, above) =
            bytes.iter().map(|byte| byte ^ flip).fold((0u16, 0u16), |(below, above), byte| {
                (below + u16::from(zero.saturating_sub(byte)), above + u16::from(byte.saturating_sub(zero)))
            });
        (negative - i64::from(below), positive + i64::from(above))
    };
    weights.chunks(run.max(1)).map(|run| run.chunks(256).fold((0, 0), add)).collect()
}

/// Float filters as the smaller elements that the model holds, and the bits of each channel's scale for integers.
fn as_stored(weights: &Tensor, channels: usize) -> Option<(Tensor, Vec<i64>)> {
    let Narrow { stored, scales, run } = weights.narrow()?;
    match stored.dtype() {
        DType::F16 if scales.is_empty() => Some((stored, Vec::new())),
        DType::I8 | DType::U8 if scales.len() <= 1 || run * channels == weights.elements() => {
            let scale = |channel: usize| if scales.is_empty() { 1.0 } else { scales[channel % scales.len()] };
            let bits = (0..channels).map(|channel| scale(channel).to_bits().into()).collect();
            Some((stored.as_i4().unwrap_or(stored), bits))
        }
        _ => None,
    }
}

impl Fuser<'_> {
    /// Makes `node` the anchor of the kernel at `site`, and returns its value there.
    pub(super) fn anchor(&mut self, node: &Node, site: &Use, operands: &[Id]) -> Result<Id> {
        let ty = self.graph.ty(node.outputs[0]);
        let pooling = |kernel, stride, pad| Geometry { kernel, stride, dilation: [1, 1], pad };
        let value = match node.op {
            _ if let Some(at) = table_operand(self.graph, &node.op, &node.inputs) => {
                self.table(node, site, at)
            }
            GraphOp::Attention { .. } => self.attention(node, site),
            GraphOp::Conv2d { pad, stride, dilation, .. }
            | GraphOp::DepthwiseConv2d { pad, stride, dilation, .. } => {
                let weights = &self.graph.ty(node.inputs[1]).shape;
                let first = usize::from(matches!(node.op, GraphOp::Conv2d { .. }));
                let kernel = [weights[first], weights[first + 1]];
                self.convolution(node, site, Geometry { kernel, stride, dilation, pad })?
            }
            GraphOp::MatMul { .. } => self.matrix_product(node, site)?,
            GraphOp::AvgPool2d { kernel, stride, pad, .. } => {
                self.average(node, site, pooling(kernel, stride, pad))?
            }
            GraphOp::MaxPool2d { kernel, stride, pad, nan_mode } => {
                let fill = stored_bits(ty.dtype, loser(Op::Max, ty.dtype, nan_mode));
                let (mut body, geometry) = (Body::default(), pooling(kernel, stride, pad));
                let channel = Index::counter(3, ty.shape[3]);
                let (window, term) = self.tap(&mut body, node, geometry, fill, channel);
                let (mut reduction, range) =
                    reduction(body, term, kernel.to_vec(), Op::Max, ty.dtype, nan_mode);
                reduction.window = Some(window);
                self.install(site, Anchor::Reduction(reduction), &ty.shape, kind(ty.dtype), range)
            }
            _ => self.reduce(node, site, operands[0]),
        };
        Ok(self.body(site).fit(value, ty.dtype))
    }

    pub(super) fn install(
        &mut self,
        site: &Use,
        anchor: Anchor,
        shape: &[usize],
        kind: Kind,
        range: Range,
    ) -> Id {
        let draft = self.drafts.entry(site.kernel).or_default();
        draft.anchor = Some((anchor, shape.to_vec()));
        let range = if range.within(kind.range()) { range } else { kind.range() };
        draft.body.insert(Term::Argument(0), kind, range)
    }

    fn zero_point(&self, node: &Node, operand: usize) -> Result<i64> {
        match self.graph.constant(node.inputs[operand]) {
            Some(data) => Ok(data.get(0).as_int()),
            None if self.graph.ty(node.inputs[operand]).dtype.is_float() => Ok(0),
            None => Err(Error::new(format!("{} must be a constant", node.op.operand_names()[operand]))),
        }
    }

    fn source(&mut self, node: &Node, shape: [usize; 4], pad: [usize; 4], fill: i64) -> Source {
        Source { tensor: self.tensor(access::stored_operands(self.graph, node)[0]), shape, pad, fill }
    }

    fn image(&mut self, node: &Node, pad: [usize; 4], fill: i64) -> Source {
        let shape = std::array::from_fn(|axis| self.graph.ty(node.inputs[0]).shape[axis]);
        self.source(node, shape, pad, fill)
    }

    /// The values that a window can meet, padding included.
    fn window_range(&self, source: &Source) -> Range {
        let range = self.kernels.edge(source.tensor).range;
        if source.pad == [0; 4] { range } else { range.union(Range(source.fill, source.fill)) }
    }

    /// Loads the element at `at` of a tensor that is seen as having `shape`.
    fn load(&self, body: &mut Body, source: &Source, at: &[Index]) -> Id {
        let edge = self.kernels.edge(source.tensor);
        let same = edge.ty.shape == source.shape;
        let at =
            if same { at.to_vec() } else { Index::linear(at, &source.shape).coordinates(&edge.ty.shape) };
        let loaded = body.insert(
            Term::Load(source.tensor, at),
            Kind::stored(edge.ty.dtype),
            self.window_range(source),
        );
        body.decode(loaded, edge.ty.dtype)
    }

    /// One tap of a window over `node`'s input. Counters 4 and 5 run over the window.
    fn tap(
        &mut self,
        body: &mut Body,
        node: &Node,
        geometry: Geometry,
        fill: i64,
        channel: Index,
    ) -> (Source, Id) {
        let source = self.image(node, geometry.pad, fill);
        let at = Index::counters(0, &self.graph.ty(node.outputs[0]).shape);
        let [row, column] = geometry.pixel(&at, &Index::counters(4, &geometry.kernel));
        let value = self.load(body, &source, &[at[0].clone(), row, column, channel]);
        (source, value)
    }

    fn reduce(&mut self, node: &Node, site: &Use, term: Id) -> Id {
        let (from, ty) = (self.graph.ty(node.inputs[0]), self.graph.ty(node.outputs[0]));
        let (op, nan_mode) = match node.op {
            GraphOp::ReduceAll { .. } => (Op::And, NanMode::Propagate),
            GraphOp::ReduceAny { .. } => (Op::Or, NanMode::Propagate),
            GraphOp::ReduceMax { nan_mode, .. } => (Op::Max, nan_mode),
            GraphOp::ReduceMin { nan_mode, .. } => (Op::Min, nan_mode),
            GraphOp::ReduceProduct { .. } => (Op::Mul, NanMode::Propagate),
            _ => (Op::Add, NanMode::Propagate),
        };
        let extents = access::reduced_axis(&node.op).map(|axis| from.shape[axis]).into_iter().collect();
        let body = std::mem::take(&mut self.drafts.entry(site.kernel).or_default().inner);
        let (reduction, range) = reduction(body, term, extents, op, ty.dtype, nan_mode);
        self.install(site, Anchor::Reduction(reduction), &ty.shape, kind(ty.dtype), range)
    }

    fn average(&mut self, node: &Node, site: &Use, geometry: Geometry) -> Result<Id> {
        let (from, ty) = (self.graph.ty(node.inputs[0]), self.graph.ty(node.outputs[0]));
        let (input_zp, output_zp) = (self.zero_point(node, 1)?, self.zero_point(node, 2)?);
        let sum_type = if ty.dtype.is_float() { DType::F32 } else { DType::I32 };
        let mut body = Body::default();
        let (window, value) = self.tap(&mut body, node, geometry, input_zp, Index::counter(3, ty.shape[3]));
        let term = if ty.dtype.is_float() { value } else { body.with(Op::Sub, value, input_zp) };
        let (mut sum, range) =
            reduction(body, term, geometry.kernel.to_vec(), Op::Add, sum_type, NanMode::Propagate);
        sum.window = Some(window);
        let sum = self.install(site, Anchor::Reduction(sum), &ty.shape, kind(sum_type), range);

        let [rows, columns] =
            [0, 1].map(|axis| geometry.counts(axis, from.shape[1 + axis], ty.shape[1 + axis]));
        let counts = rows.iter().flat_map(|rows| columns.iter().map(move |columns| rows * columns));
        let pixel = Index::linear(&site.coordinates[1..3], &ty.shape[1..3]);
        let body = self.body(site);
        if ty.dtype.is_float() {
            let count =
                body.parameter(Kind::F32, counts.map(|count| (count as f32).to_bits().into()), &pixel);
            return Ok(body.apply(Op::Div, &[sum, count]));
        }
        // TOSA's `reciprocal_scale`.
        let reciprocal = |count: i64| {
            let bits = i64::from(i64::BITS - (count - 1).leading_zeros());
            Factor { multiplier: (((1 << 30) + 1) << bits) / count, shift: 30 + bits, double: false }
        };
        let mean = scale(body, sum, &counts.map(reciprocal).collect::<Vec<_>>(), &pixel);
        let output_zp = body.int(Kind::I32, output_zp);
        let mean = body.exact(Op::Add, mean, output_zp);
        Ok(body.saturate(mean, ty.dtype))
    }

    fn convolution(&mut self, node: &Node, site: &Use, geometry: Geometry) -> Result<Id> {
        let (graph, ty) = (self.graph, self.graph.ty(node.outputs[0]));
        let (input_zp, weight_zero_point) = (self.zero_point(node, 3)?, self.zero_point(node, 4)?);
        let depthwise = matches!(node.op, GraphOp::DepthwiseConv2d { .. });
        let channels = ty.shape[3];
        let bias = graph.constant(node.inputs[2]).ok_or_else(|| Error::new("the bias must be a constant"))?;
        let bias: Vec<i64> = stored_elements(bias).into_iter().cycle().take(channels).collect();
        let input = self.image(node, geometry.pad, input_zp);
        let small = geometry.kernel[0] * geometry.kernel[1] <= MAX_WINDOW_TAPS;
        let fits_schedule = !depthwise || small && geometry.pad.iter().all(|&pad| pad <= MAX_WINDOW_PADDING);
        if let Some(weights) = graph.constant(node.inputs[1]).filter(|_| fits_schedule) {
            let run = if depthwise { 1 } else { weights.elements() / channels };
            // A sum too wide for 32 bits in the type's terms may still be narrow, bias aside, with these weights.
            let wide = kind(ty.dtype) == Kind::I64;
            let inside = if wide { vec![0; channels] } else { bias.clone() };
            let values = self.window_range(&input).shifted(-input_zp).union(Range(0, 0));
            let (kind, mut ranges) = match ty.dtype.is_float() {
                true => (Kind::F32, Vec::new()),
                false => (Kind::I32, sum_ranges(values, weights, weight_zero_point, &inside, run)),
            };
            let range = ranges.iter().copied().reduce(Range::union).unwrap_or(kind.range());
            let wraps = !range.within(kind.range());
            ranges.retain(|_| !wraps);
            if !(wide && wraps) {
                let Geometry { kernel, stride, dilation, .. } = geometry;
                let (weights, weight_scales) = (!depthwise)
                    .then(|| as_stored(weights, channels))
                    .flatten()
                    .unwrap_or((weights.clone(), Vec::new()));
                let weights = Weights::Constant(weights);
                let convolution = Convolution {
                    input,
                    weights,
                    weight_zero_point,
                    weight_scales,
                    bias: inside,
                    ranges,
                    kernel,
                    stride,
                    dilation,
                    kind,
                    local_bound: matches!(node.op, GraphOp::Conv2d { local_bound: true, .. }),
                    dot: None,
                };
                let anchor =
                    if depthwise { Anchor::Window(convolution) } else { Anchor::Contraction(convolution) };
                let sum = self.install(site, anchor, &ty.shape, kind, range);
                return Ok(if wide { self.add_bias(site, sum, ty, bias) } else { sum });
            }
        }
        let mut extents = geometry.kernel.to_vec();
        extents.extend((!depthwise).then_some(input.shape[3]));
        let (taps, output) = (Index::counters(4, &extents), Index::counter(3, channels));
        let (channel, weight_at) = match depthwise {
            true => (output.clone(), [taps[0].clone(), taps[1].clone(), output, Index::default()]),
            false => (taps[2].clone(), [output, taps[0].clone(), taps[1].clone(), taps[2].clone()]),
        };
        let mut body = Body::default();
        let (window, value) = self.tap(&mut body, node, geometry, input_zp, channel);
        let shape = std::array::from_fn(|axis| graph.ty(node.inputs[1]).shape[axis]);
        let weights = Source { tensor: self.tensor(node.inputs[1]), shape, pad: [0; 4], fill: 0 };
        let weight = self.load(&mut body, &weights, &weight_at);
        let (mut sum, range) =
            sum_of_products(body, [(value, input_zp), (weight, weight_zero_point)], extents, ty.dtype);
        sum.window = Some(window);
        let sum = self.install(site, Anchor::Reduction(sum), &ty.shape, kind(ty.dtype), range);
        Ok(self.add_bias(site, sum, ty, bias))
    }

    fn add_bias(&mut self, site: &Use, sum: Id, ty: &TensorType, bias: Vec<i64>) -> Id {
        let body = self.body(site);
        let (sum, bias) =
            (body.convert(sum, kind(ty.dtype)), body.parameter(kind(ty.dtype), bias, &site.coordinates[3]));
        body.apply(Op::Add, &[sum, bias])
    }

    fn matrix_product(&mut self, node: &Node, site: &Use) -> Result<Id> {
        let ty = self.graph.ty(node.outputs[0]);
        let (input_zp, weight_zero_point) = (self.zero_point(node, 2)?, self.zero_point(node, 3)?);
        let (batch, rows, columns) = (ty.shape[0], ty.shape[1], ty.shape[2]);
        let depth = self.graph.ty(node.inputs[0]).shape[2];
        let shape = [batch, 1, rows, columns];
        let input = self.source(node, [batch, 1, rows, depth], [0; 4], input_zp);
        let tensor = self.tensor(access::stored_operands(self.graph, node)[1]);
        let right = Source { tensor, shape: [batch, 1, depth, columns], pad: [0; 4], fill: 0 };

        let (mut body, at, inner) = (Body::default(), Index::counters(0, &shape), Index::counter(4, depth));
        let a = self.load(&mut body, &input, &[at[0].clone(), at[1].clone(), at[2].clone(), inner.clone()]);
        let b = self.load(&mut body, &right, &[at[0].clone(), at[1].clone(), inner, at[3].clone()]);
        let (sum, range) =
            sum_of_products(body, [(a, input_zp), (b, weight_zero_point)], vec![depth], ty.dtype);
        let kind = kind(ty.dtype);
        if kind == Kind::I64 {
            return Ok(self.install(site, Anchor::Reduction(sum), &shape, kind, range));
        }
        let (weights, bias, unit) = (Weights::Activation(tensor), vec![0; columns], [1, 1]);
        let product = Convolution {
            input,
            weights,
            weight_zero_point,
            weight_scales: Vec::new(),
            bias,
            ranges: Vec::new(),
            kernel: unit,
            stride: unit,
            dilation: unit,
            kind,
            local_bound: true,
            dot: None,
        };
        Ok(self.install(site, Anchor::Contraction(product), &shape, kind, range))
    }
}

/// The sum over `extents` of the product of two values, each less its zero point.
fn sum_of_products(
    mut body: Body,
    factors: [(Id, i64); 2],
    extents: Vec<usize>,
    dtype: DType,
) -> (Reduction, Range) {
    let factors = factors.map(|(value, zero_point)| {
        let value = body.convert(value, kind(dtype));
        if zero_point == 0 { value } else { body.with(Op::Sub, value, zero_point) }
    });
    let product = body.apply(Op::Mul, &factors);
    reduction(body, product, extents, Op::Add, dtype, NanMode::Propagate)
}
