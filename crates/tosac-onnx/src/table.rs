//! The operators that are supported, and the function that legalizes each.

use tosac_ir::{Combine, DType, Op};
use tosac_legalize::Value;

use crate::context::Context;
use crate::item::Item;
use crate::model::Node;
use crate::ops::reduce::Reduction;
use crate::ops::{
    arithmetic, attention, blocks, branch, convolution, einsum, elementwise, gather, generate, grouped,
    loops, loss, normalize, pool, product, quantize, quantized, random, recurrent, reduce, resize, rotary,
    sample, select, sequence, shape, signal, slice,
};
use crate::{OPSETS, Result, ensure, unsupported};

/// What is done to an operator's operands before its function sees them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Treatment {
    AsItIs,
    /// It only moves or picks elements of its first input, which may therefore stay quantized.
    Moves,
    /// It computes in `f32`, whatever the width of its floats.
    Computes,
}

trait Results<'g> {
    fn into_items(self) -> Vec<Item<Value<'g>>>;
}

impl<'g> Results<'g> for Value<'g> {
    fn into_items(self) -> Vec<Item<Value<'g>>> {
        vec![self.into()]
    }
}

impl<'g> Results<'g> for Item<Value<'g>> {
    fn into_items(self) -> Vec<Self> {
        vec![self]
    }
}

impl<'g, T: Into<Item<Value<'g>>>> Results<'g> for Vec<T> {
    fn into_items(self) -> Vec<Item<Value<'g>>> {
        self.into_iter().map(Into::into).collect()
    }
}

macro_rules! operators {
    ($cx:ident; $($treatment:ident { $($($name:literal)|+ => $legalize:expr;)* })*) => {
        const NAMES: &[&str] = &[$($($($name,)+)*)*];

        pub fn treatment(operator: &str) -> Option<Treatment> {
            match operator {
                $($($($name)|+)|* => Some(Treatment::$treatment),)*
                _ => None,
            }
        }

        fn by_name<'g>($cx: Context<'g>) -> Result<Vec<Item<Value<'g>>>> {
            match $cx.node.operator.as_str() {
                $($($($name)|+ => $legalize.map(Results::into_items),)*)*
                _ => unreachable!("the operator is in the table"),
            }
        }
    };
}

/// The name of every operator that is supported, in order. Those outside the standard begin with their domain.
pub fn operators() -> Vec<&'static str> {
    let mut names = NAMES.to_vec();
    names.sort_unstable();
    names
}

/// Whether a standard operator's opset is one that is read. Before the first of those, some operators had the same
/// attributes as later and another meaning.
pub fn is_defined(node: &Node) -> bool {
    let has_kept_meaning = matches!(node.operator.as_str(), "GlobalAveragePool" | "GlobalMaxPool" | "Not");
    OPSETS.contains(&node.opset) || node.opset > 0 && node.opset < *OPSETS.start() && has_kept_meaning
}

pub fn lower(cx: Context<'_>) -> Result<Vec<Item<Value<'_>>>> {
    let node = cx.node;
    if treatment(&node.operator).is_none() || !node.operator.contains('.') && !is_defined(node) {
        // The survey has named it, unless it is in a subgraph that a function has as a default.
        ensure!(cx.frame.session.lacking.is_empty(), "it is not supported");
        unsupported!("this operator, at opset {}", node.opset);
    }
    by_name(cx)
}

operators! {
    cx;
    Computes {
        "Abs" => elementwise::unary(cx, Op::Abs);
        "Ceil" => elementwise::unary(cx, Op::Ceil);
        "Cos" => elementwise::unary(cx, Op::Cos);
        "Erf" => elementwise::unary(cx, Op::Erf);
        "Exp" => elementwise::unary(cx, Op::Exp);
        "Floor" => elementwise::unary(cx, Op::Floor);
        "Log" => elementwise::unary(cx, Op::Log);
        "Reciprocal" => elementwise::unary(cx, Op::Reciprocal);
        "Round" => elementwise::unary(cx, Op::RoundEven);
        "Sigmoid" => elementwise::unary(cx, Op::Sigmoid);
        "Sin" => elementwise::unary(cx, Op::Sin);
        "Sqrt" => elementwise::unary(cx, Op::Sqrt);
        "Tanh" => elementwise::unary(cx, Op::Tanh);
        "Acos" | "Acosh" | "Asin" | "Asinh" | "Atan" | "Atanh" | "Cosh" | "Sinh" | "Tan" | "HardSwish" | "Mish"
            | "IsNaN" => elementwise::namesake(cx);
        "Celu" | "Elu" | "HardSigmoid" | "LeakyRelu" | "Selu" | "Softplus" | "Softsign" | "ThresholdedRelu"
            | "Swish" | "com.microsoft.QuickGelu" => elementwise::activation(cx);
        "Relu" => elementwise::relu(cx);
        "PRelu" => elementwise::prelu(cx);
        "Gelu" | "com.microsoft.Gelu" | "com.microsoft.BiasGelu" | "com.microsoft.FastGelu" => elementwise::gelu(cx);
        "Clip" => elementwise::clip(cx);
        "Shrink" => elementwise::shrink(cx);
        "IsInf" => elementwise::is_infinite(cx);
        "Neg" => arithmetic::negate(cx);
        "Sign" => arithmetic::sign(cx);
        "Add" | "Sum" => arithmetic::fold(cx, |a, b| a.plus(b));
        "Sub" => arithmetic::pair(cx, |a, b| a.minus(b));
        "Mul" => arithmetic::pair(cx, arithmetic::product);
        "Div" => arithmetic::pair(cx, |a, b| a.over(b));
        "Max" => arithmetic::fold(cx, |a, b| a.max(b));
        "Min" => arithmetic::fold(cx, |a, b| a.min(b));
        "Mean" => arithmetic::mean(cx);
        "Mod" => arithmetic::modulo(cx);
        "Pow" => arithmetic::pair(cx, arithmetic::power);
        "Equal" => arithmetic::pair(cx, |a, b| a.equal(b));
        "Greater" => arithmetic::pair(cx, |a, b| a.greater(b));
        "GreaterOrEqual" => arithmetic::pair(cx, |a, b| a.at_least(b));
        "Less" => arithmetic::pair(cx, |a, b| a.less(b));
        "LessOrEqual" => arithmetic::pair(cx, |a, b| b.at_least(a));

        "ReduceSum" => Reduction::read(cx).and_then(|it| it.of(|it, x| it.sum(x)));
        "ReduceSumSquare" => Reduction::read(cx).and_then(|it| it.of(Reduction::sum_of_squares));
        "ReduceMean" => Reduction::read(cx).and_then(|it| it.of(Reduction::mean));
        "ReduceL1" => Reduction::read(cx).and_then(|it| it.of(|it, x| it.sum(x.unary(Op::Abs)?)));
        "ReduceL2" => reduce::in_floats(cx, |it, x| it.sum_of_squares(x)?.unary(Op::Sqrt));
        "ReduceLogSum" => reduce::in_floats(cx, |it, x| it.sum(x)?.unary(Op::Log));
        "ReduceLogSumExp" => reduce::in_floats(cx, Reduction::log_sum_exp);
        "ReduceProd" => Reduction::read(cx).and_then(|it| it.of(|it, x| it.fold(x, |axis| Op::ReduceProduct { axis })));
        "ReduceMax" => Reduction::read(cx).and_then(|it| it.of(Reduction::max));
        "ReduceMin" => Reduction::read(cx).and_then(|it| it.of(Reduction::min));
        "ArgMax" => reduce::arg_extreme(cx, false);
        "ArgMin" => reduce::arg_extreme(cx, true);
        "Hardmax" => reduce::hardmax(cx);
        "CumSum" => reduce::running(cx, Combine::Sum);
        "CumProd" => reduce::running(cx, Combine::Product);

        "Softmax" => normalize::rows(cx, normalize::softmax);
        "LogSoftmax" => normalize::rows(cx, normalize::log_softmax);
        "BatchNormalization" => normalize::batch(cx);
        "InstanceNormalization" => normalize::instance(cx);
        "GroupNormalization" => normalize::group(cx);
        "LayerNormalization" => normalize::layer(cx);
        "RMSNormalization" | "SimplifiedLayerNormalization" => normalize::root_mean_square(cx);
        "com.microsoft.SkipLayerNormalization" => normalize::skip_layer(cx, true);
        "com.microsoft.SkipSimplifiedLayerNormalization" => normalize::skip_layer(cx, false);
        "MeanVarianceNormalization" => normalize::mean_variance(cx);
        "LpNormalization" => normalize::lp(cx);
        "LRN" => normalize::local_response(cx);
        "NegativeLogLikelihoodLoss" => loss::negative_log_likelihood(cx);
        "SoftmaxCrossEntropyLoss" => loss::cross_entropy(cx);

        "Conv" => convolution::conv(cx);
        "ConvTranspose" => convolution::conv_transpose(cx);
        "com.microsoft.FusedConv" => convolution::fused(cx);
        "MatMul" => product::matmul(cx);
        "Gemm" => product::gemm(cx);
        "com.microsoft.FusedGemm" => product::fused_gemm(cx);
        "com.microsoft.FusedMatMul" => product::fused_matmul(cx);
        "Einsum" => einsum::einsum(cx);
        "Det" => product::determinant(cx);
        "AveragePool" => cx.input(0).and_then(|x| pool::average(cx, x));
        "LpPool" => pool::lp(cx);
        "GlobalAveragePool" => cx.input(0).and_then(|x| Reduction::of_images(x)?.of(Reduction::mean));
        "GlobalMaxPool" => cx.input(0).and_then(|x| Reduction::of_images(x)?.of(Reduction::max));
        "GlobalLpPool" => pool::global_lp(cx);
        "Resize" | "Upsample" => resize::resize(cx);
        "GridSample" => sample::grid_sample(cx);
        "AffineGrid" => sample::affine_grid(cx);
        "RoiAlign" => sample::roi_align(cx);
        "DeformConv" => sample::deformable(cx);
        "Col2Im" => pool::columns_to_image(cx);
        "Attention" => attention::attention(cx);
        "com.microsoft.Attention" => attention::with_projections(cx);
        "com.microsoft.MultiHeadAttention" => attention::multi_head(cx);
        "com.microsoft.EmbedLayerNormalization" => normalize::embed_layer(cx);
        "com.microsoft.GroupQueryAttention" => grouped::attention(cx);
        "RotaryEmbedding" | "com.microsoft.RotaryEmbedding" => rotary::embedding(cx);
        "RNN" | "GRU" | "LSTM" | "com.microsoft.DynamicQuantizeLSTM" => recurrent::recurrent(cx);
        "DFT" => signal::dft(cx);
        "STFT" => signal::stft(cx);
        "ScatterElements" | "Scatter" => gather::scatter_elements(cx);
        "ScatterND" => gather::scatter_nd(cx);
        "NonMaxSuppression" => select::non_max_suppression(cx);
        "com.microsoft.MatMulNBits" => blocks::matmul_n_bits(cx);
    }
    Moves {
        "Identity" => Ok(cx.item(0));
        "Reshape" => shape::reshape(cx);
        "Flatten" => shape::flatten(cx);
        "Squeeze" => shape::squeeze(cx);
        "Unsqueeze" => shape::unsqueeze(cx);
        "Transpose" => shape::transpose(cx);
        "Expand" => shape::expand(cx);
        "Tile" => shape::tile(cx);
        "DepthToSpace" => shape::depth_to_space(cx);
        "SpaceToDepth" => shape::space_to_depth(cx);
        "Slice" => slice::slice(cx);
        "Split" => slice::split(cx);
        "Gather" => gather::gather(cx);
        "GatherElements" => gather::gather_elements(cx);
        "GatherND" => gather::gather_nd(cx);
        "ReverseSequence" => gather::reverse_sequence(cx);
    }
    AsItIs {
        "Not" => elementwise::unary(cx, Op::LogicalNot);
        "BitwiseNot" => elementwise::unary(cx, Op::BitwiseNot);
        "And" => arithmetic::pair(cx, |a, b| a.and(b));
        "Or" => arithmetic::pair(cx, |a, b| a.binary(Op::LogicalOr, b));
        "Xor" => arithmetic::pair(cx, |a, b| a.binary(Op::LogicalXor, b));
        "BitwiseAnd" => arithmetic::pair(cx, |a, b| a.bit_and(b));
        "BitwiseOr" => arithmetic::pair(cx, |a, b| a.binary(Op::BitwiseOr, b));
        "BitwiseXor" => arithmetic::pair(cx, |a, b| a.binary(Op::BitwiseXor, b));
        "BitShift" => arithmetic::shift(cx);
        "Where" => elementwise::choose(cx);
        "Cast" | "CastLike" => elementwise::cast(cx);
        "BitCast" => elementwise::bitcast(cx);
        "Dropout" => elementwise::dropout(cx);

        "Constant" => generate::constant(cx);
        "ConstantOfShape" => generate::constant_of_shape(cx);
        "Shape" => generate::shape(cx);
        "Size" => cx.shape(0).map(|shape| cx.graph.scalar(DType::I64, shape.iter().product::<usize>() as i64));
        "Range" => generate::range(cx);
        "EyeLike" => generate::eye(cx);
        "OneHot" => generate::one_hot(cx);
        "Trilu" => generate::triangle(cx);
        "HannWindow" => signal::window(cx, [0.5, 0.5, 0.0]);
        "HammingWindow" => signal::window(cx, [25.0 / 46.0, 21.0 / 46.0, 0.0]);
        "BlackmanWindow" => signal::window(cx, [0.42, 0.5, 0.08]);
        "MelWeightMatrix" => signal::mel_weights(cx);
        "RandomUniform" | "RandomUniformLike" => random::uniform(cx);
        "RandomNormal" | "RandomNormalLike" => random::normal(cx);
        "Bernoulli" => random::bernoulli(cx);

        "Concat" => cx.inputs().and_then(|parts| shape::concat(cx, &parts));
        "Pad" => slice::pad(cx);
        "CenterCropPad" => slice::center_crop_pad(cx);
        "MaxPool" => pool::max(cx);
        "MaxUnpool" => pool::unpool(cx);
        "TensorScatter" => gather::tensor_scatter(cx);
        "TopK" => select::top_k(cx);
        "NonZero" => select::non_zero(cx);
        "Compress" => select::compress(cx);
        "Unique" => select::unique(cx);

        "QuantizeLinear" | "com.microsoft.QuantizeLinear" => quantize::quantize_linear(cx);
        "DequantizeLinear" | "com.microsoft.DequantizeLinear" => quantize::dequantize_linear(cx);
        "DynamicQuantizeLinear" => cx.input(0).and_then(quantize::dynamic).map(Vec::from);
        "ConvInteger" => quantized::conv_integer(cx);
        "MatMulInteger" => quantized::matmul_integer(cx);
        "com.microsoft.GatherBlockQuantized" => blocks::gather(cx);
        "com.microsoft.MatMulIntegerToFloat" => quantized::matmul_to_float(cx);
        "com.microsoft.DynamicQuantizeMatMul" => quantized::dynamic_matmul(cx);
        "com.microsoft.QAttention" => quantized::attention(cx);
        "QLinearConv" => quantized::conv(cx);
        "QLinearMatMul" => quantized::matmul(cx);
        "com.microsoft.QGemm" => quantized::gemm(cx);
        "com.microsoft.QLinearAdd" => quantized::binary(cx, |a, b| a.plus(b));
        "com.microsoft.QLinearMul" => quantized::binary(cx, |a, b| a.times(b));
        "com.microsoft.QLinearSigmoid" => quantized::unary(cx, |x| x.unary(Op::Sigmoid));
        "com.microsoft.QLinearLeakyRelu" => quantized::leaky_relu(cx);
        "com.microsoft.QLinearSoftmax" => quantized::softmax(cx);
        "com.microsoft.QLinearAveragePool" => quantized::average_pool(cx);
        "com.microsoft.QLinearGlobalAveragePool" => quantized::global_average_pool(cx);
        "com.microsoft.QLinearConcat" => quantized::concat(cx);
        "com.microsoft.QLinearWhere" => quantized::choose(cx);

        "If" => branch::branch(cx);
        "Loop" => loops::general(cx);
        "Scan" => loops::scan(cx);
        "SequenceEmpty" | "SequenceConstruct" => sequence::construct(cx);
        "SequenceLength" => cx.sequence(0).map(|all| cx.graph.scalar(DType::I64, all.len() as i64));
        "SequenceAt" => sequence::at(cx);
        "SequenceInsert" => sequence::insert(cx);
        "SequenceErase" => sequence::erase(cx);
        "SequenceMap" => sequence::map(cx);
        "SplitToSequence" => sequence::split(cx);
        "ConcatFromSequence" => sequence::concat(cx);
        "Optional" => sequence::optional(cx);
        "OptionalGetElement" => sequence::get_element(cx);
        "OptionalHasElement" => sequence::has_element(cx);
    }
}
