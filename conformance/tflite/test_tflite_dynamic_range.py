"""Float activations with integer weights. Dequantizing the weights instead would be off by about 1e-2."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import OpResolverType
from tflite_builder import ABSENT, NO_ACTIVATION, RELU, SAME, VALID, Graph, Quant, options, serialize
from tflite_oracle import Runner, litert_steps
from tflite_random import Case, Shape


def activations(case: Case, shape: Shape) -> int:
    """Of one sign or both, and sometimes with a first row or image of zeros."""
    values = case.values(shape, "f32", *case.pick((-3.0, 2.0), (0.5, 6.0), (-4.0, -1.0)))
    if shape[0] > 1 and case.flip():
        values[0] = 0
    return case.graph.input(values)


def weights(case: Case, shape: Shape, axis: int, per_channel: bool, packed: str = "") -> int:
    scales = case.rng.uniform(0.002, 0.02, shape[axis] if per_channel else 1)
    bound = 7 if packed else 127
    return case.graph.constant(case.values(shape, "i8", -bound, bound), Quant(scales, 0, axis), packed)


def bias(case: Case, channels: int) -> int:
    return case.graph.constant(case.values([channels]))


def window(case: Case) -> dict[str, int]:
    return {
        "padding": case.pick(SAME, VALID),
        "strideW": case.integer(1, 2),
        "strideH": case.integer(1, 2),
        "fusedActivationFunction": case.pick(NO_ACTIVATION, RELU),
    }


def fully_connected(case: Case) -> None:
    units, depth = case.integer(2, 40), 2 * case.integer(1, 30)
    inputs = [
        activations(case, [*case.shape(1, 2), depth]),
        weights(case, [units, depth], 0, case.flip(), case.pick("", "", "INT4")),
        case.pick(bias(case, units), ABSENT),
    ]
    case.finish(inputs, options("FullyConnected", keepNumDims=case.flip(), asymmetricQuantizeInputs=True))


def batch_matmul(case: Case) -> None:
    batch, rows, depth, columns = (
        case.integer(1, 3),
        case.integer(1, 5),
        case.integer(1, 20),
        case.integer(2, 20),
    )
    swap_left, swap_right = case.flip(), case.flip()
    left = activations(case, [batch, depth, rows] if swap_left else [batch, rows, depth])
    right = weights(
        case, [columns, depth] if swap_right else [depth, columns], 0 if swap_right else 1, case.flip()
    )
    table = options("BatchMatMul", adjX=swap_left, adjY=swap_right, asymmetricQuantizeInputs=True)
    case.finish([left, right], table)


def conv_2d(case: Case) -> None:
    groups, depth, share = case.pick(1, 1, 2), case.integer(1, 9), case.integer(2, 9)
    image = activations(case, [case.integer(1, 2), 7, 6, groups * depth])
    kernel = weights(case, [groups * share, case.integer(1, 3), case.integer(1, 3), depth], 0, True)
    case.finish([image, kernel, bias(case, groups * share)], options("Conv2D", **window(case)))


def depthwise_conv_2d(case: Case) -> None:
    depth, multiplier = case.integer(2, 19), case.integer(1, 2)
    image = activations(case, [case.integer(1, 2), 7, 6, depth])
    inputs = [image, weights(case, [1, 3, 3, depth * multiplier], 3, True), bias(case, depth * multiplier)]
    case.finish(inputs, options("DepthwiseConv2D", depthMultiplier=multiplier, **window(case)))


def transpose_conv(case: Case) -> None:
    batch, depth, channels, stride = (
        case.integer(1, 2),
        case.integer(1, 9),
        case.integer(2, 9),
        case.integer(1, 2),
    )
    inputs = [
        case.ints([batch, 4 * stride, 3 * stride, channels]),
        weights(case, [channels, 3, 3, depth], 0, True),
        activations(case, [batch, 4, 3, depth]),
        bias(case, channels),
    ]
    case.finish(inputs, options("TransposeConv", padding=SAME, strideW=stride, strideH=stride))


BUILDERS = [fully_connected, batch_matmul, conv_2d, depthwise_conv_2d, transpose_conv]
OPERATORS = {build.__name__.upper(): build for build in BUILDERS}


@pytest.mark.parametrize("operator", OPERATORS)
def test_random_cases(runner: Runner, operator: str) -> None:
    graph = Graph()
    for seed in range(10):
        OPERATORS[operator](Case(graph, operator, "f32", seed))
    runner.check(graph)


def test_signed_weights_in_an_unsigned_tensor(runner: Runner) -> None:
    graph = Graph()
    stored = graph.constant(np.int8([[-1, 2]]).view(np.uint8), Quant(0.5))
    graph.output(graph.tensor(np.float32))
    inputs = [graph.input(np.float32([[255, 1]])), stored, ABSENT]
    graph.operator(
        "FULLY_CONNECTED", inputs, graph.outputs, options("FullyConnected", asymmetricQuantizeInputs=True)
    )
    assert runner.check(graph)[0].tolist() == [[-126.5]]


def default_kernels(graph: Graph) -> list[np.ndarray]:
    return litert_steps(serialize(graph), [graph.samples], OpResolverType.AUTO)[0]


def test_a_file_that_asks_for_a_symmetric_range_is_as_accurate_as_in_xnnpack(runner: Runner) -> None:
    rng, graph = np.random.default_rng(0), Graph()
    x, steps = rng.uniform(0, 6, [40, 64]).astype("f"), rng.integers(-127, 128, [50, 64], np.int8)
    graph.output(graph.tensor(np.float32))
    inputs = [graph.input(x), graph.constant(steps, Quant(rng.uniform(0.01, 0.0101, 50))), ABSENT]
    graph.operator("FULLY_CONNECTED", inputs, graph.outputs, options("FullyConnected"))
    meant = x @ steps.T * graph.tensors[inputs[1]].quantization.scale
    ours, theirs = runner.run(serialize(graph), [x], 1)[0], default_kernels(graph)[0]
    assert np.linalg.norm(ours - meant) < 1.05 * np.linalg.norm(theirs - meant)


@pytest.mark.parametrize("size", [32, 64])
def test_weights_in_blocks(runner: Runner, size: int) -> None:
    rng, graph = np.random.default_rng(size), Graph()
    steps, scales = rng.integers(-8, 8, [40, 128], np.int8), rng.integers(8, 64, [40, 128 // size]) / 512
    table, blocks = graph.constant(steps, Quant(), "INT4"), schema.BlockwiseQuantizationT()
    blocks.scales, blocks.zeroPoints, blocks.blockSize = graph.constant(scales.astype("e")), -1, size
    quantization = graph.tensors[table].quantization = schema.QuantizationParametersT()
    quantization.detailsType, quantization.details = schema.QuantizationDetails.BlockwiseQuantization, blocks
    x, offsets = rng.uniform(-2, 3, [5, 128]).astype("f"), rng.normal(size=40).astype("f")
    graph.output(product := graph.tensor(np.float32), rows := graph.tensor(np.float32))
    inputs = [graph.input(x), table, graph.constant(offsets)]
    graph.operator("FULLY_CONNECTED", inputs, [product], options("FullyConnected"))
    graph.operator("EMBEDDING_LOOKUP", [graph.input(np.int32([39, 0, 17])), table], [rows])
    ours, theirs = runner.run(serialize(graph), graph.samples, 2), default_kernels(graph)
    np.testing.assert_array_equal(ours[1], theirs[1])
    # Each rounds the activations in its own way.
    meant = x @ (steps * scales.repeat(size, 1)).T + offsets
    assert (
        np.linalg.norm(ours[0] - meant)
        < 1.3 * np.linalg.norm(theirs[0] - meant)
        < np.linalg.norm(meant) / 100
    )
