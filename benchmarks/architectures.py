"""Writes float .tflite files with the layers of networks that the corpus lacks. Their weights are random.

python benchmarks/architectures.py FOLDER
"""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

sys.path.append(str(Path(__file__).parent.parent / "conformance" / "tflite"))
from tflite_builder import Graph, options, serialize


@dataclass(frozen=True)
class Image:
    tensor: int
    size: int
    channels: int


class Network:
    def __init__(self, size: int) -> None:
        self.graph, self.random = Graph(), np.random.default_rng(0)
        self.input = Image(self.graph.input(np.zeros((1, size, size, 3), np.float32)), size, 3)

    def apply(self, name: str, operands: list[int], size: int, channels: int, table: Any = None) -> Image:
        result = self.graph.tensor(np.float32, shape=(1, size, size, channels))
        self.graph.operator(name, operands, [result], table)
        return Image(result, size, channels)

    def each(self, name: str, x: Image, *others: Image) -> Image:
        return self.apply(name, [it.tensor for it in (x, *others)], x.size, x.channels)

    def activate(self, x: Image, function: str) -> Image:
        if function == "SWISH":
            return self.each("MUL", x, self.each("LOGISTIC", x))
        return self.each(function, x) if function else x

    def convolve(
        self, x: Image, channels: int | None, taps: int = 1, stride: int = 1, then: str = ""
    ) -> Image:
        """Depthwise unless it is given its channels."""
        shape = (channels, taps, taps, x.channels) if channels else (1, taps, taps, x.channels)
        weights = self.random.normal(0, (taps * taps * (x.channels if channels else 1)) ** -0.5, shape)
        bias = self.random.normal(0, 0.1, channels or x.channels)
        operands = [x.tensor, *(self.graph.constant(it.astype(np.float32)) for it in (weights, bias))]
        fields = {"strideH": stride, "strideW": stride, "fusedActivationFunction": int(then == "RELU")}
        name, table = (
            ("CONV_2D", options("Conv2D", **fields))
            if channels
            else ("DEPTHWISE_CONV_2D", options("DepthwiseConv2D", depthMultiplier=1, **fields))
        )
        result = self.apply(name, operands, -(-x.size // stride), len(bias), table)
        return self.activate(result, "" if then == "RELU" else then)

    def mean(self, x: Image) -> Image:
        operands = [x.tensor, self.graph.constant([1, 2])]
        return self.apply("MEAN", operands, 1, x.channels, options("Reducer", keepDims=True))

    def join(self, *parts: Image) -> Image:
        operands, channels = [it.tensor for it in parts], sum(it.channels for it in parts)
        return self.apply(
            "CONCATENATION", operands, parts[0].size, channels, options("Concatenation", axis=3)
        )

    def bottleneck(self, x: Image, sizes: tuple[int, int, int, int, int], function: str) -> Image:
        wide, squeezed, channels, taps, stride = sizes
        y = x if wide == x.channels else self.convolve(x, wide, then=function)
        y = self.convolve(y, None, taps, stride, function)
        if squeezed:
            hidden = self.convolve(self.mean(y), squeezed, then=function)
            y = self.each("MUL", y, self.convolve(hidden, wide, then="LOGISTIC"))
        y = self.convolve(y, channels)
        return self.each("ADD", x, y) if (x.size, x.channels) == (y.size, y.channels) else y

    def file(self, *outputs: Image) -> bytes:
        self.graph.output(*(it.tensor for it in outputs))
        return serialize(self.graph)


def efficientnet_b0() -> bytes:
    net = Network(224)
    x = net.convolve(net.input, 32, 3, 2, "SWISH")
    stages = [(1, 16, 3, 1, 1), (6, 24, 3, 2, 2), (6, 40, 5, 2, 2), (6, 80, 3, 2, 3), (6, 112, 5, 1, 3)]
    for factor, channels, taps, stride, count in [*stages, (6, 192, 5, 2, 4), (6, 320, 3, 1, 1)]:
        for number in range(count):
            sizes = (factor * x.channels, x.channels // 4, channels, taps, 1 if number else stride)
            x = net.bottleneck(x, sizes, "SWISH")
    return net.file(net.convolve(net.mean(net.convolve(x, 1280, then="SWISH")), 1000))


def mobilenet_v3_large() -> bytes:
    net = Network(224)
    x = net.convolve(net.input, 16, 3, 2, "HARD_SWISH")
    early = [(16, 0, 16, 3, 1), (64, 0, 24, 3, 2), (72, 0, 24, 3, 1), (72, 24, 40, 5, 2)]
    for sizes in early + 2 * [(120, 32, 40, 5, 1)]:
        x = net.bottleneck(x, sizes, "RELU")
    late = [(240, 0, 80, 3, 2), (200, 0, 80, 3, 1), *2 * [(184, 0, 80, 3, 1)], (480, 120, 112, 3, 1)]
    for sizes in [*late, (672, 168, 112, 3, 1), (672, 168, 160, 5, 2), *2 * [(960, 240, 160, 5, 1)]]:
        x = net.bottleneck(x, sizes, "HARD_SWISH")
    x = net.convolve(net.mean(net.convolve(x, 960, then="HARD_SWISH")), 1280, then="HARD_SWISH")
    return net.file(net.convolve(x, 1000))


def yolo_v5_nano() -> bytes:
    net = Network(320)

    def layer(x: Image, channels: int, taps: int = 1, stride: int = 1) -> Image:
        return net.convolve(x, channels, taps, stride, "SWISH")

    def stage(x: Image, channels: int, count: int = 1, residual: bool = False) -> Image:
        y = layer(x, channels // 2)
        for _ in range(count):
            inner = layer(layer(y, y.channels), y.channels, 3)
            y = net.each("ADD", y, inner) if residual else inner
        return layer(net.join(y, layer(x, channels // 2)), channels)

    def doubled(x: Image) -> Image:
        operands = [x.tensor, net.graph.constant([2 * x.size] * 2)]
        return net.apply("RESIZE_NEAREST_NEIGHBOR", operands, 2 * x.size, x.channels)

    levels = [layer(net.input, 16, 6, 2)]
    for channels, count in [(32, 1), (64, 2), (128, 3), (256, 1)]:
        levels.append(stage(layer(levels[-1], channels, 3, 2), channels, count, residual=True))
    pools = [layer(levels[4], 128)]
    for _ in range(3):
        table = options("Pool2D", strideH=1, strideW=1, filterHeight=5, filterWidth=5)
        pools.append(net.apply("MAX_POOL_2D", [pools[-1].tensor], pools[0].size, 128, table))
    top = layer(layer(net.join(*pools), 256), 128)
    middle = layer(stage(net.join(doubled(top), levels[3]), 128), 64)
    heads = [stage(net.join(doubled(middle), levels[2]), 64)]
    for beside in (middle, top):
        heads.append(stage(net.join(layer(heads[-1], beside.channels, 3, 2), beside), 2 * beside.channels))
    return net.file(*(net.convolve(head, 255, then="LOGISTIC") for head in heads))


def transformer() -> bytes:
    """Two encoder layers on 128 tokens."""
    graph, random, tokens, width, heads = Graph(), np.random.default_rng(0), 128, 256, 4

    def apply(name: str, *operands: int, table: Any = None) -> int:
        result = graph.tensor(np.float32)
        graph.operator(name, operands, [result], table)
        return result

    def dense(x: int, inputs: int, outputs: int) -> int:
        shapes = [(outputs, inputs), (outputs,)]
        weights = [graph.constant(random.normal(0, inputs**-0.5, it).astype(np.float32)) for it in shapes]
        return apply("FULLY_CONNECTED", x, *weights, table=options("FullyConnected"))

    def mean(x: int) -> int:
        return apply("MEAN", x, graph.constant([1]), table=options("Reducer", keepDims=True))

    def normalized(x: int) -> int:
        centred = apply("SUB", x, mean(x))
        variance = apply("ADD", mean(apply("SQUARE", centred)), graph.constant(np.float32(1e-5)))
        return apply("MUL", centred, apply("RSQRT", variance))

    def by_head(x: int, order: list[int]) -> int:
        split = apply("RESHAPE", dense(x, width, width), graph.constant([tokens, heads, -1]))
        return apply("TRANSPOSE", split, graph.constant(order))

    def product(left: int, right: int) -> int:
        return apply("BATCH_MATMUL", left, right, table=options("BatchMatMul"))

    x = graph.input(np.zeros((tokens, width), np.float32))
    for _ in range(2):
        scores = product(by_head(x, [1, 0, 2]), by_head(x, [1, 2, 0]))
        mixed = product(apply("SOFTMAX", scores, table=options("Softmax", beta=0.125)), by_head(x, [1, 0, 2]))
        joined = apply(
            "RESHAPE", apply("TRANSPOSE", mixed, graph.constant([1, 0, 2])), graph.constant([tokens, -1])
        )
        x = normalized(apply("ADD", x, dense(joined, width, width)))
        hidden = apply("GELU", dense(x, width, 4 * width), table=options("Gelu"))
        x = normalized(apply("ADD", x, dense(hidden, 4 * width, width)))
    graph.output(x)
    return serialize(graph)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for make in (efficientnet_b0, mobilenet_v3_large, yolo_v5_nano, transformer):
        (folder / f"{make.__name__}.tflite").write_bytes(make())
