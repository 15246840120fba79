"""Float layers whose weights are stored in fewer bits, in a file large enough to be mapped."""

import re

import numpy as np
import pytest
from tflite_builder import ABSENT, RELU6, Graph, Quant, options, serialize
from tflite_oracle import Runner


def dequantized(graph: Graph, kind: str, shape: list[int], axis: int) -> int:
    rng = np.random.default_rng(len(graph.tensors))
    scales = rng.uniform(0.001, 0.004, shape[axis])
    if kind == "f16":
        stored = graph.constant(rng.normal(0, 0.1, shape).astype(np.float16))
    elif kind == "u8":
        stored = graph.constant(rng.integers(0, 256, shape, np.uint8), Quant(0.002, 0))
    elif kind == "i4":
        stored = graph.constant(rng.integers(-8, 8, shape, np.int8), Quant(scales, 0, axis), "INT4")
    else:
        stored = graph.constant(rng.integers(-128, 128, shape, np.int8), Quant(scales, 0, axis))
    weights = graph.tensor(np.float32, shape=shape)
    graph.operator("DEQUANTIZE", [stored], [weights])
    return weights


@pytest.mark.parametrize("kind", ["f16", "i8", "u8", "i4"])
def test_layers(runner: Runner, kind: str) -> None:
    graph, rng = Graph(), np.random.default_rng(0)
    graph.constant(np.zeros(1 << 20, np.int8))

    def layer(name: str, shape: list[int], weights: list[int], axis: int, table: object, *bias: int) -> None:
        x = graph.input(rng.normal(size=shape).astype(np.float32))
        graph.ending_in(name, [x, dequantized(graph, kind, weights, axis), *bias], np.float32, table=table)

    layer("FULLY_CONNECTED", [1, 300], [250, 300], 0, options("FullyConnected"), ABSENT)
    layer("FULLY_CONNECTED", [2, 301], [125, 301], 0, options("FullyConnected"), ABSENT)
    layer("BATCH_MATMUL", [2, 200], [200, 170], 1, options("BatchMatMul"))
    layer("BATCH_MATMUL", [1, 200], [200, 170], 0, options("BatchMatMul"))
    window = {"strideH": 1, "strideW": 1, "fusedActivationFunction": RELU6}
    bias = graph.constant(rng.random(32, np.float32))
    layer("CONV_2D", [1, 9, 9, 16], [32, 3, 3, 16], 0, options("Conv2D", **window), bias)
    depthwise = options("DepthwiseConv2D", depthMultiplier=1, **window)
    layer("DEPTHWISE_CONV_2D", [1, 5, 5, 32], [1, 3, 3, 32], 3, depthwise, bias)
    runner.check(graph)


@pytest.mark.parametrize(("kind", "bits"), [("f16", 16), ("i8", 8), ("i4", 4)])
def test_they_stay_narrow(tosac, tmp_path, kind: str, bits: int) -> None:
    graph, model, shape = Graph(), tmp_path / "dense.tflite", [256, 512]
    inputs = [graph.input(np.zeros((1, 512), np.float32)), dequantized(graph, kind, shape, 0), ABSENT]
    graph.ending_in("FULLY_CONNECTED", inputs, np.float32, table=options("FullyConnected"))
    model.write_bytes(serialize(graph))
    report = tosac("compile", model, "--target", "x86-avx2", "--emit", "c", "-o", tmp_path).stdout
    [stored] = re.findall(r"([\d,]+) bytes of constants", report)
    assert 1 <= int(stored.replace(",", "")) / (256 * 512 * bits / 8) < 1.1
