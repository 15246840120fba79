"""Published models with state, and those that LiteRT's reference kernels cannot run."""

import struct
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import OpResolverType
from tflite_builder import Array, Graph, pack, serialize
from tflite_oracle import Runner, difference, litert_steps
from tflite_steps import assert_steps

INPUT_TYPES = {0: np.float32, 3: np.uint8, 7: np.int16, 9: np.int8}


def every_layer(path: Path, count: int) -> tuple[bytes, list[list[Array]], list[str]]:
    """The model with each operator's result as an output, inputs for `count` runs, and the outputs' names."""
    model = schema.ModelT.InitFromPackedBuf(path.read_bytes(), 0)
    graph, model.signatureDefs, model.metadata = model.subgraphs[0], None, None
    graph.outputs = [operator.outputs[0] for operator in graph.operators]
    [port] = (graph.tensors[index] for index in graph.inputs)
    dtype, rng = np.dtype(INPUT_TYPES[port.type]), np.random.default_rng(0)
    low, high = (0, 1) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    noise = (rng.uniform(-0.5, 0.5, port.shape) * rng.random() for _ in range(count))
    steps = [[((low + high) / 2 + (high - low) * part).astype(dtype)] for part in noise]
    return pack(model), steps, [f"operator {index}" for index in range(len(graph.outputs))]


@pytest.mark.parametrize("micro", [False, True], ids=["litert", "micro"])
@pytest.mark.parametrize(
    "name", ["dtln_noise_suppression", "keras_lstm_mnist_ptq", "trained_lstm", "trained_lstm_int8"]
)
def test_lstm_models_over_20_steps(runner: Runner, shared: Path, name: str, micro: bool) -> None:
    assert_steps(runner, *every_layer(shared / f"models/wide/{name}.tflite", 20), micro)


@pytest.mark.parametrize(
    "models",
    [
        [
            "wide/kws_ref_model_float32.tflite",
            "wide/hello_world_float.tflite",
            "wide/hello_world_int8.tflite",
        ],
        pytest.param(["wide"], marks=pytest.mark.long),
    ],
    ids=["small", "all"],
)
def test_wide_models(runner: Runner, race: Callable[..., None], models: list[str]) -> None:
    race(models, f"--target {runner.target}")


def test_keyword_model_over_100_steps(runner: Runner, shared: Path) -> None:
    model, steps, names = every_layer(shared / "models/odd/keyword_scrambled_8bit.tflite", 100)
    assert_steps(runner, model, steps, names, micro=True)

    # The scrambled biases saturate every layer. Without them the results follow the input.
    edited = schema.ModelT.InitFromPackedBuf(model, 0)
    for tensor in edited.subgraphs[0].tensors:
        buffer = edited.buffers[tensor.buffer]
        if tensor.type == schema.TensorType.INT32 and buffer.data is not None:
            buffer.data = np.zeros_like(buffer.data)
    layers = assert_steps(runner, pack(edited), steps, names, micro=True)
    assert all(len(np.unique(layer, axis=0)) > 10 for layer in layers)


def test_person_detect(runner: Runner, shared: Path) -> None:
    assert_steps(runner, *every_layer(shared / "models/odd/person_detect.tflite", 3), micro=True)


def test_selfie_segmentation(runner: Runner, shared: Path) -> None:
    """Its logits too, as the mask of an image without a person is close to 0 everywhere."""
    model = schema.ModelT.InitFromPackedBuf(
        (shared / "models/odd/selfie_segmentation.tflite").read_bytes(), 0
    )
    graph = model.subgraphs[0]
    graph.outputs = [*graph.outputs, graph.operators[-1].inputs[0]]
    rows, columns, channels = np.indices((256, 256, 3))
    image = [np.float32(0.5 + 0.5 * np.sin(rows / 31 + channels) * np.cos(columns / 47))[None]]
    [expected] = litert_steps(pack(model), [image], OpResolverType.AUTO)
    for got, want in zip(runner.run(pack(model), image, 2), expected, strict=True):
        assert difference(got, want, 1e-4) is None


@pytest.mark.parametrize(
    ("padding", "kernel", "extents"), [(1, 2, (8, 6)), (1, 3, (8, 6)), (1, 3, (7, 5)), (2, 3, (9, 7))]
)
def test_transposed_convolution_with_bias(
    runner: Runner, padding: int, kernel: int, extents: tuple[int, int]
) -> None:
    graph, rng = Graph(), np.random.default_rng(0)
    image, weights, bias = (
        rng.normal(size=shape).astype(np.float32) for shape in [(1, 4, 3, 5), (2, kernel, kernel, 5), 2]
    )
    graph.output(graph.tensor(np.float32, shape=(1, *extents, 2)))
    inputs = [graph.input(image), graph.constant(weights), graph.constant(bias)]
    graph.operator(
        "Convolution2DTransposeBias", inputs, graph.outputs, None, struct.pack("<3i", padding, 2, 2)
    )
    runner.check(graph, kernels=OpResolverType.AUTO)


def test_vela_model_is_refused_with_the_reason(runner: Runner, shared: Path) -> None:
    error = runner.error((shared / "models/odd/person_detect_vela.tflite").read_bytes())
    assert '"ethos-u": compiled by Vela for an Ethos-U' in error


def test_other_custom_operators_are_refused_by_name(runner: Runner) -> None:
    graph = Graph()
    graph.output(graph.input(np.float32([1])))
    for name in "FlexErf", "MaxUnpooling2D":
        result = graph.tensor(np.float32, shape=[1])
        graph.operator(name, graph.outputs, [result])
        graph.outputs = [result]
    error = runner.error(serialize(graph))
    assert '"FlexErf": a TensorFlow operator' in error and '"MaxUnpooling2D": a custom operator' in error
