//! The operator table: one row for each operator, with the types that it takes and how it is legalized.

use std::fmt::Write;

use tosac_ir::{Combine, DType, Op};
use tosac_legalize::Value;

use super::ElementType::{
    self, BF16, Bool, Complex64, F16, F32, I2, I4, I8, I16, I32, I64, U4, U8, U16, U32, U64,
};
use super::context::Context;
use super::ops::curve::Sigmoid;
use super::ops::extreme::Extreme;
use super::ops::*;
use super::{Operator, Result, names, unsupported};

#[derive(Clone, Copy)]
enum Lower {
    One(for<'g> fn(Context<'g>) -> Result<Value<'g>>),
    Many(for<'g> fn(Context<'g>) -> Result<Vec<Value<'g>>>),
}

struct Row {
    name: &'static str,
    /// The input whose element type stands for the operator's.
    operand: usize,
    /// Empty for an operator that has no one type.
    types: &'static [ElementType],
    /// Further types, which are computed in a wider one: `f16` in `f32`, and `bool` in `i32`.
    widened: &'static [ElementType],
    lower: Lower,
}

const fn one(
    name: &'static str,
    types: &'static [ElementType],
    lower: for<'g> fn(Context<'g>) -> Result<Value<'g>>,
) -> Row {
    Row { name, operand: 0, types, widened: &[], lower: Lower::One(lower) }
}

/// A row for an operator with any number of results.
const fn many(
    name: &'static str,
    types: &'static [ElementType],
    lower: for<'g> fn(Context<'g>) -> Result<Vec<Value<'g>>>,
) -> Row {
    Row { name, operand: 0, types, widened: &[], lower: Lower::Many(lower) }
}

impl Row {
    const fn typed_by(self, operand: usize) -> Self {
        Self { operand, ..self }
    }

    const fn widening(self, widened: &'static [ElementType]) -> Self {
        Self { widened, ..self }
    }

    fn lower<'g>(&self, cx: Context<'g>) -> Result<Vec<Value<'g>>> {
        match self.lower {
            Lower::One(lower) => Ok(vec![lower(cx)?]),
            Lower::Many(lower) => lower(cx),
        }
    }

    /// Lowers the operator while its inputs of type `narrow` stand for widened copies, and narrows the results.
    fn lower_widened<'g>(&self, cx: Context<'g>, narrow: DType) -> Result<Vec<Value<'g>>> {
        let wide = if narrow.is_float() { DType::F32 } else { DType::I32 };
        let mut originals = Vec::new();
        for &tensor in cx.operator.inputs.iter().flatten() {
            let value = cx.frame.read(tensor)?;
            if value.dtype() == narrow {
                cx.frame.bind(tensor, value.cast(wide)?);
                originals.push((tensor, value));
            }
        }
        let results = self.lower(cx);
        originals.into_iter().for_each(|(tensor, value)| cx.frame.bind(tensor, value));
        results?
            .into_iter()
            .map(|value| if value.dtype() == wide { value.cast(narrow) } else { Ok(value) })
            .collect()
    }
}

const FLOAT: &[ElementType] = &[F32];
const HALF: &[ElementType] = &[F16];
const BOOL: &[ElementType] = &[Bool];
const BYTES: &[ElementType] = &[F32, I8, U8];
const SIGNED: &[ElementType] = &[F32, I8, I16];
const REAL: &[ElementType] = &[F32, I8, U8, I16];
const PLAIN: &[ElementType] = &[F32, I32, I64];
const NUMBERS: &[ElementType] = &[F32, I8, U8, I16, I32, I64];
const WITH_BOOL: &[ElementType] = &[F32, I8, U8, I16, I32, I64, Bool];
const BITS: &[ElementType] = &[I8, U8, I16, I32, U16, U32];
/// What can be moved without being understood.
const ANY: &[ElementType] = &[F32, I8, U8, I16, I32, I64, Bool, F16, BF16, U16, U32, I4, Complex64];

const ROWS: &[Row] = &[
    // Layers.
    one("BATCH_MATMUL", SIGNED, dense::batch_matmul),
    one("CONV_2D", REAL, convolution::conv_2d),
    one("CONV_3D", FLOAT, convolution::conv_3d),
    one("CONV_3D_TRANSPOSE", FLOAT, convolution::conv_3d_transpose).typed_by(2),
    one("DEPTHWISE_CONV_2D", REAL, convolution::depthwise_conv_2d),
    one("FULLY_CONNECTED", REAL, dense::fully_connected),
    one("TRANSPOSE_CONV", REAL, convolution::transpose_conv).typed_by(2),
    // Windows over images.
    one("AVERAGE_POOL_2D", REAL, pool::average),
    one("L2_POOL_2D", FLOAT, pool::l2),
    one("MAX_POOL_2D", REAL, pool::max),
    one("RESIZE_BILINEAR", REAL, resize::bilinear),
    one("RESIZE_NEAREST_NEIGHBOR", ANY, resize::nearest),
    // Activations.
    one("ELU", &[F32, I8], curve::elu),
    one("GELU", REAL, curve::gelu).widening(HALF),
    one("HARD_SWISH", BYTES, activation::hard_swish),
    one("LEAKY_RELU", REAL, activation::leaky_relu),
    one("LOGISTIC", REAL, |cx| curve::sigmoid(cx, Sigmoid::Logistic)).widening(HALF),
    one("PRELU", REAL, activation::prelu),
    one("RELU", REAL, |cx| activation::relu(cx, 0.0, f32::INFINITY)),
    one("RELU6", REAL, |cx| activation::relu(cx, 0.0, 6.0)),
    one("RELU_0_TO_1", BYTES, |cx| activation::relu(cx, 0.0, 1.0)),
    one("RELU_N1_TO_1", BYTES, |cx| activation::relu(cx, -1.0, 1.0)),
    one("TANH", REAL, |cx| curve::sigmoid(cx, Sigmoid::Tanh)).widening(HALF),
    // Normalisations.
    one("L2_NORMALIZATION", BYTES, normalize::l2_normalization),
    one("LOCAL_RESPONSE_NORMALIZATION", FLOAT, normalize::local_response),
    one("LOG_SOFTMAX", BYTES, normalize::log_softmax),
    one("SOFTMAX", REAL, normalize::softmax).widening(HALF),
    // Functions of one tensor.
    one("ABS", &[F32, I8, I16, I32], unary::abs),
    one("CEIL", FLOAT, |cx| cx.input(0)?.unary(Op::Ceil)),
    one("COS", FLOAT, |cx| cx.input(0)?.unary(Op::Cos)).widening(HALF),
    one("EXP", SIGNED, curve::exp),
    one("FLOOR", FLOAT, |cx| cx.input(0)?.unary(Op::Floor)).widening(HALF),
    one("LOG", SIGNED, curve::log),
    one("LOGICAL_NOT", BOOL, |cx| cx.input(0)?.unary(Op::LogicalNot)),
    one("NEG", &[F32, I8, I16, I32, I64], unary::negate).widening(HALF),
    one("ROUND", FLOAT, |cx| cx.input(0)?.unary(Op::RoundEven)).widening(HALF),
    one("RSQRT", SIGNED, curve::rsqrt),
    one("SIGN", &[F32, I32], unary::sign),
    one("SIN", FLOAT, |cx| cx.input(0)?.unary(Op::Sin)).widening(HALF),
    one("SQRT", SIGNED, curve::sqrt),
    one("SQUARE", FLOAT, unary::square),
    // Arithmetic.
    one("ADD", NUMBERS, |cx| arithmetic::add(cx, Op::Add)).widening(HALF),
    one("ADD_N", &[F32, I32], arithmetic::add_n),
    one("ATAN2", FLOAT, arithmetic::atan2).widening(HALF),
    one("BITWISE_XOR", BITS, |cx| arithmetic::plain(cx, Op::BitwiseXor)),
    one("DIV", &[F32, I8, U8, I16, I32], arithmetic::divide).widening(HALF),
    one("FLOOR_DIV", &[F32, I8, I16, I32], arithmetic::floor_divide),
    one("FLOOR_MOD", &[F32, I8, I16, I32, I64], arithmetic::floor_modulo),
    one("LOGICAL_AND", BOOL, |cx| arithmetic::plain(cx, Op::LogicalAnd)),
    one("LOGICAL_OR", BOOL, |cx| arithmetic::plain(cx, Op::LogicalOr)),
    one("MAXIMUM", NUMBERS, |cx| extreme::extreme(cx, Extreme::Greatest)).widening(HALF),
    one("MINIMUM", NUMBERS, |cx| extreme::extreme(cx, Extreme::Least)).widening(HALF),
    one("MUL", &[F32, I8, U8, I16, I32, I64, U32], arithmetic::multiply).widening(HALF),
    one("POW", &[F32, I32], arithmetic::power),
    one("RIGHT_SHIFT", BITS, arithmetic::right_shift),
    one("SQUARED_DIFFERENCE", &[F32, I8, I16, I32], arithmetic::squared_difference),
    one("STABLEHLO_ADD", NUMBERS, |cx| arithmetic::plain(cx, Op::Add)).widening(&[Bool, F16]),
    one("STABLEHLO_AND", &[I8, U8, I16, I32, I64, Bool], arithmetic::and),
    one("STABLEHLO_MAXIMUM", NUMBERS, |cx| extreme::stablehlo_extreme(cx, Extreme::Greatest))
        .widening(&[Bool, F16]),
    one("STABLEHLO_MINIMUM", NUMBERS, |cx| extreme::stablehlo_extreme(cx, Extreme::Least))
        .widening(&[Bool, F16]),
    one("STABLEHLO_MULTIPLY", NUMBERS, arithmetic::wrapping_product).widening(&[Bool, F16]),
    one("STABLEHLO_SHIFT_LEFT", &[I8, I16, I32], |cx| arithmetic::plain(cx, Op::LogicalLeftShift)),
    one("SUB", NUMBERS, |cx| arithmetic::add(cx, Op::Sub)).widening(HALF),
    // Comparisons and choices.
    one("BUCKETIZE", PLAIN, comparison::bucketize),
    one("EQUAL", WITH_BOOL, comparison::equal).widening(HALF),
    one("GREATER", NUMBERS, |cx| comparison::greater(cx, Op::Greater)).widening(HALF),
    one("GREATER_EQUAL", NUMBERS, |cx| comparison::greater(cx, Op::GreaterEqual)).widening(HALF),
    one("LESS", NUMBERS, |cx| comparison::less(cx, Op::Greater)).widening(HALF),
    one("LESS_EQUAL", NUMBERS, |cx| comparison::less(cx, Op::GreaterEqual)).widening(HALF),
    one("NOT_EQUAL", WITH_BOOL, |cx| comparison::equal(cx)?.unary(Op::LogicalNot)).widening(HALF),
    one("SELECT", ANY, comparison::select).typed_by(1),
    one("SELECT_V2", ANY, comparison::select_v2).typed_by(1),
    // Conversions.
    one("BITCAST", &[F32, I8, U8, I16, I32, I64, F16, U16, U32], convert::bitcast),
    one(
        "CAST",
        &[F32, I8, U8, I16, I32, I64, Bool, F16, BF16, U16, U32, I4, U4, I2, Complex64],
        convert::cast,
    ),
    one("DENSIFY", &[F32, I8, F16], |cx| cx.input(0)),
    one("DEQUANTIZE", &[I8, U8, I16, F16, BF16, I4, U4, I2], convert::dequantize),
    one("FAKE_QUANT", FLOAT, convert::fake_quant),
    one("QUANTIZE", &[F32, I8, U8, I16, I32], convert::quantize).widening(HALF),
    // Reductions.
    one("ARG_MAX", WITH_BOOL, |cx| reduce::arg_extreme(cx, Extreme::Greatest)),
    one("ARG_MIN", WITH_BOOL, |cx| reduce::arg_extreme(cx, Extreme::Least)),
    one("CUMSUM", PLAIN, reduce::cumsum),
    one("MEAN", NUMBERS, reduce::mean),
    one("REDUCE_ALL", BOOL, |cx| reduce::plain(cx, |axis| Op::ReduceAll { axis })),
    one("REDUCE_ANY", BOOL, |cx| reduce::plain(cx, |axis| Op::ReduceAny { axis })),
    one("REDUCE_MAX", NUMBERS, |cx| reduce::extreme(cx, Extreme::Greatest)).widening(BOOL),
    one("REDUCE_MIN", NUMBERS, |cx| reduce::extreme(cx, Extreme::Least)).widening(BOOL),
    one("REDUCE_PROD", &[F32, I8, I16, I32, I64], reduce::product).widening(BOOL),
    one("STABLEHLO_REDUCE_WINDOW", NUMBERS, stablehlo::reduce_window).widening(&[Bool, F16]),
    one("SUM", NUMBERS, reduce::sum).widening(BOOL),
    // Shapes and orders.
    one("BROADCAST_ARGS", &[I32, I64], shape::broadcast_args),
    one("BROADCAST_TO", ANY, shape::broadcast_to),
    one("CONCATENATION", ANY, shape::concatenation),
    one("DEPTH_TO_SPACE", ANY, shape::depth_to_space),
    one("EXPAND_DIMS", ANY, shape::expand_dims),
    one("FILL", ANY, shape::fill).typed_by(1),
    one("PACK", ANY, shape::pack),
    one("RANGE", PLAIN, shape::range),
    one("RANK", ANY, shape::rank),
    one("RESHAPE", ANY, shape::reshape),
    one("REVERSE_V2", ANY, shape::reverse),
    one("SHAPE", ANY, shape::shape),
    one("SPACE_TO_DEPTH", ANY, shape::space_to_depth),
    one("SQUEEZE", ANY, shape::squeeze),
    one("TILE", ANY, shape::tile),
    one("TRANSPOSE", ANY, shape::transpose),
    one("WHERE", WITH_BOOL, shape::nonzero),
    one("ZEROS_LIKE", ANY, shape::zeros_like),
    // Slices and paddings.
    one("BATCH_TO_SPACE_ND", ANY, padding::batch_to_space),
    one("DILATE", ANY, padding::dilate),
    one("MIRROR_PAD", ANY, padding::mirror_pad),
    one("PAD", ANY, padding::pad),
    one("PADV2", ANY, padding::pad),
    one("SLICE", ANY, slice::slice),
    one("SPACE_TO_BATCH_ND", ANY, padding::space_to_batch),
    many("SPLIT", ANY, slice::split).typed_by(1),
    many("SPLIT_V", ANY, slice::split_v),
    one("STABLEHLO_PAD", ANY, padding::stablehlo_pad),
    one("STRIDED_SLICE", ANY, slice::strided_slice),
    many("UNPACK", ANY, slice::unpack),
    // Indices.
    one("DYNAMIC_UPDATE_SLICE", ANY, scatter::dynamic_update_slice),
    one("EMBEDDING_LOOKUP", &[F32, I8, U8, I16, I32, I64, Bool, F16, I4, I2], gather::embedding_lookup)
        .typed_by(1),
    one("GATHER", ANY, gather::gather),
    one("GATHER_ND", ANY, gather::gather_nd),
    many("HASHTABLE_LOOKUP", ANY, gather::hashtable_lookup).typed_by(2),
    one("MATRIX_DIAG", ANY, gather::matrix_diag),
    one("MATRIX_SET_DIAG", ANY, gather::matrix_set_diag),
    one("ONE_HOT", ANY, gather::one_hot).typed_by(2),
    one("REVERSE_SEQUENCE", ANY, gather::reverse_sequence),
    one("SCATTER_ND", WITH_BOOL, scatter::scatter_nd).typed_by(1),
    one("SEGMENT_SUM", &[F32, I32], scatter::segment_sum),
    one("SPARSE_TO_DENSE", ANY, scatter::sparse_to_dense).typed_by(2),
    one("STABLEHLO_GATHER", ANY, stablehlo::gather),
    one("STABLEHLO_SCATTER", NUMBERS, stablehlo::scatter).widening(&[Bool, F16]),
    one("UNSORTED_SEGMENT_MAX", &[F32, I32], |cx| scatter::unsorted_segments(cx, Combine::Max)),
    one("UNSORTED_SEGMENT_MIN", &[F32, I32], |cx| scatter::unsorted_segments(cx, Combine::Min)),
    one("UNSORTED_SEGMENT_PROD", &[F32, I32], |cx| scatter::unsorted_segments(cx, Combine::Product)),
    one("UNSORTED_SEGMENT_SUM", &[F32, I32], |cx| scatter::unsorted_segments(cx, Combine::Sum)),
    // Rankings.
    many("NON_MAX_SUPPRESSION_V4", FLOAT, |cx| suppression::non_max_suppression(cx, false)),
    many("NON_MAX_SUPPRESSION_V5", FLOAT, |cx| suppression::non_max_suppression(cx, true)),
    many("TOPK_V2", NUMBERS, top_k::top_k),
    // Recurrent layers.
    many("BIDIRECTIONAL_SEQUENCE_LSTM", FLOAT, recurrent::bidirectional_lstm),
    many("BIDIRECTIONAL_SEQUENCE_RNN", FLOAT, recurrent::bidirectional_rnn),
    many("LSTM", BYTES, recurrent::lstm),
    one("RNN", FLOAT, recurrent::rnn),
    one("SVDF", &[F32, I8], recurrent::svdf),
    one("UNIDIRECTIONAL_SEQUENCE_LSTM", SIGNED, recurrent::sequence_lstm),
    one("UNIDIRECTIONAL_SEQUENCE_RNN", FLOAT, recurrent::sequence_rnn),
    // Subgraphs and variables.
    many("ASSIGN_VARIABLE", &[], resource::assign),
    many("CALL_ONCE", &[], resource::call_once),
    many("IF", &[], control::branch),
    one("READ_VARIABLE", &[], resource::read),
    many("STABLEHLO_CASE", &[], control::case),
    many("STABLEHLO_COMPOSITE", &[], control::composite),
    one("VAR_HANDLE", &[], resource::handle),
    many("WHILE", &[], control::while_loop),
    // Spectra.
    one("COMPLEX_ABS", &[Complex64], complex::magnitude),
    one("IMAG", &[Complex64], complex::imaginary),
    one("REAL", &[Complex64], complex::real),
    one("RFFT2D", FLOAT, complex::rfft2d),
];

/// Custom operators, by their own names.
const CUSTOM_ROWS: &[Row] = &[
    one("Convolution2DTransposeBias", FLOAT, mediapipe::transpose_conv_with_bias),
    one("SignalDelay", &[I16], signal::streams::delay),
    one("SignalEnergy", &[I16], signal::samples::energy),
    many("SignalFftAutoScale", &[I16], signal::samples::auto_scale),
    one("SignalFilterBank", &[U32], signal::filter_bank::accumulate),
    one("SignalFilterBankLog", &[U32], signal::filter_bank::logarithm),
    many("SignalFilterBankSpectralSubtraction", &[U32], signal::noise::subtract),
    one("SignalFilterBankSquareRoot", &[U64], signal::filter_bank::square_root),
    many("SignalFramer", &[I16], signal::streams::frame),
    one("SignalIrfft", &[F32, I16, I32], signal::fourier::inverse),
    one("SignalOverlapAdd", &[F32, I16], signal::streams::overlap_add),
    one("SignalPCAN", &[U32], signal::noise::normalize),
    one("SignalRfft", &[F32, I16, I32], signal::fourier::forward),
    many("SignalStacker", &[I16], signal::streams::stack),
    one("SignalWindow", &[I16], signal::samples::window),
    many("TFLite_Detection_PostProcess", BYTES, detection::post_process),
];

/// Why an operator has no row.
fn reason_missing(name: &str, is_custom: bool) -> &'static str {
    match name {
        "ethos-u" if is_custom => "compiled by Vela for an Ethos-U; use the model from before Vela",
        "edgetpu-custom-op" if is_custom => {
            "compiled for an Edge TPU; use the model from before that compiler"
        }
        _ if is_custom && name.starts_with("Flex") => {
            "a TensorFlow operator; convert with built-in operators only"
        }
        _ if is_custom => "a custom operator",
        "UNIQUE" | "EMBEDDING_LOOKUP_SPARSE" | "SKIP_GRAM" => "the shape of its output depends on the data",
        "RANDOM_UNIFORM" | "RANDOM_STANDARD_NORMAL" | "MULTINOMIAL" | "STABLEHLO_RNG_BIT_GENERATOR" => {
            "it draws random numbers"
        }
        "CALL" | "CONCAT_EMBEDDINGS" | "DELEGATE" | "PLACEHOLDER_FOR_GREATER_OP_CODES" => {
            "a code that no runtime implements"
        }
        _ if name.starts_with("HASHTABLE") => "it needs tables of strings",
        "LSH_PROJECTION" => "it needs a hash function on bytes",
        "REDUCE_WINDOW" => "withdrawn from the format; converters write STABLEHLO_REDUCE_WINDOW",
        _ if name.starts_with("STABLEHLO") => "LiteRT has no kernel for it either",
        _ => "not implemented",
    }
}

/// Legalizes the operator of `cx` by its row.
pub(super) fn lower(cx: Context) -> Result<Vec<Value>> {
    let (name, is_custom) = (cx.operator.name.as_str(), cx.operator.is_custom);
    let Some(row) = if is_custom { CUSTOM_ROWS } else { ROWS }.iter().find(|row| row.name == name) else {
        unsupported!("{}", reason_missing(name, is_custom));
    };
    let Operator { inputs, outputs, intermediates, unreadable, .. } = cx.operator;
    let mut tensors = inputs.iter().flatten().chain(outputs).chain(intermediates);
    // Any other operator would take it for the `i64` that holds it.
    let knows_u64 = is_custom && name.starts_with("SignalFilterBank");
    if !knows_u64 && tensors.clone().any(|&index| cx.frame.subgraph.tensors[index].element == U64) {
        unsupported!("the type {U64}");
    }
    let in_tensors = || tensors.find_map(|&index| cx.frame.subgraph.tensors[index].unreadable.as_ref());
    if let Some(reason) = unreadable.as_ref().or_else(in_tensors) {
        unsupported!("{reason}");
    }
    if row.types.is_empty() {
        return row.lower(cx);
    }
    match cx.tensor(row.operand)?.element {
        element if row.types.contains(&element) => row.lower(cx),
        element if row.widened.contains(&element) => row.lower_widened(cx, element.dtype()?),
        element => unsupported!("the type {element}"),
    }
}

/// The page that lists each TFLite operator by type, and those that are missing.
pub fn operators_markdown() -> String {
    let mut page = String::from(
        "# TFLite operators\n\n\
         <!-- Generated from the operator table: UPDATE_EXPECT=1 cargo test -p tosac-formats operators_page -->\n\n\
         The type is that of the operator's data input; `i8`, `u8` and `i16` are quantized where the tensor has a\n\
         scale. [tflite.md](tflite.md) has the rounding rules, and [limits.md](limits.md) the limits.\n\n\
         | operator | f32 | i8 | u8 | i16 | i32 | i64 | bool | other |\n|---|---|---|---|---|---|---|---|---|\n",
    );
    let mut rows: Vec<&Row> = ROWS.iter().collect();
    rows.sort_by_key(|row| row.name);
    for row in rows.into_iter().chain(CUSTOM_ROWS) {
        let takes =
            |element| row.types.is_empty() || row.types.contains(element) || row.widened.contains(element);
        let marks: Vec<&str> =
            WITH_BOOL.iter().map(|element| if takes(element) { "yes" } else { "" }).collect();
        let others = row.types.iter().chain(row.widened).filter(|element| !WITH_BOOL.contains(element));
        let others: Vec<String> = others.map(ElementType::to_string).collect();
        let _ = writeln!(page, "| `{}` | {} | {} |", row.name, marks.join(" | "), others.join(", "));
    }

    page.push_str(
        "\n## Missing\n\nOther custom operators, and TensorFlow's Flex operators, are refused by name.\n\n",
    );
    page.push_str("| why | operators |\n|---|---|\n");
    let mut missing = std::collections::BTreeMap::<_, Vec<_>>::new();
    for name in names::builtins().filter(|&name| name != "CUSTOM" && ROWS.iter().all(|row| row.name != name))
    {
        missing.entry(reason_missing(name, false)).or_default().push(format!("`{name}`"));
    }
    for (reason, names) in missing {
        let _ = writeln!(page, "| {reason} | {} |", names.join(", "));
    }
    page
}
