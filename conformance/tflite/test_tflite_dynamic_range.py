"""Float activations with integer weights. Dequantizing the weights instead would be off by about 1e-2."""

import numpy as np
import pytest
from tflite_builder import ABSENT, NO_ACTIVATION, RELU, SAME, VALID, Graph, Quant, options
from tflite_oracle import Runner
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
    case.finish(
        inputs, options("FullyConnected", keepNumDims=case.flip(), asymmetricQuantizeInputs=case.flip())
    )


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
    table = options("BatchMatMul", adjX=swap_left, adjY=swap_right, asymmetricQuantizeInputs=case.flip())
    case.finish([left, right], table)


def conv_2d(case: Case) -> None:
    groups, depth, share = case.pick(1, 1, 2), case.integer(1, 9), case.integer(2, 9)
    image = activations(case, [case.integer(1, 2), 7, 6, groups * depth])
    kernel = weights(
        case, [groups * share, case.integer(1, 3), case.integer(1, 3), depth], 0, groups > 1 or case.flip()
    )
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
    inputs = [graph.input(np.float32([[127, 1]])), stored, ABSENT]
    graph.operator("FULLY_CONNECTED", inputs, graph.outputs, options("FullyConnected"))
    assert runner.check(graph)[0].tolist() == [[-62.5]]
