//! The operator table.
//!
//! Operands are TOSA 1.0's, in its order, and a row means what TOSA says unless its comment adds to that.
//! Throughout the table:
//! - Every integer type is accepted where one is, signedness comes from the type, and results wrap.
//! - Element-wise operands have equal ranks, and extents of 1 broadcast.
//! - Zero points, `pad_const` and `mul`'s `shift` have the shape `[1]`. A zero point has its tensor's type and
//!   any value; for floats it is 0.
//! - Shape operands are constants of type `shape[n]`. Tensors may be empty.
//! - A window's last step need not end at the padding's edge: the output extent rounds down.
//! - Paddings are `[top, bottom, left, right]`, after `[front, back]` in three dimensions.

use std::sync::Arc;

use crate::attribute::{Field, take};
use crate::infer::{Operand, control, elementwise, layout, ranking, reduce, transformer, window};
use crate::{Attribute, DType, Graph, Result, Scalar, Tensor, TensorType, bail};

/// What an operator that compares does with a NaN.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum NanMode {
    /// A NaN wins against any number.
    #[default]
    Propagate,
    /// Any number wins against a NaN.
    Ignore,
}

/// How [`Op::Rescale`] rounds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rounding {
    /// Adds half, then shifts.
    Single,
    /// Where the shift is above 31, also adds 2^30 to a value that is not negative, or takes it from one that is.
    Double,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ResizeMode {
    Nearest,
    Bilinear,
}

/// How [`Op::ScatterReduce`] joins what a place holds, `old`, with what comes to it, `new`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Combine {
    Sum,
    Product,
    /// `new > old ? new : old`.
    Max,
    /// `new < old ? new : old`.
    Min,
}

/// Each row gives the variant, its name in text, its operands (`..` ends a list of any length), its attributes
/// and the rule that checks it and gives its result types.
macro_rules! define_ops {
    ($(
        $(#[$doc:meta])*
        $variant:ident $name:literal ($($operand:ident),* $(; ..$rest:ident)?)
        $({ $($field:ident: $type:ty),* })? => $rule:path;
    )*) => {
        /// An operator with its attributes.
        #[derive(Clone, Debug, PartialEq, Eq, Hash)]
        pub enum Op {
            $($(#[$doc])* $variant $({ $($field: $type),* })?,)*
        }

        impl Op {
            /// The name of every operator.
            pub const NAMES: &[&str] = &[$($name),*];

            /// The specification's name in lower case.
            pub fn name(&self) -> &'static str {
                match self {
                    $(Self::$variant { .. } => $name,)*
                }
            }

            /// The names of the operands that are always present.
            pub fn operand_names(&self) -> &'static [&'static str] {
                match self {
                    $(Self::$variant { .. } => &[$(stringify!($operand)),*],)*
                }
            }

            /// The name of the list of further operands, if the operator takes one.
            pub fn operand_list(&self) -> Option<&'static str> {
                match self {
                    $(Self::$variant { .. } => None$(.or(Some(stringify!($rest))))?,)*
                }
            }

            /// Each field's name and value.
            pub fn attributes(&self) -> Vec<(&'static str, Attribute)> {
                match self {
                    $(Self::$variant { $($($field),*)? } => vec![$($((stringify!($field), $field.to_attribute())),*)?],)*
                }
            }

            /// The reverse of [`Self::name`] and [`Self::attributes`]. An attribute that is left over is an error.
            pub fn from_attributes(name: &str, mut attributes: Vec<(String, Attribute)>) -> Result<Self> {
                let op = match name {
                    $($name => Self::$variant { $($($field: take(&mut attributes, stringify!($field))?),*)? },)*
                    _ => bail!("there is no operator {name:?}"),
                };
                if let Some((key, _)) = attributes.first() {
                    bail!("{name} has no attribute {key:?}, or has it twice");
                }
                Ok(op)
            }

            pub(crate) fn apply_rule(&self, operands: &[Operand]) -> Result<Vec<TensorType>> {
                match self {
                    $(Self::$variant { .. } => $rule(self, operands),)*
                }
            }
        }
    };
}

define_ops! {
    /// The `i32` index of the first largest element along `axis`, which is dropped.
    ArgMax "argmax" (input) { axis: usize, nan_mode: NanMode } => reduce::argmax;
    /// The mean of each NHWC window, not counting padding. Integers divide by TOSA's `reciprocal_scale`.
    AvgPool2d "avg_pool2d" (input, input_zp, output_zp)
        { kernel: [usize; 2], stride: [usize; 2], pad: [usize; 4], acc_type: DType } => window::pool;
    /// NHWC input, `[OC, KH, KW, IC]` weights, `[OC]` or `[1]` bias. Integer inputs (`i8`, `u8`, `i16`) and weights
    /// (those and `i4`) give `acc_type` (`i32`, `i48`, `i64`); floats keep their type. The bias has the result's.
    Conv2d "conv2d" (input, weight, bias, input_zp, weight_zp)
        { pad: [usize; 4], stride: [usize; 2], dilation: [usize; 2], acc_type: DType, local_bound: bool }
        => window::conv;
    /// As `Conv2d`, with NDHWC input and `[OC, KD, KH, KW, IC]` weights.
    Conv3d "conv3d" (input, weight, bias, input_zp, weight_zp)
        { pad: [usize; 6], stride: [usize; 3], dilation: [usize; 3], acc_type: DType, local_bound: bool }
        => window::conv;
    /// As `Conv2d`, with `[KH, KW, C, M]` weights; output channel `c * M + m` reads input channel `c`.
    DepthwiseConv2d "depthwise_conv2d" (input, weight, bias, input_zp, weight_zp)
        { pad: [usize; 4], stride: [usize; 2], dilation: [usize; 2], acc_type: DType, local_bound: bool }
        => window::conv;
    /// The unnormalised Fourier transform of `f32[N, H, W]`, where `H` and `W` are powers of two. Two results.
    Fft2d "fft2d" (input_real, input_imag) { inverse: bool, local_bound: bool } => window::fft;
    /// `[N, H, C]` times `[N, C, W]`. Operand types are as for `Conv2d`; the result is always of `acc_type`.
    MatMul "matmul" (a, b, a_zp, b_zp) { acc_type: DType } => window::matmul;
    /// The largest element of each NHWC window, not counting padding.
    MaxPool2d "max_pool2d" (input)
        { kernel: [usize; 2], stride: [usize; 2], pad: [usize; 4], nan_mode: NanMode } => window::pool;
    /// As `Fft2d` of a real input, keeping the first `W / 2 + 1` columns. Two results.
    Rfft2d "rfft2d" (input_real) { local_bound: bool } => window::fft;
    /// Input pixel `i` adds to outputs `i * stride + out_pad_before + k`. Weights and types are as for `Conv2d`.
    TransposeConv2d "transpose_conv2d" (input, weight, bias, input_zp, weight_zp)
        { out_pad: [i64; 4], stride: [usize; 2], acc_type: DType, local_bound: bool } => window::transpose_conv;

    /// Limits every element to `min..=max`, which are `Int` or `Float` as the input is. An ignored NaN gives `min`.
    Clamp "clamp" (input) { min: Scalar, max: Scalar, nan_mode: NanMode } => elementwise::clamp;
    Erf "erf" (input) => elementwise::floats;
    Sigmoid "sigmoid" (input) => elementwise::floats;
    Tanh "tanh" (input) => elementwise::floats;

    Add "add" (input1, input2) => elementwise::numbers;
    /// The amount is read as unsigned; the width or more leaves the sign (of an unsigned type, 0). `round` adds the
    /// last bit that was shifted out, which past the width is the sign.
    ArithmeticRightShift "arithmetic_right_shift" (input1, input2) { round: bool } => elementwise::integers;
    BitwiseAnd "bitwise_and" (input1, input2) => elementwise::integers;
    BitwiseOr "bitwise_or" (input1, input2) => elementwise::integers;
    BitwiseXor "bitwise_xor" (input1, input2) => elementwise::integers;
    /// Truncates towards zero. Division by zero gives 0, and `MIN / -1` wraps.
    IntDiv "intdiv" (input1, input2) => elementwise::integers;
    LogicalAnd "logical_and" (input1, input2) => elementwise::bools;
    /// The amount is read as unsigned; the width or more gives 0.
    LogicalLeftShift "logical_left_shift" (input1, input2) => elementwise::integers;
    /// The amount is read as unsigned; the width or more gives 0.
    LogicalRightShift "logical_right_shift" (input1, input2) => elementwise::integers;
    LogicalOr "logical_or" (input1, input2) => elementwise::bools;
    LogicalXor "logical_xor" (input1, input2) => elementwise::bools;
    /// `input1 >= input2 ? input1 : input2`, NaNs aside.
    Maximum "maximum" (input1, input2) { nan_mode: NanMode } => elementwise::numbers;
    /// `input1 < input2 ? input1 : input2`, NaNs aside.
    Minimum "minimum" (input1, input2) { nan_mode: NanMode } => elementwise::numbers;
    /// Integers of 8 and 16 bits give `i32`; other types keep theirs. For `i32` alone, the `i8[1]` shift may be
    /// 1 to 63: the 64-bit product is then shifted right, rounding half up.
    Mul "mul" (input1, input2, shift) => elementwise::mul;
    Pow "pow" (input1, input2) => elementwise::floats;
    Sub "sub" (input1, input2) => elementwise::numbers;
    /// An `i8` input reads entry `value + 128` of 256, and a `u8` entry `value`; the result has the table's type.
    /// An `i16` input interpolates in `i16[513]` and gives `i32` with 7 fraction bits.
    Table "table" (input1, table) => elementwise::table;

    Abs "abs" (input1) => elementwise::numbers;
    BitwiseNot "bitwise_not" (input1) => elementwise::integers;
    Ceil "ceil" (input1) => elementwise::floats;
    /// Counts leading zeros within the type's width.
    Clz "clz" (input1) => elementwise::integers;
    Cos "cos" (input1) => elementwise::floats;
    Exp "exp" (input1) => elementwise::floats;
    Floor "floor" (input1) => elementwise::floats;
    Log "log" (input1) => elementwise::floats;
    LogicalNot "logical_not" (input1) => elementwise::bools;
    /// `output_zp - (input1 - input1_zp)`. Integers of up to 16 bits saturate; wider ones wrap.
    Negate "negate" (input1, input1_zp, output_zp) => elementwise::negate;
    Reciprocal "reciprocal" (input1) => elementwise::floats;
    Rsqrt "rsqrt" (input1) => elementwise::floats;
    Sin "sin" (input1) => elementwise::floats;

    /// `input1 ? input2 : input3`.
    Select "select" (input1, input2, input3) => elementwise::select;
    /// Also compares `bool`.
    Equal "equal" (input1, input2) => elementwise::compare;
    Greater "greater" (input1, input2) => elementwise::compare;
    GreaterEqual "greater_equal" (input1, input2) => elementwise::compare;

    /// Like every reduction, keeps `axis` with extent 1 and the input's type, and gives its identity for no elements.
    ReduceAll "reduce_all" (input) { axis: usize } => reduce::reduce;
    ReduceAny "reduce_any" (input) { axis: usize } => reduce::reduce;
    ReduceMax "reduce_max" (input) { axis: usize, nan_mode: NanMode } => reduce::reduce;
    ReduceMin "reduce_min" (input) { axis: usize, nan_mode: NanMode } => reduce::reduce;
    ReduceProduct "reduce_product" (input) { axis: usize } => reduce::reduce;
    ReduceSum "reduce_sum" (input) { axis: usize } => reduce::reduce;

    Concat "concat" (; ..input1) { axis: usize } => layout::concat;
    /// `padding` lists before and after for each axis in turn.
    Pad "pad" (input1, padding, pad_const) => layout::pad;
    Reshape "reshape" (input1, shape) => layout::reshape;
    Reverse "reverse" (input1) { axis: usize } => layout::reverse;
    Slice "slice" (input1, start, size) => layout::slice;
    Tile "tile" (input1, multiples) => layout::tile;
    /// Output axis `i` is input axis `perms[i]`.
    Transpose "transpose" (input1) { perms: Vec<usize> } => layout::transpose;
    /// Picks rows of `[N, K, C]` by `[N, W]` indices of any integer type, which are clamped to `0..K`.
    Gather "gather" (values, indices) => layout::gather;
    /// Replaces rows of `[N, K, C]` by those of `[N, W, C]`. Indices are clamped; the last write to a row stays.
    Scatter "scatter" (values_in, indices, input) => layout::scatter;
    /// NHWC. `scale` is `[y_n, y_d, x_n, x_d]`, and source pixels are clamped to the image. Bilinear results of
    /// integers are `y_n * x_n` times too large: `i32` from `i8` and `u8`, `i48` from `i16`.
    Resize "resize" (input, scale, offset, border) { mode: ResizeMode } => window::resize;

    /// Between any two types. Floats become integers by rounding to nearest even and saturating, with 0 for a NaN.
    /// Integers wrap. A `bool` result says whether the input is not zero.
    Cast "cast" (input) { to: DType } => elementwise::cast;
    /// `((input - input_zp) * multiplier + half >> shift) + output_zp` in wrapping 64-bit arithmetic, saturated to
    /// `to`. Any integer types. `multiplier` (`i32` if `scale32`, else `i16`) and `shift` (`i8`, 0 to 62) have one
    /// element, or one for each of the last axis if `per_channel`. The `*_unsigned` flags view a signed tensor and
    /// its zero point as unsigned.
    Rescale "rescale" (input, multiplier, shift, input_zp, output_zp) {
        to: DType, scale32: bool, rounding: Rounding, per_channel: bool, input_unsigned: bool, output_unsigned: bool
    } => elementwise::rescale;

    Const "const" () { value: Tensor } => control::constant;
    ConstShape "const_shape" () { value: Tensor } => control::constant;
    Identity "identity" (input1) => layout::identity;
    /// Runs one region on the inputs. The condition has one element. Regions see nothing but their inputs and variables.
    CondIf "cond_if" (condition; ..input_list) { then_graph: Arc<Graph>, else_graph: Arc<Graph> } => control::cond_if;
    /// Replaces the values by `body_graph` of them for as long as `cond_graph` of them is true.
    WhileLoop "while_loop" (; ..input_list) { cond_graph: Arc<Graph>, body_graph: Arc<Graph> } => control::while_loop;
    /// The present value of `Module::variables[variable]`, which has the type `ty`. Later writes do not change it.
    VariableRead "variable_read" () { variable: usize, ty: TensorType } => control::variable_read;
    /// No result.
    VariableWrite "variable_write" (input1) { variable: usize } => control::variable_write;

    /// Not TOSA. Stops the run with `message` unless every element is true. No result.
    Assert "assert" (condition) { message: String } => control::assert;
    /// Not TOSA. For each of the `f32[B, H, T, D]` queries, the values weighted by the softmax of its scores, as
    /// `[B, T, H, E]`. Keys are `[B, G, N, D]` and values `[B, G, N, E]`; `H / G` neighbouring heads share each.
    ///
    /// They come after the first `past[b]` of the `C` past ones, and query `t` has the position `past[b] + t`. It
    /// sees no later key if `causal`, and none that is `window` or more before it, unless that is 0.
    ///
    /// A score is the dot product times `scale`, then `cap * tanh(score / cap)` if `cap` is above 0, plus the bias,
    /// and then within the finite `f32`s if `limited`. The bias broadcasts to `[B, H, C + N, T]`, by the keys'
    /// positions. A query whose weights are not numbers gives NaNs, or zeros if `zero_nans`.
    Attention "attention" (queries, keys, values, past_keys, past_values, past; ..bias)
        { scale: Scalar, cap: Scalar, causal: bool, window: usize, limited: bool, zero_nans: bool }
        => transformer::attention;
    /// Not TOSA. The same bits as another type of 8, 16 or 32 bits.
    Bitcast "bitcast" (input) { to: DType } => elementwise::bitcast;
    /// Not TOSA. IEEE division.
    Div "div" (input1, input2) => elementwise::floats;
    /// Not TOSA. `input1 * input2 + input3`, rounded once.
    Fma "fma" (input1, input2, input3) => elementwise::floats;
    /// Not TOSA. As `TopK` of `f32`, but equal elements and NaNs fall where `std::partial_sort` of GCC's library
    /// leaves them: it keeps the best `count` in a heap, and then takes that apart.
    HeapSelect "heap_select" (input) { count: usize } => ranking::select;
    /// Not TOSA. `table[index]` for each index, clamped to the table, which has rank 1 and any type and length.
    Lookup "lookup" (table, index) => elementwise::lookup;
    /// Not TOSA. `f32[M, K]` times the transpose of `f32[N, K]`, after each `block` of the input has been rounded to
    /// whole steps of 1/127 of its largest magnitude.
    RoundedDense "rounded_dense" (input, weight) { block: usize } => transformer::rounded_dense;
    /// Not TOSA. The nearest whole number, with ties to even.
    RoundEven "round_even" (input1) => elementwise::floats;
    /// Not TOSA. The sums so far along the middle axis of `[N, K, C]`, which is `i32`, `i64` or `f32`. They start
    /// from 0 and take one element at a time, from the far end if `reverse`. An `exclusive` sum stops short of its own.
    RunningSum "running_sum" (input) { exclusive: bool, reverse: bool } => reduce::running_sum;
    /// Not TOSA. As `Scatter` of numbers, but each row in turn is combined with the one in its place. A row whose
    /// index is out of range is dropped.
    ScatterReduce "scatter_reduce" (values_in, indices, input) { combine: Combine } => layout::scatter_reduce;
    /// Not TOSA. IEEE square root.
    Sqrt "sqrt" (input1) => elementwise::floats;
    /// Not TOSA. Non-maximum suppression of `f32[N, K, 4]` boxes, each two opposite corners, by each row of
    /// `f32[N, C, K]` scores. The other operands are `f32[1]`.
    ///
    /// Boxes that score above `floor` are taken best first. One is dropped if its intersection over union with a kept
    /// one is above `max_overlap`, or equal to it if `inclusive`. With a `sigma` above 0, each such overlap also
    /// multiplies its score by about `exp(-overlap² / (2 sigma))`, and it waits for its new turn. Of equal scores the
    /// first box goes first; with `heap_ties`, the one that `std::priority_queue` of GCC's library gives, if each
    /// kept box is put back once.
    ///
    /// The result is `i32[N, C, 2, limit]`: the numbers of the kept boxes and then -1s, above the bits of their scores
    /// and then 0s.
    Suppress "suppress" (boxes, scores, max_overlap, floor; ..sigma)
        { limit: usize, inclusive: bool, heap_ties: bool } => ranking::suppress;
    /// Not TOSA. The `i32` positions of the `count` largest elements in each row of an `i32` or `i64` matrix, largest
    /// first. Of equal elements the first comes first.
    TopK "top_k" (input) { count: usize } => ranking::select;
}

impl Op {
    /// [`Op::RoundedDense`] finds its steps as if no block's largest magnitude were below this.
    pub const LEAST_ROUNDED: f32 = 1e-35;

    pub fn int_clamp(min: i64, max: i64) -> Self {
        Self::Clamp { min: min.into(), max: max.into(), nan_mode: NanMode::Propagate }
    }

    pub fn float_clamp(min: f64, max: f64) -> Self {
        Self::Clamp { min: min.into(), max: max.into(), nan_mode: NanMode::Propagate }
    }

    /// The graphs inside the operator, in the order of its attributes.
    pub fn regions(&self) -> Vec<&Graph> {
        match self {
            Self::CondIf { then_graph, else_graph } => vec![then_graph, else_graph],
            Self::WhileLoop { cond_graph, body_graph } => vec![cond_graph, body_graph],
            _ => Vec::new(),
        }
    }

    /// The same operator with each region replaced by `rewrite` of it.
    pub fn map_regions<E>(&self, mut rewrite: impl FnMut(&Graph) -> Result<Graph, E>) -> Result<Self, E> {
        let mut region = |graph| rewrite(graph).map(Arc::new);
        Ok(match self {
            Self::CondIf { then_graph, else_graph } => {
                Self::CondIf { then_graph: region(then_graph)?, else_graph: region(else_graph)? }
            }
            Self::WhileLoop { cond_graph, body_graph } => {
                Self::WhileLoop { cond_graph: region(cond_graph)?, body_graph: region(body_graph)? }
            }
            other => other.clone(),
        })
    }

    /// Whether running the operator matters even if no result is used: it, or a region of it, writes or asserts.
    pub fn has_effects(&self) -> bool {
        self.contains(&|op| matches!(op, Self::VariableWrite { .. } | Self::Assert { .. }))
    }

    /// Whether the operator has no effects and reads no variable, so that it may be folded, merged or moved.
    pub fn is_pure(&self) -> bool {
        !self.has_effects() && !self.contains(&|op| matches!(op, Self::VariableRead { .. }))
    }

    fn contains(&self, wanted: &dyn Fn(&Op) -> bool) -> bool {
        wanted(self)
            || self.regions().iter().flat_map(|region| region.nodes()).any(|node| node.op.contains(wanted))
    }
}
