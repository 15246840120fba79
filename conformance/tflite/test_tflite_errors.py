"""Models that must be refused, with a message that names the cause and the place."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytest
from tflite_builder import Graph, Quant, assemble, options, pack, serialize
from tflite_oracle import Runner


def dense_model() -> Any:
    graph = Graph()
    inputs = [
        graph.input(np.zeros((1, 4), np.int8), Quant(), "x"),
        graph.constant(np.ones((3, 4), np.int8), Quant()),
    ]
    graph.ending_in(
        "FULLY_CONNECTED",
        [*inputs, graph.constant([0, 0, 0], Quant())],
        np.int8,
        Quant(),
        options("FullyConnected"),
    )
    graph.tensors[-1].name = "logits"
    return assemble(graph)


def tensor(index: int, **fields: object) -> Callable[[Any], None]:
    return lambda model: vars(model.subgraphs[0].tensors[index]).update(fields)


def operator(**fields: object) -> Callable[[Any], None]:
    return lambda model: vars(model.subgraphs[0].operators[0]).update(fields)


PLACE = 'operator 0 (FULLY_CONNECTED "logits"): '
DAMAGE = {
    "the schema version is 9": lambda model: setattr(model, "version", 9),
    "no subgraph": lambda model: setattr(model, "subgraphs", []),
    "outputs: it refers to tensor 7, but there are 4": lambda model: setattr(
        model.subgraphs[0], "outputs", [7]
    ),
    "tensor 1: it refers to buffer 50, but there are 3": tensor(1, buffer=50),
    'tensor 1: "t1" i8[3, 5] needs 15 bytes, but its buffer has 12': tensor(1, shape=[3, 5]),
    "has 12 bytes of data; expected 48": tensor(1, type=13),
    "tensor 0: axis 1 has the negative extent -4": tensor(0, shape=[1, -4]),
    "is too large; the limits are": tensor(0, shape=[2**30, 2**30, 2**30]),
    "rank 40; the limit is 16": tensor(0, shape=[1] * 40),
    "tensor 0: 99 is not the code of an element type": tensor(0, type=99),
    "operator 0: it refers to operator code 5": operator(opcodeIndex=5),
    "operator 0: it refers to tensor 9": operator(inputs=[0, 9]),
    PLACE + "input 1 is missing": operator(inputs=[0]),
    PLACE + 'tensor 3 ("logits" i8[]) is not an input, a constant or the result': operator(inputs=[3, 1]),
    PLACE + "it lists 2 outputs; expected 1": operator(outputs=[3, 3]),
    PLACE + "the input i8[1,5] does not make rows of 4": tensor(0, shape=[1, 5]),
    PLACE + "its bias has 2 elements; expected 3": tensor(2, shape=[2]),
    "have 2 scales; expected 1, or 3 (one per output channel)": tensor(1, quantization=Quant([1, 2]).table()),
    PLACE + 'tensor "x" i8[1, 4] has 0 scales': tensor(0, quantization=None),
    "has the scale 0; expected one above 0": tensor(3, quantization=Quant(0).table()),
    "have the scale NaN": tensor(1, quantization=Quant(np.nan).table()),
    "has the zero point 300": tensor(0, quantization=Quant(1, 300).table()),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_an_inconsistent_model(runner: Runner, message: str) -> None:
    model = dense_model()
    DAMAGE[message](model)
    assert message in runner.error(pack(model))


def test_a_truncated_model(runner: Runner) -> None:
    file = pack(dense_model())
    for length in (8, 30, len(file) // 2, len(file) - 8):
        assert "truncated" in runner.error(file[:length])


def test_a_result_that_is_too_large(runner: Runner) -> None:
    graph = Graph()
    graph.ending_in(
        "TILE", [graph.constant(np.ones((2, 2), np.float32)), graph.constant([2**20, 2**20])], np.float32
    )
    message = runner.error(serialize(graph))
    assert "operator 0 (TILE" in message and "too large" in message


def test_a_small_file_cannot_ask_for_huge_constants(runner: Runner) -> None:
    graph = Graph()
    graph.ending_in("RANGE", [graph.constant(value) for value in (0, 500_000_000, 1)], np.int32)
    assert "the limit of 256 MiB" in runner.error(serialize(graph))


def test_everything_unsupported_is_listed_together(runner: Runner) -> None:
    graph = Graph()
    value = graph.input(np.zeros(4, np.float32))
    for name in ("FlexErf", "RELU", "MyKernel", "UNIQUE", "MyKernel"):
        graph.operator(name, [value], [value := graph.tensor(np.float32, shape=[4])])
    graph.ending_in("TRANSPOSE", [value, graph.input(np.int32([0]))], np.float32)
    graph.ending_in("SIN", [graph.input(np.zeros(2, np.float64), name="wide")], np.float64)
    message = runner.error(serialize(graph))
    for line in (
        '"FlexErf": a TensorFlow operator; convert with built-in operators only (operator 0)',
        '"MyKernel": a custom operator (operator 2, operator 4)',
        "UNIQUE: the shape of its output depends on the data (operator 3)",
        "TRANSPOSE: a permutation computed at run time (operator 5)",
        "SIN: the type f64 (operator 6)",
        'inputs and outputs of type f64 (input "wide"',
    ):
        assert line in message
    assert "RELU" not in message


@pytest.mark.parametrize(
    ("name", "second", "message"),
    [
        ("GATHER", [3], "an index is out of range"),
        ("GATHER", [-1], "an index is out of range"),
        ("FLOOR_DIV", [0], "it divides by zero"),
        ("POW", [-1], "negative power"),
    ],
)
def test_data_that_stops_litert_stops_the_run(
    runner: Runner, name: str, second: list[int], message: str
) -> None:
    graph = Graph()
    graph.ending_in(name, [graph.input(np.int32([1, 2, 3])), graph.input(np.int32(second))], np.int32)
    found = runner.error(serialize(graph), graph.samples)
    assert message in found and f"operator 0 ({name}" in found


def test_a_shape_for_an_unknown_input(runner: Runner) -> None:
    assert 'the inputs are ["x"]' in runner.error(pack(dense_model()), [], "--shape", "y=1x4")
