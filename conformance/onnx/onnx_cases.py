"""Seeded cases for the attributes of the common operators. Each adds to a graph and returns its outputs."""

from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
from onnx_support import Graph

CASES: dict[str, Callable[[Graph], Any]] = {}


def case(function):
    CASES[function.__name__] = function
    return function


def window(g, kernel, dilates=True):
    axes = len(kernel)
    attributes = {"strides": g.ints(1, 3, axes)}
    if g.int(0, 3) == 0:
        return attributes | {"auto_pad": g.pick("VALID", "SAME_UPPER", "SAME_LOWER")}
    pads = [g.int(0, size - 1) for size in kernel * 2]
    return (
        attributes | {"pads": pads} | ({"dilations": g.ints(1, 2, axes)} if dilates and g.int(0, 1) else {})
    )


def convolution(g, axes):
    groups, depth, share, kernel = g.pick(1, 1, 2, 3), g.pick(1, 1, 3), g.int(1, 3), g.ints(1, 3, axes)
    image = [g.int(1, 2), groups * depth, *g.ints(5, 8, axes)]
    return image, [groups * share, depth, *kernel], {"group": groups} | window(g, kernel)


@case
def conv(g):
    image, weights, attributes = convolution(g, g.pick(1, 2, 2, 3))
    filters = g.weights(*weights) if g.int(0, 4) else g.input(weights)
    return g.op("Conv", g.input(image), filters, g.pick("", g.weights(weights[0])), **attributes)


@case
def conv_transpose(g):
    image, (outputs, depth, *kernel), attributes = convolution(g, g.pick(1, 2, 2, 3))
    if "pads" in attributes:
        attributes["output_padding"] = [g.int(0, stride - 1) for stride in attributes["strides"]]
    weights = g.weights(image[1], outputs // attributes["group"], *kernel)
    return g.op("ConvTranspose", g.input(image), weights, g.pick("", g.weights(outputs)), **attributes)


@case
def pools(g):
    kernel, kind = (
        g.ints(1, 3, g.pick(1, 2, 2, 3)),
        g.pick("MaxPool", "MaxPool", "AveragePool", "AveragePool", "LpPool"),
    )
    attributes = window(g, kernel) | {"kernel_shape": kernel}
    if "auto_pad" in attributes:
        attributes["strides"] = [min(pair) for pair in zip(attributes["strides"], kernel, strict=True)]
    else:
        attributes["ceil_mode"] = g.int(0, 1)
    attributes |= {
        "MaxPool": {"outputs": g.int(1, 2), "storage_order": g.int(0, 1)},
        "AveragePool": {"count_include_pad": g.int(0, 1)},
        "LpPool": {"p": g.int(1, 3)},
    }[kind]
    return g.op(kind, g.input([*g.ints(1, 3, 2), *g.ints(5, 8, len(kernel))]), **attributes)


@case
def resize(g):
    shape, mode = [1, 2, *g.ints(2, 7, 2)], g.pick("nearest", "linear", "cubic")
    mapping = g.pick(
        "half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "half_pixel_symmetric"
    )
    attributes = {"mode": mode, "coordinate_transformation_mode": mapping}
    attributes["nearest_mode"] = g.pick("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
    attributes["exclude_outside"] = g.int(0, 1) * (mode == "cubic")
    if mapping == "align_corners" or g.int(0, 1):
        return g.op("Resize", g.input(shape), "", "", g.const([1, 2, *g.ints(2, 12, 2)]), **attributes)
    scales = g.const([1, 1, g.pick(0.5, 0.75, 2, 3), g.pick(0.75, 1.5, 2, 4)], np.float32)
    return g.op("Resize", g.input(shape), "", scales, **attributes)


@case
def grid_sample(g):
    mode, padding = g.pick("linear", "nearest", "cubic"), g.pick("zeros", "border", "reflection")
    operands = g.input([2, 3, *g.ints(2, 6, 2)]), g.input([2, *g.ints(1, 4, 2), 2])
    return g.op("GridSample", *operands, mode=mode, padding_mode=padding, align_corners=g.int(0, 1))


@case
def reshapes(g):
    shape = [g.pick(1, 2, 3, 4, 6) for _ in range(g.int(1, 5))]
    value = g.input(shape)
    for _ in range(3):
        factors = [part for extent in shape for part in {4: (2, 2), 6: (2, 3)}.get(extent, (extent,))]
        cuts = sorted(g.ints(0, len(factors), g.int(0, 4)))
        shape = [int(np.prod(part)) for part in np.split(np.array(factors), cuts)]
        value = g.op("Add", g.op("Reshape", value, g.const(shape)), g.input(shape[g.int(0, len(shape)) :]))
        perm = g.rng.permutation(len(shape))
        value, shape = g.op("Transpose", value, perm=perm), [shape[axis] for axis in perm]
    return value


@case
def slices(g):
    shape = g.ints(1, 6, g.int(1, 4))
    axes = g.rng.permutation(len(shape))[: g.int(1, len(shape))] - g.pick(0, len(shape))
    bounds = [[g.pick(g.int(-7, 7), g.int(-7, 7), 2**63 - 1, -(2**63)) for _ in axes] for _ in range(2)]
    steps = [g.pick(1, 1, 2, 3, -1, -2) for _ in axes]
    return g.op("Slice", g.input(shape), *map(g.pick(g.const, g.given), [*bounds, axes, steps]))


@case
def pads(g):
    shape, mode = g.ints(3, 5, g.int(1, 4)), g.pick("constant", "reflect", "edge", "wrap")
    amounts = g.const(g.ints(-1 if mode == "constant" else 0, 2, 2 * len(shape)))
    return g.op("Pad", g.input(shape), amounts, g.pick("", g.weights(), g.input([])), mode=mode)


@case
def splits_and_joins(g):
    shape = g.ints(3, 5, g.int(1, 4))
    axis = g.int(-len(shape), len(shape) - 1)
    first, second = g.op("Split", g.input(shape), axis=axis, num_outputs=2, outputs=2)
    joined = g.op("Concat", second, g.input(shape), first, g.weights(*shape), axis=axis)
    return g.op("Tile", joined, g.const(g.ints(1, 2, len(shape))))


@case
def gathers(g):
    shape, kind = g.ints(2, 4, g.int(1, 4)), g.pick("Gather", "GatherElements", "ScatterElements")
    axis = g.int(-len(shape), len(shape) - 1)
    extents = g.ints(1, 3, g.int(0, 2)) if kind == "Gather" else [g.int(1, extent) for extent in shape]
    indices = g.pick(g.const, g.given)(g.rng.integers(-shape[axis], shape[axis], extents))
    if kind == "ScatterElements":
        how = g.pick("none", "add", "mul", "max", "min")
        return g.op(kind, g.input(shape), indices, g.input(extents), axis=axis, reduction=how)
    return g.op(kind, g.input(shape), indices, axis=axis)


@case
def reductions(g):
    shape = g.ints(1, 4, g.int(1, 4))
    axes = g.rng.permutation(len(shape))[: g.int(0, len(shape))] - g.pick(0, len(shape))
    kind = g.pick("Sum", "Mean", "Max", "Min", "L1", "L2", "SumSquare", "LogSumExp", "Prod")
    dtype = g.pick(np.float32, np.int32, np.int64) if kind in ("Sum", "Mean", "Max", "L1") else np.float32
    return g.op(f"Reduce{kind}", g.input(shape, dtype), g.const(axes, np.int64), keepdims=g.int(0, 1))


@case
def rankings(g):
    shape = g.ints(2, 5, g.int(1, 3))
    axis, x = g.int(-len(shape), len(shape) - 1), g.op("Round", g.input(shape))
    best = g.op(g.pick("ArgMax", "ArgMin"), x, axis=axis, keepdims=g.int(0, 1), select_last_index=g.int(0, 1))
    top = g.op("TopK", x, g.given([g.int(1, shape[axis])]), axis=axis, largest=g.int(0, 1), outputs=2)
    sums = g.op("CumSum", x, g.const(axis), exclusive=g.int(0, 1), reverse=g.int(0, 1))
    return [best, *top, sums, g.op("NonZero", x)]


@case
def suppression(g):
    limits = g.const([g.int(0, 9)]), g.const([g.pick(0.1, 0.4)], np.float32), g.pick("", g.weights(1))
    boxes = g.op("Abs", g.input([2, 12, 4]))
    return g.op("NonMaxSuppression", boxes, g.input([2, 3, 12]), *limits, center_point_box=g.int(0, 1))


@case
def normalizations(g):
    g.opset, shape = g.pick(11, 21), [g.int(1, 2), 4, *g.ints(2, 4, g.int(1, 3))]
    x, axis = g.input(shape), g.int(-len(shape), len(shape) - 1)
    results = [g.op(g.pick("Softmax", "LogSoftmax", "Hardmax"), x, axis=axis)]
    results.append(g.op("InstanceNormalization", x, g.weights(4), g.weights(4), epsilon=0.01))
    results.append(
        g.op("BatchNormalization", x, *(g.weights(4) for _ in range(3)), g.op("Abs", g.weights(4)))
    )
    if g.opset == 21:
        results.append(
            g.op("LayerNormalization", x, g.weights(*shape[axis:]), g.weights(*shape[axis:]), axis=axis)
        )
        results.append(g.op("GroupNormalization", x, g.weights(4), g.weights(4), num_groups=g.pick(1, 2, 4)))
    return results


@case
def arithmetic(g):
    shape, dtype = g.ints(1, 4, g.int(0, 4)), g.pick(np.float32, np.float16, np.int32, np.int64)
    other = [g.pick(1, extent) for extent in shape][g.int(0, len(shape)) :]
    a, b = (
        g.input(shape, dtype),
        g.pick(g.const, g.given)(np.where((values := g.noise(other, dtype)) == 0, 1, values)),
    )
    results = [g.op(kind, a, b) for kind in ("Add", "Sub", "Mul", "Div", "Max", "Less")]
    return [*results, g.op("Mod", a, b, fmod=1 if np.dtype(dtype).kind == "f" else g.int(0, 1))]


@case
def products(g):
    rows, depth, columns = g.ints(1, 5, 3)
    left, right = (
        g.pick([], [rows], [2, rows], [3, 1, rows]),
        g.pick([depth], [depth, columns], [2, depth, columns]),
    )
    product = g.op("MatMul", g.input([*left, depth]), g.pick(g.input(right), g.weights(*right)))
    turn_a, turn_b, bias = g.int(0, 1), g.int(0, 1), g.pick([], [columns], [rows, 1], [rows, columns])
    a, b = g.input([rows, depth][:: 1 - 2 * turn_a]), g.weights(*[depth, columns][:: 1 - 2 * turn_b])
    factors = {"alpha": g.pick(1.0, 0.5), "beta": g.pick(1.0, 0.25), "transA": turn_a, "transB": turn_b}
    return [product, g.op("Gemm", a, b, g.weights(*bias), **factors)]


@case
def einsum(g):
    equation = g.pick(
        "bij,bjk->bik", "bhid,bhjd->bhij", "ij,jk,kl", "iij->ji", "...i,...i->...", "bi,j->jb", "ij->"
    )
    extents = {letter: g.int(1, 4) for letter in "bhijkld."}
    terms = equation.replace("...", ".").split("->")[0].split(",")
    return g.op(
        "Einsum", *(g.input([extents[letter] for letter in term]) for term in terms), equation=equation
    )


@case
def recurrent(g):
    kind, gates = g.pick(("RNN", 1), ("GRU", 3), ("LSTM", 4))
    direction, (steps, batch, depth, units) = (
        g.pick("forward", "reverse", "bidirectional"),
        (g.int(1, 7), *g.ints(1, 3, 3)),
    )
    ways, lengths = 1 + (direction == "bidirectional"), g.given(np.array(g.ints(1, steps, batch), np.int32))
    operands = [
        g.input([steps, batch, depth]),
        g.weights(ways, gates * units, depth),
        g.weights(ways, gates * units, units),
    ]
    operands += [
        g.pick("", g.weights(ways, 2 * gates * units)),
        g.pick("", lengths),
        g.input([ways, batch, units]),
    ]
    attributes = {"GRU": {"linear_before_reset": g.int(0, 1)}, "LSTM": {"input_forget": g.int(0, 1)}}.get(
        kind, {}
    )
    if kind == "LSTM":
        operands += [g.input([ways, batch, units]), g.pick("", g.weights(ways, 3 * units))]
    attributes |= g.pick({}, {"clip": 1.5}) | {"direction": direction, "hidden_size": units}
    return g.op(kind, *operands, outputs=2 + (kind == "LSTM"), **attributes)


@case
def transforms(g):
    length, parts = g.pick(6, 8, 13, 1024), g.int(1, 2)
    half = g.int(0, 1) * (parts == 1)
    whole = g.op(
        "DFT", g.input([2, length, parts]), "", g.const(1), inverse=g.int(0, 1) * (1 - half), onesided=half
    )
    return [
        whole,
        g.op("STFT", g.input([2, 40, 1]), g.const(g.int(1, 9)), g.weights(g.pick(8, 10)), onesided=half),
    ]


def grid(g, dtype, scale, count=None):
    """A scale near this one and a zero point: one of each, or lists with zero points that may all be 0."""
    zero = g.noise(count or (), dtype) // 16 * (g.int(0, 1) if count else 1) + (
        120 if dtype == np.uint8 else 0
    )
    return g.const(scale * g.rng.uniform(1, 2, count), np.float32), g.const(zero, dtype)


@case
def integer_layers(g):
    (image, weights, attributes), dtype = convolution(g, g.int(1, 2)), g.pick(np.uint8, np.int8)
    x, filters, first = g.input(image, dtype), g.weights(*weights, dtype=np.int8), grid(g, dtype, 0.02)
    second = g.const(g.rng.uniform(0.01, 0.02, weights[0]), np.float32), g.const([0] * weights[0], np.int8)
    bias = g.weights(weights[0], dtype=np.int32)
    results = [g.op("QLinearConv", x, *first, filters, *second, *grid(g, dtype, 0.1), bias, **attributes)]
    rows, columns, zeros = (
        g.input([2, 3, 7], np.uint8),
        g.weights(7, 5, dtype=np.int8),
        grid(g, np.int8, 1, 5)[1],
    )
    return [*results, g.op("MatMulInteger", rows, columns, g.pick(g.input([], np.uint8), ""), zeros)]


@case
def dequantized_layers(g):
    g.steps, (image, weights, attributes), dtype = 1, convolution(g, g.int(1, 2)), g.pick(np.uint8, np.int8)
    scale, scales = np.float32(0.03), g.rng.uniform(0.01, 0.02, weights[0]).astype(np.float32)
    x = g.op("DequantizeLinear", g.input(image, dtype), g.const(scale), grid(g, dtype, 1)[1])
    zeros = grid(g, np.int8, 1, weights[0])[1]
    filters = g.op("DequantizeLinear", g.weights(*weights, dtype=np.int8), g.const(scales), zeros, axis=0)
    bias = g.op(
        "DequantizeLinear",
        g.weights(weights[0], dtype=np.int32),
        g.const(scales * scale * g.pick(1, 1, 3)),
        axis=0,
    )
    sums = g.op(
        g.pick("Identity", "Relu"),
        g.op("Conv", x, filters, g.pick("", bias, g.weights(weights[0])), **attributes),
    )
    return [sums, g.op("QuantizeLinear", sums, *grid(g, dtype, 0.1))]


@case
def dequantized_chains(g):
    g.steps, dtype = 1, g.pick(np.uint8, np.int8)
    x = g.op("DequantizeLinear", g.input([2, 3, 9, 8], dtype), *grid(g, dtype, 0.03))
    gate, middle = (
        g.op(g.pick("Sigmoid", "HardSigmoid", "Relu"), g.op("Add", x, g.weights())),
        grid(g, dtype, 0.02),
    )
    gate = g.op("DequantizeLinear", g.op("QuantizeLinear", gate, *middle), *middle)
    pooled = g.op("MaxPool", x, kernel_shape=[2, 2])
    return [g.op("QuantizeLinear", value, *grid(g, dtype, 0.03)) for value in (g.op("Mul", x, gate), pooled)]


@case
def microsoft_quantized(g):
    g.steps, dtype = 1, g.pick(np.uint8, np.int8)
    x, y = ((g.input(shape, dtype), *grid(g, dtype, 0.03)) for shape in ([2, 3, 5, 4], [2, 3, 5, 4]))
    out = grid(g, dtype, 0.04)
    results = [g.op(f"com.microsoft.QLinear{kind}", *x, *y, *out) for kind in ("Add", "Mul")]
    results += [g.op(f"com.microsoft.QLinear{kind}", *x, *out) for kind in ("Sigmoid", "LeakyRelu")]
    results.append(g.op("com.microsoft.QLinearGlobalAveragePool", *x, *out, channels_last=g.int(0, 1)))
    results.append(g.op("com.microsoft.QLinearAveragePool", *x, *out, kernel_shape=[2, 3]))
    results.append(g.op("com.microsoft.QLinearConcat", *out, *x, *y, axis=g.int(0, 3)))
    results.append(g.op("com.microsoft.QLinearWhere", g.given(g.noise([5, 1]) > 0), *x, *y, *out))
    unit = g.const(1 / 256, np.float32), g.const(np.iinfo(dtype).min, dtype)
    results.append(g.op("com.microsoft.QLinearSoftmax", *x, *unit, axis=g.int(0, 3), opset=g.pick(11, 13)))
    rows, turns = (g.input([3, 6], dtype), *grid(g, dtype, 0.03)), g.int(0, 1)
    columns = g.weights(*[6, 4][:: 1 - 2 * turns], dtype=np.int8), *grid(g, np.int8, 0.001, 4)
    bias = g.weights(4, dtype=np.int32)
    return [
        *results,
        g.op("com.microsoft.QGemm", *rows, *columns, bias, *g.pick((), out), transB=turns, alpha=0.5),
    ]


@case
def dynamic_quantization(g):
    x, columns, (scales, zeros) = (
        g.input([2, 3, 32]),
        g.weights(32, 5, dtype=np.int8),
        grid(g, np.int8, 0.01, 5),
    )
    steps, scale, zero = g.op("DynamicQuantizeLinear", x, outputs=3)
    results = [steps, g.op("com.microsoft.DynamicQuantizeMatMul", x, columns, scales, zeros, g.weights(5))]
    results.append(
        g.op("com.microsoft.MatMulIntegerToFloat", steps, columns, scale, scales, zero, zeros, g.weights(5))
    )
    packed = g.weights(5, 2, 8, dtype=np.uint8), g.weights(10), g.pick("", g.weights(5, dtype=np.uint8))
    return [*results, g.op("com.microsoft.MatMulNBits", x, *packed, K=32, N=5, bits=4, block_size=16)]


@case
def microsoft_fused(g):
    x, image, row = g.input([2, 3, 8]), g.input([1, 2, 5, 5]), [g.weights(8) for _ in range(3)]
    results = [g.op(f"com.microsoft.{kind}", x, row[0]) for kind in ("BiasGelu", "FastGelu")]
    results += [g.op(f"com.microsoft.{kind}", x) for kind in ("Gelu", "QuickGelu")]
    results.append(g.op("com.microsoft.SkipLayerNormalization", x, g.input([2, 3, 8]), *row, epsilon=1e-5))
    results.append(g.op("com.microsoft.SkipSimplifiedLayerNormalization", x, x, *row[:2], epsilon=1e-5))
    results.append(g.op("SimplifiedLayerNormalization", x, row[0], axis=-1, epsilon=1e-5))
    results.append(g.op("com.microsoft.FusedMatMul", x, g.input([2, 4, 8]), transB=1, alpha=0.5))
    gemm = {"activation": "LeakyRelu", "activation_alpha": 0.3}
    results.append(g.op("com.microsoft.FusedGemm", g.input([3, 4]), g.weights(4, 8), row[0], **gemm))
    name, parameters = g.pick(("HardSigmoid", [0.1, 0.4]), ("Clip", [-1.0, 2.0]), ("LeakyRelu", [0.2]))
    fused = {"activation": name, "activation_params": parameters}
    results.append(g.op("com.microsoft.FusedConv", image, g.weights(3, 2, 3, 3), g.weights(3), **fused))
    mask = g.pick(
        "", g.given(np.array([3, 2], np.int32)), g.given(np.array([[1, 1, 0], [1, 0, 1]], np.int32))
    )
    attention = {"num_heads": 2, "unidirectional": g.int(0, 1)}
    return [*results, g.op("com.microsoft.Attention", x, g.weights(8, 24), g.weights(24), mask, **attention)]


@case
def microsoft_transformers(g):
    ids, mask = (g.given(g.rng.integers(0, end, [2, 3], np.int32)) for end in (5, 2))
    tables = [g.weights(5, 8), g.weights(4, 8), g.weights(2, 8), g.weights(8), g.weights(8)]
    embedded = g.op("com.microsoft.EmbedLayerNormalization", ids, mask, *tables, mask, outputs=3)
    past, causal = g.pick(0, 2), g.int(0, 1)
    seen = g.pick("", g.given(np.int32([3, 2])), g.given(np.int32([[1] * (2 + past) + [0]] * 2)))
    operands = [embedded[0], g.input([2, 3, 8]), g.input([2, 3, 8]), g.pick("", g.weights(24)), seen]
    operands += [g.pick("", g.input([2, 2, 3, 3 + past])), *(g.input([2, 2, 2, 4]) for _ in range(past))]
    attributes = {"num_heads": 2, "unidirectional": causal}
    attended = g.op("com.microsoft.MultiHeadAttention", *operands, outputs=3, **attributes)
    (scale, zero), (scales, zeros) = grid(g, np.uint8, 0.01), grid(g, np.int8, 0.003, g.pick(None, 24))
    steps = g.input([2, 3, 8], np.uint8), g.weights(8, 24, dtype=np.int8), g.weights(24)
    quantized = g.op("com.microsoft.QAttention", *steps, scale, scales, "", zero, zeros, **attributes)
    return [*embedded, *attended, quantized]


@case
def dynamic_lstm(g):
    ways, each = g.int(1, 2), g.pick([], [12])
    matrices = [g.weights(ways, depth, 12, dtype=np.int8) for depth in (5, 3)]
    grids = [g.const(g.rng.uniform(0.005, 0.01, [ways, *each]), "f"), g.const(np.zeros([ways, *each]), "b")]
    operands = [g.input([g.int(1, 6), 2, 5]), *matrices, g.weights(ways, 24), "", "", "", "", *grids, *grids]
    direction = ["forward", "bidirectional"][ways - 1]
    return g.op("com.microsoft.DynamicQuantizeLSTM", *operands, outputs=3, hidden_size=3, direction=direction)


@case
def rounding_to_steps(g):
    dtype = g.pick(np.uint8, np.int8, np.uint16, np.int16)
    odd = [0.5, 1.5, 2.5, -0.5, 300.5, -4e6, 4e6, -1.3e7, 1.3e7, 1e30, -1e30, np.inf, -np.inf]
    x, zero = g.given(np.float32([*odd, *g.rng.integers(-600, 600, 20) / 2])), g.noise((), dtype)
    return g.op("QuantizeLinear", x, g.const(g.pick(1, 0.5), "f"), g.pick(g.const, g.given)(zero))


def nibbles(g, shape, signed):
    kind = ml_dtypes.int4 if signed else ml_dtypes.uint4
    return g.const((g.rng.integers(0, 16, shape) - 8 * signed).astype(kind))


@case
def weights_in_blocks(g):
    bits, size, units, depth = g.pick(4, 4, 8), g.pick(16, 32, 64), g.pick(3, 40), g.pick(64, 192, 72)
    blocks, level = -(-depth // size), g.pick(0, 4)
    zeros = g.pick("", g.weights(units, -(-blocks * bits // 8), dtype=np.uint8))
    packed = g.weights(units, blocks, size * bits // 8, dtype=np.uint8), g.weights(units, blocks), zeros
    # Rounding to bytes leaves these as they are, so it does not matter whether a kernel takes up that offer.
    x = g.rng.integers(-127, 128, [g.int(1, 2), g.pick(1, 7), depth]).astype("f") / 64
    x[..., ::size] = 127 / 64
    attributes = {"K": depth, "N": units, "bits": bits, "block_size": size, "accuracy_level": level}
    return g.op(
        "com.microsoft.MatMulNBits", g.given(x), *packed, "", g.pick("", g.weights(units)), **attributes
    )


@case
def embeddings_in_blocks(g):
    size, depth, bits, signed = g.pick(16, 32), g.pick(64, 96), g.pick(4, 8), g.int(0, 1)
    ids, blocks = g.given(g.rng.integers(-37, 37, [2, 3])), depth // size
    steps, zeros = (g.weights(37, -(-count * bits // 8), dtype=np.uint8) for count in (depth, blocks))
    kind, scales = "com.microsoft.GatherBlockQuantized", g.weights(37, blocks)
    narrow = nibbles(g, [37, depth], signed), ids, scales, g.pick("", nibbles(g, [37, blocks], signed))
    return [
        g.op(kind, steps, ids, scales, g.pick("", zeros), bits=bits, block_size=size),
        g.op(kind, *narrow, block_size=size),
    ]


@case
def dequantized_blocks(g):
    size, axis, signed = g.pick(8, 32), g.int(0, 1), g.int(0, 1)
    shape = [g.pick(64, 70), g.pick(32, 5)]
    blocks = [-(-extent // size) if at == axis else extent for at, extent in enumerate(shape)]
    make = g.pick(lambda it: nibbles(g, it, signed), lambda it: g.weights(*it, dtype="Bb"[signed]))
    operands = make(shape), g.weights(*blocks), g.pick("", make(blocks))
    weights = g.op("DequantizeLinear", *operands, axis=axis, block_size=size)
    return g.op("MatMul", g.input([3, shape[0]]), weights)


@case
def grouped_attention(g):
    shared, size, tokens, past = g.int(1, 2), g.pick(16, 32), g.pick(1, 1, 5, 18), g.pick(0, 4, 21)
    heads, batch, total = shared * g.pick(1, 3), g.int(1, 2) if tokens == 1 or past == 0 else 1, past + tokens
    operands = [g.input([batch, tokens, count * size]) for count in (heads, shared, shared)]
    operands = g.pick(operands, [g.input([batch, tokens, (heads + 2 * shared) * size]), "", ""])
    lengths = total - 1 - np.arange(batch) * (tokens == 1 and past > 0)
    for _ in range(2):
        cache = g.noise([batch, shared, past, size])
        cache[1:, :, past - 1 :] = 0
        operands.append(g.given(cache))
    operands += [g.given(lengths.astype(np.int32)), g.const(total, np.int32)]
    attributes = {"num_heads": heads, "kv_num_heads": shared, "softcap": g.pick(0.0, 2.0)}
    attributes |= {"do_rotary": g.int(0, 1), "rotary_interleaved": g.int(0, 1), "scale": g.pick(0.0, 0.3)}
    pairs = g.pick(8, size // 2)
    operands += [g.weights(50, pairs) if attributes["do_rotary"] else "" for _ in range(2)]
    operands.append(g.pick("", g.given(g.rng.integers(0, 30, [batch, tokens]))))
    operands.append(g.pick("", g.input([g.pick(1, batch), g.pick(1, heads), tokens, total])))
    window = g.pick(-1, 3, 20)
    return g.op(
        "com.microsoft.GroupQueryAttention", *operands, outputs=3, local_window_size=window, **attributes
    )


@case
def caches_with_room(g):
    tokens, past = g.pick(1, 6), g.pick(0, 9, 30)
    caches = [g.given(g.noise([1, 2, 40, 16]) * (np.arange(40) < past)[:, None]) for _ in range(2)]
    lengths = g.given(np.int32([past + tokens - 1])), g.const(past + tokens, np.int32)
    window = g.pick({}, {"local_window_size": 8, "sliding_window_cache": 1})
    operands = g.input([1, tokens, 128]), "", "", *caches, *lengths
    attributes = {"num_heads": 4, "kv_num_heads": 2} | window
    result, *present = g.op("com.microsoft.GroupQueryAttention", *operands, outputs=3, **attributes)
    # The specification leaves the later rows open.
    return [result, *(g.op("Slice", it, *(g.const([at]) for at in (0, past + tokens, 2))) for it in present)]


@case
def microsoft_rotary(g):
    turned, positions = g.pick(0, 4), g.pick(np.int64([2]), g.rng.integers(0, 9, [2, 5]))
    x, tables = (
        g.input(g.pick([2, 5, 24], [2, 3, 5, 8])),
        [g.weights(9, (turned or 8) // 2) for _ in range(2)],
    )
    attributes = {"interleaved": g.int(0, 1), "rotary_embedding_dim": turned, "num_heads": 3 * (turned > 0)}
    return g.op("com.microsoft.RotaryEmbedding", x, g.given(positions), *tables, **attributes)
