//! A convolution's two matrices, word by word. Everything outside them reads as zero.
//!
//! A word holds one value less its zero point or, if both operands have 8 bits, four signed bytes. Bytes keep their
//! zero points, and sums of rows and of columns take those off afterwards.

use std::sync::Arc;

use tosac_ir::DType;
use tosac_opt::expr::{Kind, Op};
use tosac_opt::index::Index;
use tosac_opt::kernel::{Convolution, Weights};
use tosac_target::{Dot, Gpu};

use super::threads::{RUN, get, inside, masked, nearest, nearest_in_run};
use super::tiling::{Size, Tiling};
use crate::emit::Frame;
use crate::job::Job;
use crate::loops::{Builder, Expr, Format, Place, Statement, Var};
use crate::pack::{Form, Recipe, Run};

/// Four bytes of one each.
pub const ONES: i64 = 0x0101_0101;

pub struct Operands<'a> {
    pub convolution: &'a Convolution,
    pub size: Size,
    /// The products in each sum.
    length: usize,
    /// For packed bytes: what makes the activations and the weights signed.
    bytes: Option<[i64; 2]>,
    pub tiling: Tiling,
}

impl<'a> Operands<'a> {
    pub fn new(job: Job, gpu: &Gpu, convolution: &'a Convolution) -> Self {
        let (shape, Convolution { input, kernel, .. }) = (&job.kernel.shape, convolution);
        let dtype = |tensor| job.edge(tensor).ty.dtype;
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
        Self { convolution, size, length, bytes, tiling: Tiling::choose(gpu, size) }
    }

    pub fn has_bytes(&self) -> bool {
        self.bytes.is_some()
    }

    fn is_constant(&self) -> bool {
        matches!(self.convolution.weights, Weights::Constant(_))
    }

    /// The zero points that are left in the activations' and the weights' words.
    fn zero_points(&self) -> [i64; 2] {
        let Convolution { input, weight_zero_point, .. } = self.convolution;
        self.bytes.map_or([0, 0], |[a, w]| [input.fill - a, weight_zero_point - w])
    }

    /// What the sum of a row's bytes, and that of a column's, adds to a result at run time.
    pub fn corrections(&self) -> [i64; 2] {
        let [activations, weights] = self.zero_points();
        [-weights, if self.is_constant() { 0 } else { -activations }]
    }

    /// For each column, all that is known of its sum before a run.
    pub fn bias(&self, job: Job) -> Arc<[i64]> {
        let [activations, weights] = self.zero_points();
        let bias = |column: usize| match self.convolution.bias[column] {
            bias if !self.has_bytes() => bias,
            _ if self.is_constant() => {
                Kind::I32.wrap(job.summary.bias(self.convolution, column, activations))
            }
            bias => Kind::I32.wrap(bias + activations * self.length as i64 * weights),
        };
        (0..self.size.columns).map(bias).collect()
    }

    /// The words of a packed column.
    fn packed_words(&self) -> usize {
        self.size.words.next_multiple_of(self.tiling.depth())
    }

    /// Constant weights lie as `[block of columns, word, column]`.
    pub fn recipe(&self, job: Job) -> Option<Recipe> {
        let (width, group) = (self.tiling.width(), if self.has_bytes() { 4 } else { 1 });
        self.is_constant().then(|| Recipe {
            panels: Recipe::panels_in_order(self.size.columns, width, width),
            slots: Run::padded(1, self.length, self.packed_words() * group),
            group,
            storage: if self.has_bytes() { DType::I8 } else { job.summary.storage(self.convolution.kind) },
            form: Form::Shifted(self.zero_points()[1] as i32),
        })
    }

    /// The [`RUN`] words of an output pixel's row that have the number `run`.
    pub fn activations(&self, f: &Frame, b: &mut Builder, pixel: &Index, run: &Index) -> Vec<Var> {
        let (Convolution { input, kernel, .. }, words) = (self.convolution, self.size.words);
        let (at, extents) = (pixel.coordinates(&f.kernel.shape[..3]), [kernel[0], kernel[1], input.shape[3]]);
        let word = |step: usize| {
            let (wanted, word) = (run.clone() * RUN + step, nearest_in_run(run, RUN, step, words));
            let value = match (self.bytes, self.zero_points()[0]) {
                (None, _) => {
                    let tap = word.coordinates(&extents);
                    centred_tap(f, b, self.convolution, &at, &tap, &tap[2])
                }
                (Some([shift, _]), zero_point) if input.shape[3] % 4 == 0 => {
                    let tap = (word * 4usize).coordinates(&extents);
                    let (place, within) = nearest_tap(f, b, self.convolution, &at, &tap, &tap[2]);
                    let loaded = b.load(place, Format::Word, 1, 1);
                    let signed = b.with(Op::Xor, loaded, Kind::I32.wrap(shift * ONES));
                    masked(b, within, signed, Kind::I32.wrap((zero_point & 255) * ONES))
                }
                (Some([shift, _]), _) => self.join_bytes(b, &word, shift, |b, position| {
                    let tap = position.coordinates(&extents);
                    let (place, within) = nearest_tap(f, b, self.convolution, &at, &tap, &tap[2]);
                    let loaded = get(b, place);
                    masked(b, within, loaded, input.fill)
                }),
            };
            let real = inside(b, &[(&wanted, words)]);
            masked(b, real, value, 0)
        };
        (0..RUN).map(word).collect()
    }

    /// One word of each of the [`RUN`] columns that have the number `run`.
    pub fn weights(
        &self,
        f: &Frame,
        b: &mut Builder,
        batch: &Index,
        wanted: &Index,
        run: &Index,
    ) -> Vec<Var> {
        let Size { batches, columns, words, .. } = self.size;
        let column = |step: usize| match &self.convolution.weights {
            Weights::Constant(_) => {
                let (width, place) = (self.tiling.width(), f.weights[0].clone());
                let (block, column) = (run.clone() * RUN + step).div_rem(width);
                let words = if self.has_bytes() { Place { storage: DType::I32, ..place } } else { place };
                get(b, words.plus((block * self.packed_words() + wanted.clone()) * width + column))
            }
            Weights::Activation(tensor) => {
                let (word, column) = (nearest(wanted, words), nearest_in_run(run, RUN, step, columns));
                let load = |b: &mut Builder, row: Index| {
                    let at = [batch.clone(), row, column.clone()];
                    get(b, f.input(*tensor, Index::linear(&at, &[batches, self.length, columns])))
                };
                let value = match self.bytes {
                    Some([_, shift]) => self.join_bytes(b, &word, shift, load),
                    None => {
                        let loaded = load(b, word);
                        less_zero_point(b, loaded, self.convolution.weight_zero_point)
                    }
                };
                let real = inside(b, &[(wanted, words)]);
                masked(b, real, value, 0)
            }
        };
        (0..RUN).map(column).collect()
    }

    /// A word of the four values that `load` finds, each less `shift`.
    fn join_bytes(
        &self,
        b: &mut Builder,
        word: &Index,
        shift: i64,
        load: impl Fn(&mut Builder, Index) -> Var,
    ) -> Var {
        let byte = |step: usize| {
            let position = word.clone() * 4usize + step;
            let loaded = load(b, nearest(&position, self.length));
            let (signed, real) = (less_zero_point(b, loaded, shift), inside(b, &[(&position, self.length)]));
            let byte = b.with(Op::And, signed, 255);
            let byte = masked(b, real, byte, 0);
            b.with(Op::Shl, byte, 8 * step as i64)
        };
        let bytes: Vec<Var> = (0..4).map(byte).collect();
        bytes[1..].iter().fold(bytes[0], |word, &byte| b.apply(Op::Or, &[word, byte]))
    }
}

fn less_zero_point(b: &mut Builder, value: Var, zero_point: i64) -> Var {
    if zero_point == 0 { value } else { b.with(Op::Sub, value, zero_point) }
}

/// The input element nearest to one tap of an output pixel, and a mask of whether it is that tap.
fn nearest_tap(
    f: &Frame,
    b: &mut Builder,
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
        return (f.pixel(input, &[at[0].clone(), row, column, channel.clone()]), None);
    }
    let within = inside(b, &[(&row, input.shape[1]), (&column, input.shape[2])]);
    let (row, column) = (nearest(&row, input.shape[1]), nearest(&column, input.shape[2]));
    (f.pixel(input, &[at[0].clone(), row, column, channel.clone()]), within)
}

/// The input at one tap of an output pixel, less its zero point.
pub fn centred_tap(
    f: &Frame,
    b: &mut Builder,
    it: &Convolution,
    at: &[Index],
    tap: &[Index],
    channel: &Index,
) -> Var {
    let (place, within) = nearest_tap(f, b, it, at, tap, channel);
    let loaded = get(b, place);
    let centred = less_zero_point(b, loaded, it.input.fill);
    masked(b, within, centred, 0)
}

/// `sum += activation · weight`, of one value or of four bytes each.
pub fn add_product(b: &mut Builder, bytes: bool, sum: Var, activation: Var, weight: Var) {
    let operands = [sum, activation, weight];
    let expr = if bytes { Expr::Dot(Dot::I8, operands) } else { Expr::MulAdd(operands) };
    b.push(Statement::Set(sum, expr));
}
