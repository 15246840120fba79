"""Recurrent layers over several runs, against LiteRT's reference kernels and TFLite Micro."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pytest
import tflite_cases_recurrent as cases
from tflite_builder import Graph, serialize
from tflite_oracle import Runner
from tflite_random import Case
from tflite_steps import check_steps

Build = Callable[..., None]
SEQUENCE_LSTM = "UNIDIRECTIONAL_SEQUENCE_LSTM"
FLOAT_LAYERS: dict[str, Build] = {
    "LSTM": cases.lstm,
    SEQUENCE_LSTM: cases.lstm,
    "BIDIRECTIONAL_SEQUENCE_LSTM": cases.bidirectional_lstm,
    "RNN": cases.rnn,
    "UNIDIRECTIONAL_SEQUENCE_RNN": cases.rnn,
    "BIDIRECTIONAL_SEQUENCE_RNN": cases.rnn,
    "SVDF": cases.svdf,
}
SEEDS = [range(6), pytest.param(range(6, 60), marks=pytest.mark.long)]


def layers(build: Build, operator: str, kind: str, seeds: range, micro: bool = False) -> Graph:
    graph = Graph()
    for seed in seeds:
        build(Case(graph, operator, kind, seed, micro))
    return graph


@pytest.mark.parametrize("seeds", SEEDS)
@pytest.mark.parametrize("operator", FLOAT_LAYERS)
def test_float(runner: Runner, operator: str, seeds: range) -> None:
    check_steps(runner, layers(FLOAT_LAYERS[operator], operator, "f32", seeds))


@pytest.mark.parametrize("operator", FLOAT_LAYERS)
def test_dynamic_range(runner: Runner, operator: str) -> None:
    check_steps(runner, layers(partial(FLOAT_LAYERS[operator], dynamic=True), operator, "f32", range(6)))


@pytest.mark.parametrize("seeds", SEEDS)
@pytest.mark.parametrize("operator", ["LSTM", SEQUENCE_LSTM, "SVDF"])
def test_integer(runner: Runner, operator: str, seeds: range) -> None:
    check_steps(runner, layers(FLOAT_LAYERS[operator], operator, "i8", seeds), count=6)


@pytest.mark.parametrize("seeds", SEEDS)
@pytest.mark.parametrize(
    ("operator", "kind"),
    [(SEQUENCE_LSTM, "f32"), (SEQUENCE_LSTM, "i8"), (SEQUENCE_LSTM, "i16"), ("SVDF", "f32"), ("SVDF", "i8")],
)
def test_micro(runner: Runner, operator: str, kind: str, seeds: range) -> None:
    check_steps(
        runner, layers(FLOAT_LAYERS[operator], operator, kind, seeds, micro=True), count=6, micro=True
    )


@pytest.mark.parametrize("seeds", SEEDS)
@pytest.mark.parametrize("kind", ["f32", "u8"])
def test_basic_kernel(runner: Runner, kind: str, seeds: range) -> None:
    runner.check(layers(cases.basic_lstm, "LSTM", kind, seeds))


def test_state_starts_afresh_for_each_sample_unless_kept(runner: Runner) -> None:
    graph = layers(cases.lstm, SEQUENCE_LSTM, "i8", range(1))
    twice = [np.stack([graph.samples[0]] * 2)]
    fresh, kept = (runner.run(serialize(graph), twice, 3, *flags)[1] for flags in ([], ["--keep-state"]))
    assert np.array_equal(fresh[0], fresh[1]) and np.array_equal(kept[0], fresh[0])
    assert not np.array_equal(kept[1], kept[0])


@pytest.mark.parametrize(
    ("position", "edit", "message"),
    [
        (18, {"isVariable": False}, "is not an input, a constant or the result"),
        (19, {"shape": [7, 1]}, "its state (input 19) is i16[7,1]"),
        (6, {"shape": [1, 1]}, "input 6 is i8[1,1]; expected the shape"),
    ],
)
def test_inconsistent_lstm(runner: Runner, position: int, edit: dict[str, object], message: str) -> None:
    graph = layers(cases.lstm, SEQUENCE_LSTM, "i8", range(1))
    vars(graph.tensors[graph.operators[0][1].inputs[position]]).update(edit)
    error = runner.error(serialize(graph))
    assert message in error and SEQUENCE_LSTM in error
