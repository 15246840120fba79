//! A convolution's two matrices, word by word. Everything outside them reads as zero.
//!
//! A word holds one value less its zero point or, if both operands have 8 bits, four signed bytes. Bytes keep their
//! zero points, and sums of rows and of columns take those off afterwards.

use std::sync::Arc;

use tosac_ir::{DType, Tensor};
use tosac_opt::expr::{Kind, Op};
use tosac_opt::index::Index;
use tosac_opt::kernel::{Convolution, Weights};
use tosac_target::Dot;

use super::threads::{RUN, nearest, nearest_in_run};
use super::tiling::{Size, Tiling};
use crate::loops::{Expr, Format, Place, Statement, Var};
use crate::schedule::Context;
use crate::schedule::weights::Centred;

/// Four bytes of one each.
pub const ONES: i64 = 0x0101_0101;

pub struct Operands<'a> {
    pub convolution: &'a Convolution,
    pub size: Size,
    /// The products in each sum.
    length: usize,
    /// For packed bytes: what makes the activations and the weights signed.
    bytes: Option<[i64; 2]>,
    /// Constant weights, as `[block of columns, word, column]`, and the last two extents.
    packed: Option<(Place, [usize; 2])>,
    /// For each column, all that is known of its sum before a run.
    pub bias: Arc<[i64]>,
}

impl<'a> Operands<'a> {
    pub fn new(cx: &Context, convolution: &'a Convolution) -> Self {
        let (shape, Convolution { input, kernel, .. }) = (&cx.kernel.shape, convolution);
        let dtype = |tensor| cx.graph.edge(tensor).ty.dtype;
        let (batches, weights) = match &convolution.weights {
            Weights::Constant(weights) => (1, weights.dtype()),
            Weights::Activation(weights) => (shape[0], dtype(*weights)),
        };
        let dtypes = [dtype(input.tensor), weights];
        let bytes =
            (dtypes.map(DType::size) == [1, 1]).then(|| dtypes.map(|it| 128 * i64::from(it == DType::U8)));
        let length = kernel[0] * kernel[1] * input.shape[3];
        let (rows, words) = (
            shape[..3].iter().product::<usize>() / batches,
            length.div_ceil(if bytes.is_some() { 4 } else { 1 }),
        );
        let size = Size { batches, rows, columns: shape[3], words };
        Self { convolution, size, length, bytes, packed: None, bias: Arc::from(&convolution.bias[..]) }
    }

    pub fn has_bytes(&self) -> bool {
        self.bytes.is_some()
    }

    /// The zero points that are left in the activations' and the weights' words.
    fn zero_points(&self) -> [i64; 2] {
        let Convolution { input, weight_zero_point, .. } = self.convolution;
        self.bytes.map_or([0, 0], |[a, w]| [input.fill - a, weight_zero_point - w])
    }

    /// What the sum of a row's bytes, and that of a column's, adds to a result at run time.
    pub fn corrections(&self) -> [i64; 2] {
        let [activations, weights] = self.zero_points();
        [-weights, if self.packed.is_some() { 0 } else { -activations }]
    }

    /// Adds constant weights to the kernel's data, and completes the bias.
    pub fn prepare(&mut self, cx: &mut Context, tiling: Tiling) {
        let [activations, weights] = self.zero_points();
        let sums = match &self.convolution.weights {
            Weights::Constant(tensor) => self.pack(cx, tensor, tiling),
            Weights::Activation(_) => vec![self.length as i64 * -weights; self.size.columns],
        };
        if self.has_bytes() {
            let complete = |(bias, sum): (&i64, i64)| Kind::I32.wrap(bias - activations * sum);
            self.bias = self.bias.iter().zip(sums).map(complete).collect();
        }
    }

    /// Returns the sum of each column, less its zero point.
    fn pack(&mut self, cx: &mut Context, tensor: &Tensor, tiling: Tiling) -> Vec<i64> {
        let (centred, zero_point) = (Centred::new(self.convolution, tensor), self.zero_points()[1]);
        let (width, words) = (tiling.width(), self.size.words.next_multiple_of(tiling.depth()));
        let column =
            |at: usize| centred.values.get(at * self.length..(at + 1) * self.length).unwrap_or_default();
        let word = |at: usize| {
            let (values, word) = (column(at / (words * width) * width + at % width), at / width % words);
            if !self.has_bytes() {
                return values.get(word).map_or(0, |&value| value.into());
            }
            let bytes = values.iter().skip(4 * word).take(4).rev();
            bytes.fold(0, |word, &value| word << 8 | (i64::from(value) + zero_point) & 255)
        };
        let storage = if self.has_bytes() { DType::I32 } else { centred.storage(self.convolution.kind) };
        let place = cx.constant(storage, (0..self.size.columns.next_multiple_of(width) * words).map(word));
        let sums =
            (0..self.size.columns).map(|at| column(at).iter().map(|&it| i64::from(it)).sum()).collect();
        self.packed = Some((place, [words, width]));
        sums
    }

    /// The [`RUN`] words of an output pixel's row that have the number `run`.
    pub fn activations(&self, cx: &mut Context, pixel: &Index, run: &Index) -> Vec<Var> {
        let (Convolution { input, kernel, .. }, words) = (self.convolution, self.size.words);
        let (at, extents) =
            (pixel.coordinates(&cx.kernel.shape[..3]), [kernel[0], kernel[1], input.shape[3]]);
        let word = |step: usize| {
            let (wanted, word) = (run.clone() * RUN + step, nearest_in_run(run, RUN, step, words));
            let value = match (self.bytes, self.zero_points()[0]) {
                (None, _) => {
                    let tap = word.coordinates(&extents);
                    cx.centred_tap(self.convolution, &at, &tap, &tap[2])
                }
                (Some([shift, _]), zero_point) if input.shape[3] % 4 == 0 => {
                    let tap = (word * 4usize).coordinates(&extents);
                    let (place, inside) = cx.tap(self.convolution, &at, &tap, &tap[2]);
                    let loaded = cx.b.load(place, Format::Word, 1, 1);
                    let signed = cx.b.with(Op::Xor, loaded, Kind::I32.wrap(shift * ONES));
                    cx.masked(inside, signed, Kind::I32.wrap((zero_point & 255) * ONES))
                }
                (Some([shift, _]), _) => self.join_bytes(cx, &word, shift, |cx, position| {
                    let tap = position.coordinates(&extents);
                    let (place, inside) = cx.tap(self.convolution, &at, &tap, &tap[2]);
                    let loaded = cx.get(place);
                    cx.masked(inside, loaded, input.fill)
                }),
            };
            let real = cx.inside(&[(&wanted, words)]);
            cx.masked(real, value, 0)
        };
        (0..RUN).map(word).collect()
    }

    /// One word of each of the [`RUN`] columns that have the number `run`.
    pub fn weights(&self, cx: &mut Context, batch: &Index, wanted: &Index, run: &Index) -> Vec<Var> {
        let Size { batches, columns, words, .. } = self.size;
        let column = |step: usize| match (&self.packed, &self.convolution.weights) {
            (Some((place, [words, width])), _) => {
                let (block, column) = (run.clone() * RUN + step).div_rem(*width);
                cx.get(place.plus((block * *words + wanted.clone()) * *width + column))
            }
            (None, Weights::Activation(tensor)) => {
                let (word, column) = (nearest(wanted, words), nearest_in_run(run, RUN, step, columns));
                let load = |cx: &mut Context, row: Index| {
                    let at = [batch.clone(), row, column.clone()];
                    cx.get(cx.input(*tensor, Index::linear(&at, &[batches, self.length, columns])))
                };
                let value = match self.bytes {
                    Some([_, shift]) => self.join_bytes(cx, &word, shift, load),
                    None => {
                        let loaded = load(cx, word);
                        cx.less_zero_point(loaded, self.convolution.weight_zero_point)
                    }
                };
                let real = cx.inside(&[(wanted, words)]);
                cx.masked(real, value, 0)
            }
            (None, Weights::Constant(_)) => unreachable!("constant weights are packed"),
        };
        (0..RUN).map(column).collect()
    }

    /// A word of the four values that `load` finds, each less `shift`.
    fn join_bytes(
        &self,
        cx: &mut Context,
        word: &Index,
        shift: i64,
        load: impl Fn(&mut Context, Index) -> Var,
    ) -> Var {
        let byte = |step: usize| {
            let position = word.clone() * 4usize + step;
            let loaded = load(cx, nearest(&position, self.length));
            let (signed, real) = (cx.less_zero_point(loaded, shift), cx.inside(&[(&position, self.length)]));
            let byte = cx.b.with(Op::And, signed, 255);
            let byte = cx.masked(real, byte, 0);
            cx.b.with(Op::Shl, byte, 8 * step as i64)
        };
        let bytes: Vec<Var> = (0..4).map(byte).collect();
        bytes[1..].iter().fold(bytes[0], |word, &byte| cx.b.apply(Op::Or, &[word, byte]))
    }
}

impl Context<'_> {
    fn less_zero_point(&mut self, value: Var, zero_point: i64) -> Var {
        if zero_point == 0 { value } else { self.b.with(Op::Sub, value, zero_point) }
    }

    /// The input element nearest to one tap of an output pixel, and a mask of whether it is that tap.
    fn tap(
        &mut self,
        it: &Convolution,
        at: &[Index],
        tap: &[Index],
        channel: &Index,
    ) -> (Place, Option<Var>) {
        let Convolution { input, stride, dilation, .. } = it;
        let [row, column] = [0, 1].map(|axis| {
            at[1 + axis].clone() * stride[axis] + tap[axis].clone() * dilation[axis] - input.pad[2 * axis]
        });
        if input.pad == [0; 4] {
            return (self.pixel(input, &[at[0].clone(), row, column, channel.clone()]), None);
        }
        let inside = self.inside(&[(&row, input.shape[1]), (&column, input.shape[2])]);
        let (row, column) = (nearest(&row, input.shape[1]), nearest(&column, input.shape[2]));
        (self.pixel(input, &[at[0].clone(), row, column, channel.clone()]), inside)
    }

    /// The input at one tap of an output pixel, less its zero point.
    pub(super) fn centred_tap(
        &mut self,
        it: &Convolution,
        at: &[Index],
        tap: &[Index],
        channel: &Index,
    ) -> Var {
        let (place, inside) = self.tap(it, at, tap, channel);
        let loaded = self.get(place);
        let centred = self.less_zero_point(loaded, it.input.fill);
        self.masked(inside, centred, 0)
    }

    /// `sum += a · b`, of one value or of four bytes each.
    pub(super) fn add_product(&mut self, bytes: bool, sum: Var, a: Var, b: Var) {
        let operands = [sum, a, b];
        let expr = if bytes { Expr::Dot(Dot::I8, operands) } else { Expr::MulAdd(operands) };
        self.b.push(Statement::Set(sum, expr));
    }
}
