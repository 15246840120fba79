"""Trains the digit classifier with NumPy and writes digits.tflite, labels.txt and seven.png beside this file.

Needs the packages in conformance/requirements.txt. Takes about a minute.
"""

import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from drawing import draw, samples
from numpy.typing import NDArray

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parents[1] / "conformance" / "tflite"))
from tflite_builder import RELU, VALID, Graph, Quant, options, serialize  # noqa: E402

Floats = NDArray[np.float32]

SIDE = 28
LABELS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
# Kernel side, stride and output channels. The last layer sees all of its 3x3 input, so it is a dense layer.
LAYERS = [(4, 2, 16), (3, 2, 32), (2, 2, 48), (3, 1, len(LABELS))]
BATCH = 64
EPOCHS = 12


@dataclass
class Layer:
    """A convolution without padding. Its weights are [output channel, row, column, input channel]."""

    weights: Floats
    bias: Floats
    stride: int

    def patches(self, x: Floats) -> Floats:
        """The window under each output pixel, flattened."""
        side, step = self.weights.shape[1], self.stride
        span = x.shape[1] - side + 1
        taps = [
            x[:, top : top + span : step, left : left + span : step] for top, left in np.ndindex(side, side)
        ]
        return np.concatenate(taps, axis=-1)

    def forward(self, x: Floats) -> Floats:
        return np.tensordot(self.patches(x), self.weights.reshape(len(self.bias), -1).T, 1) + self.bias

    def backward(self, x: Floats, dy: Floats) -> tuple[Floats, list[Floats]]:
        """The gradient of the input, and those of the weights and the bias."""
        dweights = np.tensordot(dy, self.patches(x), ([0, 1, 2], [0, 1, 2])).reshape(self.weights.shape)
        dx, step, span = np.zeros_like(x), self.stride, self.stride * dy.shape[1]
        for row, column in np.ndindex(self.weights.shape[1:3]):
            tap = np.tensordot(dy, self.weights[:, row, column], 1)
            dx[:, row : row + span : step, column : column + span : step] += tap
        return dx, [dweights, dy.sum((0, 1, 2))]


def activations(layers: list[Layer], pixels: NDArray[np.uint8]) -> list[Floats]:
    """The input, each hidden layer after its ReLU, and the logits."""
    values = [(pixels.astype(np.float32) - 128) / 128]
    for layer in layers[:-1]:
        values.append(np.maximum(layer.forward(values[-1]), 0))
    return [*values, layers[-1].forward(values[-1])]


def gradients(layers: list[Layer], pixels: NDArray[np.uint8], digits: NDArray[np.int64]) -> list[Floats]:
    """Of the mean cross-entropy, for each layer's weights and bias in turn."""
    *inputs, logits = activations(layers, pixels)
    dy = np.exp(logits - logits.max(-1, keepdims=True))
    dy /= dy.sum(-1, keepdims=True)
    dy[np.arange(len(digits)), 0, 0, digits] -= 1
    dy /= len(digits)
    found: list[Floats] = []
    for layer, x in zip(reversed(layers), reversed(inputs), strict=True):
        dx, own = layer.backward(x, dy)
        dy, found = dx * (x > 0), own + found
    return found


def train(pixels: NDArray[np.uint8], digits: NDArray[np.int64], rng: np.random.Generator) -> list[Layer]:
    """Adam, with a rate that falls to nothing."""
    layers, channels = [], 1
    for side, stride, width in LAYERS:
        weights = rng.normal(0, np.sqrt(2 / (side * side * channels)), (width, side, side, channels))
        layers.append(Layer(weights.astype(np.float32), np.zeros(width, np.float32), stride))
        channels = width
    parameters = [array for layer in layers for array in (layer.weights, layer.bias)]
    moments = [(np.zeros_like(array), np.zeros_like(array)) for array in parameters]
    batches = np.concatenate([rng.permutation(len(digits)) for _ in range(EPOCHS)]).reshape(-1, BATCH)
    for step, batch in enumerate(batches):
        rate = 0.005 * (1 - step / len(batches))
        found = gradients(layers, pixels[batch], digits[batch])
        for array, gradient, (mean, square) in zip(parameters, found, moments, strict=True):
            mean += 0.1 * (gradient - mean)
            square += 0.01 * (gradient**2 - square)
            array -= rate * mean / (np.sqrt(square) + 1e-8)
    return layers


def covering(values: Floats) -> tuple[float, int]:
    """The scale and zero point with which int8 spans these values."""
    low, high = min(float(values.min()), 0), float(values.max())
    scale = (high - low) / 255
    return scale, round(-128 - low / scale)


def quantize(layers: list[Layer], calibration: NDArray[np.uint8]) -> bytes:
    """The int8 model. Its input is a pixel's value less 128."""
    graph, scale = Graph(), 1 / 128
    x = graph.input(np.zeros((1, SIDE, SIDE, 1), np.int8), Quant(scale), "picture")
    for number, (layer, y) in enumerate(zip(layers, activations(layers, calibration)[1:], strict=True), 1):
        steps = np.abs(layer.weights).max((1, 2, 3)) / 127
        weights = np.rint(layer.weights / steps[:, None, None, None]).astype(np.int8)
        bias = graph.constant(np.rint(layer.bias / (scale * steps)).astype(np.int32), Quant(scale * steps))
        scale, zero_point = covering(y)
        if number < len(layers):
            kind, name, shape = "CONV_2D", f"conv{number}", (1, *y.shape[1:])
            strides = {"strideH": layer.stride, "strideW": layer.stride}
            table = options("Conv2D", padding=VALID, fusedActivationFunction=RELU, **strides)
        else:
            kind, name, shape = "FULLY_CONNECTED", "logits", (1, len(LABELS))
            weights, table = weights.reshape(len(LABELS), -1), options("FullyConnected")
        result = graph.tensor(np.int8, Quant(scale, zero_point), shape, name)
        graph.operator(kind, [x, graph.constant(weights, Quant(steps)), bias], [result], table)
        x = result
    scores = graph.tensor(np.int8, Quant(1 / 256, -128), (1, len(LABELS)), "scores")
    graph.operator("SOFTMAX", [x], [scores], options("Softmax", beta=1.0))
    graph.output(scores)
    return serialize(graph)


def accuracy(model: bytes, pixels: NDArray[np.uint8], digits: NDArray[np.int64]) -> float:
    litert = Interpreter(model_content=model, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    litert.allocate_tensors()
    right = 0
    for picture, digit in zip((pixels ^ 128).view(np.int8), digits, strict=True):
        litert.set_tensor(litert.get_input_details()[0]["index"], picture[None])
        litert.invoke()
        right += litert.get_tensor(litert.get_output_details()[0]["index"]).argmax() == digit
    return right / len(digits)


def main() -> None:
    rng = np.random.default_rng(0)
    pixels, digits = samples(400 * BATCH, SIDE, rng)
    model = quantize(train(pixels, digits, rng), pixels[:1000])
    (HERE / "digits.tflite").write_bytes(model)
    (HERE / "labels.txt").write_text("\n".join(LABELS) + "\n")
    draw(7, 4 * SIDE, np.random.default_rng(7)).save(HERE / "seven.png")
    print(f"{accuracy(model, *samples(2000, SIDE, rng)):.1%} right on 2000 fresh drawings, in LiteRT")
    print(f"{len(model)} bytes")


if __name__ == "__main__":
    main()
