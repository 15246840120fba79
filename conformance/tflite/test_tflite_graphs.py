"""Seeded random networks against LiteRT: the chains, branches and shared tensors that a compiler fuses."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytest
from tflite_builder import SAME, VALID, Graph, Quant, options, serialize
from tflite_cases_elementwise import activation
from tflite_cases_windows import Layer, strided
from tflite_oracle import Runner
from tflite_random import Case


@dataclass(frozen=True)
class Image:
    tensor: int
    shape: list[int]
    quant: Quant | None


class Network:
    def __init__(self, graph: Graph, kind: str, seed: int) -> None:
        self.case = case = Case(graph, "network", kind, seed)
        shape, quant = (
            [case.pick(1, 1, 2, 3), *case.shape(2, 2, 14), case.pick(1, 3, 8, 16, 21)],
            case.quant(),
        )
        self.images = [Image(case.input(shape, quant), shape, quant)]
        steps = (
            [self.convolve] * 4
            + [self.combine] * 3
            + [self.pool, self.pad, self.activate, self.join, self.mean]
        )
        steps += [self.resize, self.dense]
        for _ in range(case.integer(3, 8)):
            case.pick(*steps)(
                case.pick(self.images[-1], self.images[-1], self.images[-1], case.pick(*self.images))
            )
        used = {tensor for _, operator in graph.operators for tensor in operator.inputs}
        graph.output(
            *(
                image.tensor
                for image in self.images[1:]
                if image.tensor not in used or case.integer(0, 7) == 0
            )
        )

    def add(self, name: str, inputs: list[int], table: Any, shape: list[int], quant: Quant | None) -> None:
        graph = self.case.graph
        result = graph.tensor(
            self.case.dtype, quant, name=f"{self.case.name}, step {len(self.images)} ({name})"
        )
        graph.operator(name, inputs, [result], table)
        self.images.append(Image(result, shape, quant))

    def layer(self, name: str, x: Image, weights: list[int], axis: int, depth: int) -> Layer:
        self.case.operator = name
        return Layer(self.case, weights, axis, depth, x.quant)

    def window(self, x: Image, table: Any, dilation: int = 1) -> tuple[list[int], list[int]]:
        """Fills in the options of a window, and returns its size and the output's."""
        case = self.case
        kernel, stride = [case.pick(1, 3, 3, 2, 5)] * 2, case.pick(1, 1, 2)
        fits = (kernel[0] - 1) * dilation < min(x.shape[1:3])
        table.padding, table.strideH, table.strideW = case.pick(SAME, VALID if fits else SAME), stride, stride
        table.fusedActivationFunction = activation(case)
        return kernel, strided(x.shape[1:3], kernel, [stride] * 2, [dilation] * 2, table.padding)

    def convolve(self, x: Image) -> None:
        case, channels, dilation = self.case, x.shape[3], self.case.pick(1, 1, 1, 2)
        name, table = case.pick(
            ("CONV_2D", options("Conv2D")), ("DEPTHWISE_CONV_2D", options("DepthwiseConv2D"))
        )
        table.dilationHFactor = table.dilationWFactor = dilation
        kernel, image = self.window(x, table, dilation)
        if name == "CONV_2D":
            outputs = case.pick(channels, channels, 5, 16, 24)
            layer = self.layer(name, x, [outputs, *kernel, channels], 0, math.prod(kernel) * channels)
            table.quantizedBiasType = layer.bias_type
        else:
            table.depthMultiplier = case.pick(1, 1, 1, 2)
            outputs = channels * table.depthMultiplier
            layer = self.layer(name, x, [1, *kernel, outputs], 3, math.prod(kernel))
        self.add(
            name, [x.tensor, layer.weights, *layer.rest()], table, [x.shape[0], *image, outputs], layer.output
        )

    def dense(self, x: Image) -> None:
        units = self.case.pick(x.shape[3], 10)
        layer = self.layer("FULLY_CONNECTED", x, [units, x.shape[3]], 0, x.shape[3])
        table = options("FullyConnected", keepNumDims=True, quantizedBiasType=layer.bias_type)
        self.add(
            "FULLY_CONNECTED",
            [x.tensor, layer.weights, layer.bias],
            table,
            [*x.shape[:3], units],
            layer.output,
        )

    def combine(self, x: Image) -> None:
        case, name = self.case, self.case.pick("ADD", "ADD", "SUB", "MUL")
        fitting = [
            other
            for other in self.images
            if all(b in (1, a) for a, b in zip(x.shape, other.shape, strict=True))
        ]
        constant = case.graph.constant(case.values(case.broadcast_to(x.shape)), case.quant())
        table = options(name.title(), fusedActivationFunction=activation(case))
        if name != "MUL":
            table.potScaleInt16 = False
        self.add(
            name,
            [x.tensor, case.pick(constant, *(other.tensor for other in fitting * 2))],
            table,
            x.shape,
            case.quant(10),
        )

    def pool(self, x: Image) -> None:
        table = options("Pool2D")
        (table.filterHeight, table.filterWidth), image = self.window(x, table)
        self.add(
            self.case.pick("MAX_POOL_2D", "AVERAGE_POOL_2D"),
            [x.tensor],
            table,
            [x.shape[0], *image, x.shape[3]],
            x.quant,
        )

    def pad(self, x: Image) -> None:
        amounts = [
            [0, 0],
            *([self.case.integer(0, 2) for _ in range(2)] for _ in range(2)),
            [0, self.case.pick(0, 0, 3)],
        ]
        shape = [extent + sum(sides) for extent, sides in zip(x.shape, amounts, strict=True)]
        self.add("PAD", [x.tensor, self.case.ints(amounts)], None, shape, x.quant)

    def activate(self, x: Image) -> None:
        name = self.case.pick("RELU", "RELU6", "LEAKY_RELU", "GELU")
        table = {"LEAKY_RELU": options("LeakyRelu", alpha=0.2), "GELU": options("Gelu")}.get(name)
        self.add(name, [x.tensor], table, x.shape, self.case.pick(x.quant, self.case.quant()))

    def join(self, x: Image) -> None:
        parts = [other for other in self.images if other.shape[:3] == x.shape[:3] and other.quant is x.quant]
        other = self.case.pick(*parts)
        shape = [*x.shape[:3], x.shape[3] + other.shape[3]]
        self.add("CONCATENATION", [x.tensor, other.tensor], options("Concatenation", axis=3), shape, x.quant)

    def mean(self, x: Image) -> None:
        inputs, table = [x.tensor, self.case.ints([1, 2])], options("Reducer", keepDims=True)
        self.add("MEAN", inputs, table, [x.shape[0], 1, 1, x.shape[3]], self.case.quant(2))

    def resize(self, x: Image) -> None:
        size = self.case.pick(
            [min(2 * extent, 20) for extent in x.shape[1:3]], self.case.pick(*self.images).shape[1:3]
        )
        inputs, table = (
            [x.tensor, self.case.ints(size)],
            options("ResizeBilinear", halfPixelCenters=self.case.flip()),
        )
        self.add("RESIZE_BILINEAR", inputs, table, [x.shape[0], *size, x.shape[3]], x.quant)


LONG = [pytest.param(range(first, first + 20), marks=pytest.mark.long) for first in range(5, 205, 20)]


@pytest.mark.parametrize("seeds", [range(5), *LONG], ids=lambda seeds: f"from {seeds.start}")
@pytest.mark.parametrize("kind", ["f32", "i8", "u8", "i16"])
def test_random_networks(runner: Runner, kind: str, seeds: range) -> None:
    graph = Graph()
    for seed in seeds:
        Network(graph, kind, seed)
    # Errors add up along a chain, so floats get the bound that whole models do.
    runner.check(graph, tolerance=1e-4)


@pytest.mark.parametrize("masked", [0.0, -np.inf])
def test_attention_is_one_kernel(runner: Runner, tosac, tmp_path, masked: float) -> None:
    rng, graph = np.random.default_rng(0), Graph()

    def apply(name, operands, table=None):
        graph.operator(name, operands, [result := graph.tensor(np.float32)], table)
        return result

    queries, keys, values = (graph.input(rng.normal(size=[2, 3, 20, 8]).astype("f")) for _ in range(3))
    mask = np.where(rng.random([2, 1, 1, 20]) < [[[[0.3]]], [[[1]]]], masked, 0).astype("f")
    scores = apply("BATCH_MATMUL", [queries, keys], options("BatchMatMul", adjY=True))
    scores = apply("MUL", [scores, graph.constant(np.float32(0.3))], options("Mul"))
    scores = apply("ADD", [scores, graph.input(mask)], options("Add"))
    weights = apply("SOFTMAX", [scores], options("Softmax", beta=1.0))
    graph.output(apply("BATCH_MATMUL", [weights, values], options("BatchMatMul")))
    runner.check(graph)
    (tmp_path / "model.tflite").write_bytes(serialize(graph))
    plan = tosac("compile", tmp_path / "model.tflite", "--emit=plan", "--target=x86-avx2").stdout
    assert "attention" in plan and "contraction" not in plan
