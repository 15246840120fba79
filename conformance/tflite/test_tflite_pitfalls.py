"""Kinds of fault that other .tflite runtimes have had. Each expected value is also checked against LiteRT."""

import numpy as np
import pytest
from numpy.typing import ArrayLike
from tflite_builder import ABSENT, SAME, VALID, Graph, Quant, Signature, assemble, options, pack, serialize
from tflite_oracle import Runner, litert

ONE = Quant()


def expect(runner: Runner, graph: Graph, values: ArrayLike) -> None:
    [result] = runner.check(graph)
    assert result.ravel().tolist() == values


def dense(x: np.ndarray, weights: np.ndarray, weight_quant: Quant, output_scale: float) -> Graph:
    graph = Graph()
    inputs = [graph.input(x, ONE), graph.constant(weights, weight_quant), ABSENT]
    return graph.ending_in("FULLY_CONNECTED", inputs, x.dtype, Quant(output_scale), options("FullyConnected"))


def test_rounding_differs_by_operator(runner: Runner) -> None:
    x, graph = np.int8([1, 2, 5, 6, 10, -2, -6, -10]), Graph()
    inputs = [
        graph.input(x.reshape(1, 8, 1, 1), ONE),
        graph.constant(np.int8([[[[1]]]]), ONE),
        graph.constant([0], ONE),
    ]
    graph.ending_in("CONV_2D", inputs, np.int8, Quant(4), options("Conv2D", strideH=1, strideW=1))
    expect(runner, graph, [1, 1, 2, 2, 3, -1, -2, -3])

    layer = dense(x.reshape(8, 1), np.int8([[1]]), ONE, 4)
    expect(runner, layer, [0, 1, 1, 2, 3, -1, -2, -3])
    assert runner.check_micro(layer)[0].ravel().tolist() == [1, 1, 2, 2, 3, -1, -2, -3]


def test_ties_in_quantize(runner: Runner) -> None:
    graph = Graph()
    graph.ending_in(
        "QUANTIZE", [graph.input(np.float32([0.5, 1.5, 2.5, -0.5, 0.49999997]))], np.int8, Quant(1, 1)
    )
    expect(runner, graph, [2, 3, 4, 0, 1])


def test_per_channel_dense_weights(runner: Runner) -> None:
    expect(runner, dense(np.int8([[1, 2, 3]]), np.ones((2, 3), np.int8), Quant([1, 4]), 1), [6, 24])


def test_pair_sums_do_not_saturate(runner: Runner) -> None:
    expect(runner, dense(np.full((1, 4), 127, np.int8), np.full((1, 4), 127, np.int8), ONE, 1024), [63])


def test_16x8_sums_pass_32_bits(runner: Runner) -> None:
    x, weights = np.full((1, 1024), 32767, np.int16), np.full((1, 1024), 127, np.int8)
    expect(runner, dense(x, weights, ONE, 2**18), [16256])


@pytest.mark.parametrize("dtype", [np.int8, np.int16])
def test_dense_ties_that_exist_only_in_f64(runner: Runner, dtype: type) -> None:
    """Scales such as 1/6 are inexact, yet their products round to exact ties. One channel for each."""
    x = np.arange(-128, 128).astype(dtype).reshape(-1, 1)
    for divisor in (6, 10, 14, 98, 254):
        runner.check(dense(x, np.int8([[1], [7], [49], [127]]), Quant([1, 3, 5, 7]), divisor))


def test_uneven_same_padding(runner: Runner) -> None:
    graph = Graph()
    x = graph.input(np.arange(1, 9, dtype=np.int8).reshape(1, 4, 2, 1), ONE)
    inputs = [x, graph.constant(np.ones((1, 3, 1, 1), np.int8), ONE), graph.constant([0], ONE)]
    table = options("DepthwiseConv2D", padding=SAME, strideH=2, strideW=2, depthMultiplier=1)
    expect(runner, graph.ending_in("DEPTHWISE_CONV_2D", inputs, np.int8, ONE, table), [9, 12])


def test_padding_is_the_zero_point(runner: Runner) -> None:
    graph, quant = Graph(), Quant(1, -5)
    x = graph.input(np.int8([1, 2]).reshape(1, 2, 1, 1), quant)
    inputs = [x, graph.constant([2, 1]), graph.constant([[2, 2], [0, 0]])]
    expect(runner, graph.ending_in("SPACE_TO_BATCH_ND", inputs, np.int8, quant), [-5, 1, -5, -5, 2, -5])


def transposed(graph: Graph, shape: int) -> Graph:
    x = graph.input(np.int8([1, 10]).reshape(1, 2, 1, 1), ONE)
    inputs = [shape, graph.constant(np.int8([1, 2, 3, 4]).reshape(1, 4, 1, 1), ONE), x]
    table = options("TransposeConv", padding=SAME, strideH=2, strideW=1)
    graph.ending_in("TRANSPOSE_CONV", inputs, np.int8, ONE, table)
    graph.tensors[-1].shape = [1, 4, 1, 1]
    return graph


def test_transposed_padding_and_stride(runner: Runner) -> None:
    graph = Graph()
    expect(runner, transposed(graph, graph.constant([1, 4, 1, 1])), [2, 13, 24, 30])


def test_a_shape_that_is_an_input_is_followed(runner: Runner) -> None:
    graph = Graph()
    expect(runner, transposed(graph, graph.input(np.int32([1, 4, 1, 1]))), [2, 13, 24, 30])
    graph.samples[0] = np.int32([1, 3, 1, 1])
    expect(runner, graph, [2, 13, 24])


@pytest.mark.parametrize(("centres", "values"), [(True, [10, 30]), (False, [10, 20])])
def test_half_pixel_centres(runner: Runner, centres: bool, values: list[int]) -> None:
    graph = Graph()
    inputs = [graph.input(np.int8([10, 20, 30]).reshape(1, 1, 3, 1), ONE), graph.constant([1, 2])]
    table = options("ResizeNearestNeighbor", halfPixelCenters=centres)
    expect(runner, graph.ending_in("RESIZE_NEAREST_NEIGHBOR", inputs, np.int8, ONE, table), values)


def test_multiplier_above_one(runner: Runner) -> None:
    graph = Graph()
    inputs = [graph.input(np.uint8([1, 2]), ONE), graph.input(np.uint8([3]), ONE)]
    expect(runner, graph.ending_in("MUL", inputs, np.uint8, Quant(0.5), options("Mul")), [6, 12])


def test_weights_after_the_flatbuffer(runner: Runner) -> None:
    graph, weights = Graph(), np.float32([10, 20])
    graph.ending_in(
        "ADD", [graph.input(np.float32([1, 2])), graph.constant(weights)], np.float32, None, options("Add")
    )
    model = assemble(graph)
    model.buffers[1].data, model.buffers[1].offset, model.buffers[1].size = None, 1024, weights.nbytes
    file = pack(model).ljust(1024, b"\0") + weights.tobytes()
    assert (
        runner.run(file, graph.samples, 1)[0].tolist() == litert(file, graph.samples)[0].tolist() == [11, 22]
    )
    assert "truncated" in runner.error(file[:-1])


def test_signature_order_is_not_tensor_order(runner: Runner) -> None:
    graphs = Graph(), Graph()
    for graph, name in zip(graphs, ("SUB", "ADD"), strict=True):
        b, a = graph.input(np.float32([0])), graph.input(np.float32([0]))
        graph.ending_in(name, [a, b], np.float32, None, options(name.title()))
    signatures = [
        Signature(key, {"a": a, "b": b}, {"y": 2}, index) for index, key in enumerate(["less", "more"])
    ]
    model, values = serialize(*graphs, signatures=signatures), [np.float32([5]), np.float32([1])]
    assert runner.run(model, values, 1, "--signature", "less")[0].tolist() == [4]
    assert runner.run(model, values, 1, "--signature", "more")[0].tolist() == [6]
    assert runner.run(model, values, 1)[0].tolist() == litert(model, values)[0].tolist() == [-4]
    assert '["less", "more"]' in runner.error(model, values, "--signature", "other")


def reshaping(target: list[int]) -> bytes:
    graph = Graph()
    inputs = [graph.input(np.zeros((1, 2, 2), np.float32), name="x"), graph.constant(target)]
    return serialize(graph.ending_in("RESHAPE", inputs, np.float32))


def test_resizing(runner: Runner) -> None:
    x = np.arange(12, dtype=np.float32).reshape(3, 2, 2)
    [result] = runner.run(reshaping([-1, 4]), [x], 1, "--shape", "x=3x2x2")
    assert result.tolist() == litert(reshaping([-1, 4]), [x])[0].tolist() == x.reshape(3, 4).tolist()
    assert "operator 0 (RESHAPE" in runner.error(reshaping([1, 4]), [x], "--shape", "x=3x2x2")


def test_shape_arithmetic_follows_a_resized_input(runner: Runner) -> None:
    """What converters write for a flatten with a dynamic batch."""
    graph = Graph()
    x = graph.input(np.zeros((1, 2, 3), np.float32), name="x")
    shape, batch, doubled, target = (graph.tensor(np.int32) for _ in range(4))
    graph.operator("SHAPE", [x], [shape], options("Shape", outType=2))
    bounds = [graph.constant([value]) for value in (0, 1, 1)]
    graph.operator("STRIDED_SLICE", [shape, *bounds], [batch], options("StridedSlice", shrinkAxisMask=1))
    graph.operator("MUL", [batch, graph.constant(2)], [doubled], options("Mul"))
    graph.operator("PACK", [doubled, graph.constant(3)], [target], options("Pack", valuesCount=2))
    model = serialize(graph.ending_in("RESHAPE", [x, target], np.float32))
    value = np.arange(30, dtype=np.float32).reshape(5, 2, 3)
    assert (
        runner.run(model, [value], 1, "--shape", "x=5x2x3")[0].tolist() == litert(model, [value])[0].tolist()
    )


def test_a_channel_whose_shift_is_past_the_limit(runner: Runner) -> None:
    graph, scales = Graph(), Quant([1e-12, 0.5, 0])
    x = graph.input(np.int8([-128, 5, 127]).reshape(1, 3, 1, 1), ONE)
    inputs = [
        x,
        graph.constant(np.ones((3, 1, 1, 1), np.int8), scales),
        graph.constant([2**30, 0, 9], scales),
    ]
    graph.ending_in(
        "CONV_2D", inputs, np.int8, Quant(1, 3), options("Conv2D", padding=VALID, strideH=1, strideW=1)
    )
    expect(runner, graph, [3, -61, 3, 3, 6, 3, 3, 67, 3])


def test_an_average_over_a_very_large_window(runner: Runner) -> None:
    """Means just below a tie, which a division by a reciprocal would round up."""
    x = np.full((1, 201, 201, 2), [32000, -32000], np.int16)
    x.reshape(-1, 2)[: 201 * 201 // 2] += np.int16([1, -1])
    graph, table = (
        Graph(),
        options("Pool2D", padding=VALID, strideH=1, strideW=1, filterHeight=201, filterWidth=201),
    )
    expect(
        runner,
        graph.ending_in("AVERAGE_POOL_2D", [graph.input(x, ONE)], np.int16, ONE, table),
        [32000, -32000],
    )


def test_slices_that_start_where_an_input_says(runner: Runner) -> None:
    graph, x = Graph(), np.arange(24, dtype=np.float32).reshape(4, 6)
    inputs = [
        graph.input(x),
        graph.input(np.int32([-2, 1])),
        graph.input(np.int32([0, 6])),
        graph.constant([1, 2]),
    ]
    graph.ending_in("STRIDED_SLICE", inputs, np.float32, None, options("StridedSlice", shrinkAxisMask=1))
    graph.tensors[-1].shape = [3]
    expect(runner, graph, [13, 15, 17])
    graph.samples[1] = np.int32([0, 3])
    expect(runner, graph, [3, 5])


def test_empty_tensors(runner: Runner) -> None:
    graph = Graph()
    x, nothing = graph.input(np.float32([[1, 2]])), graph.tensor(np.float32)
    graph.operator("SLICE", [x, graph.constant([0, 1]), graph.constant([1, 0])], [nothing])
    expect(
        runner,
        graph.ending_in("CONCATENATION", [nothing, x], np.float32, None, options("Concatenation", axis=1)),
        [1, 2],
    )
