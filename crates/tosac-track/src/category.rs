//! A group for a benchmark whose source names none, so that the dashboard can filter by it.

/// Families of operators, by the first word of the name.
const FAMILIES: &[(&str, &str)] = &[
    (
        "trigonometry",
        "sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh deg2rad rad2deg hypot",
    ),
    (
        "exponential",
        "exp exp2 expm1 log log2 log10 log1p logaddexp logaddexp2 logit ldexp pow rpow sqrt rsqrt cbrt xlogy",
    ),
    (
        "activation",
        "relu relu6 prelu leaky elu celu selu xielu gelu bias silu swish mish hardmish sigmoid logistic softmax \
         softplus softsign softshrink hard hardshrink hardsigmoid hardswish hardtanh tanhshrink threshold \
         heaviside glu geglu reglu swiglu",
    ),
    (
        "arithmetic",
        "add sub subtract rsub mul multiply div divide rdiv fmod remainder neg negate abs sign square squared \
         reciprocal addalpha subalpha addcdiv addcmul mac lerp nextafter",
    ),
    (
        "comparison",
        "eq ne lt le gt ge eqz nez ltz lez gtz gez equal greater less isclose isfinite isinf isnan isneginf \
         isposinf signbit minimum maximum clamp clip where select",
    ),
    ("logic", "logical bitwise"),
    ("rounding", "round floor ceil trunc frac cast rescale quantize dequantize"),
    ("special functions", "erf erfc erfinv lgamma digamma polygamma multigammaln i0 i1"),
    ("reduction", "reduce sum prod mean min max argmax argmin std var cumsum cumprod"),
    ("complex", "complex angle conj polar real imag"),
    ("contraction", "conv conv2d conv3d depthwise matmul fully"),
    ("pooling", "avg average pool resize"),
    (
        "data movement",
        "identity assign fill tril triu concat pad reshape slice transpose gather scatter tile",
    ),
];

pub(crate) fn of(benchmark: &str) -> String {
    let lower = benchmark.to_lowercase();
    let words: Vec<&str> =
        lower.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
    if words.contains(&"bw") {
        return "backward".to_owned();
    }
    let first = words.iter().find(|word| !matches!(**word, "test" | "bench" | "bm"));
    let family =
        FAMILIES.iter().find(|(_, members)| members.split_whitespace().any(|word| first == Some(&word)));
    if let Some((family, _)) = family {
        return (*family).to_owned();
    }
    match benchmark.split_once("::").or_else(|| benchmark.split_once('/')) {
        Some((group, _)) if !group.is_empty() => group.to_owned(),
        _ => "other".to_owned(),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn uses_the_operator_or_else_the_harness_group() {
        let found = ["acos", "acos_bw", "CONV_2D i8[1,8]", "parse/1024", "startup"].map(super::of);
        assert_eq!(found, ["trigonometry", "backward", "contraction", "parse", "other"]);
    }
}
