"""Shapes that depend on data, through the command and through `Interpreter`, against LiteRT."""

import subprocess
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pytest
from test_tflite_control import add, apply, counts_to_second, loop, subgraph
from tflite_builder import Array, Graph, options, serialize
from tflite_oracle import Runner, difference, litert, litert_steps

VALUES = np.float32([[3, -1, 4, -1.5, 5, 9], [-2, 6, -5, 3.5, 0, 8]])
Case = tuple[list[Graph], list[list[Array]]]


def top_k() -> Case:
    graph, inputs = subgraph(VALUES, np.array(2, np.int32))
    graph.output(graph.tensor(np.float32, shape=[2, 2]), graph.tensor(np.int32, shape=[2, 2]))
    graph.operator("TOPK_V2", inputs, graph.outputs)
    return [graph], [[VALUES, np.array(count, np.int32)] for count in (2, 5, 1, 5)]


def mask() -> Case:
    graph, [x] = subgraph(VALUES)
    positive = apply(graph, "GREATER", [x, graph.constant(np.float32(0))], dtype=np.bool_)
    places = apply(graph, "WHERE", [positive], dtype=np.int64)
    graph.output(places, apply(graph, "SQRT", [apply(graph, "GATHER_ND", [x, places])]))
    return [graph], [[VALUES], [-VALUES], [VALUES - 8], [abs(VALUES) + 1]]


def sizes() -> Case:
    """Each size is needed after another, and the input outlives both cuts."""
    graph, (x, size) = subgraph(VALUES, np.int32([1, 3]))
    part = apply(graph, "SLICE", [x, graph.constant([0, 1]), size])
    turned = apply(graph, "REVERSE_V2", [size, graph.constant([0])], dtype=np.int32)
    graph.output(apply(graph, "RESHAPE", [part, turned]), apply(graph, "TILE", [x, size]))
    return [graph], [[VALUES, np.int32(size)] for size in ([1, 3], [2, 5], [2, 1])]


def growing() -> Case:
    like = [np.array(0, np.int32), np.array(3, np.int32), VALUES, VALUES]
    main, (limit, x) = subgraph(*like[1:3])
    grown = loop(main, [main.constant(0), limit, x, x], like)[2]
    main.output(add(main, grown, grown))
    body, (counter, limit, grown, x) = subgraph(*like)
    twice = add(body, x, x)
    longer = apply(body, "CONCATENATION", [grown, twice], options("Concatenation", axis=0))
    body.output(add(body, counter, body.constant(1), np.int32), limit, longer, twice)
    steps = [[np.array(rounds, np.int32), VALUES] for rounds in (3, 0, 12, 5)]
    return [main, counts_to_second(*like), body], steps


CASES = pytest.mark.parametrize("case", [top_k, mask, sizes, growing])


def assert_same(results: list[Array], expected: list[Array]) -> None:
    assert [difference(*pair) for pair in zip(results, expected, strict=True)] == [None] * len(expected)


@CASES
def test_the_command(runner: Runner, case: Callable[[], Case]) -> None:
    graphs, steps = case()
    model = serialize(*graphs)
    for inputs in steps[1:3]:
        assert_same(runner.run(model, inputs, len(graphs[0].outputs)), litert(model, inputs))


@CASES
def test_the_interpreter(case: Callable[[], Case]) -> None:
    from tosac.interpreter import Interpreter

    graphs, steps = case()
    model = serialize(*graphs)
    interpreter = Interpreter(model_content=model)
    interpreter.allocate_tensors()
    for inputs, expected in zip(steps, litert_steps(model, steps), strict=True):
        for detail, value in zip(interpreter.get_input_details(), inputs, strict=True):
            interpreter.set_tensor(detail["index"], value)
        interpreter.invoke()
        details = interpreter.get_output_details()
        assert_same([interpreter.get_tensor(detail["index"]) for detail in details], expected)
        assert [tuple(detail["shape"]) for detail in details] == [array.shape for array in expected]


def test_an_open_input_takes_its_arrays_shape(runner: Runner) -> None:
    [graph], _ = mask()
    graph.tensors[0].shape, graph.tensors[0].shapeSignature = [2, 1], [2, -1]
    model = serialize(graph)
    assert_same(runner.run(model, [VALUES], 2), litert(model, [VALUES]))


def test_a_count_that_is_too_large_is_named(runner: Runner) -> None:
    graphs, _ = top_k()
    message = runner.error(serialize(*graphs), [VALUES, np.array(7, np.int32)])
    assert "TOPK_V2" in message and "the largest 7 of rows of 6" in message


def test_one_graph_names_what_would_need_a_cut(runner: Runner, tmp_path: Path) -> None:
    (path := tmp_path / "model.tflite").write_bytes(serialize(*growing()[0]))
    command = [runner.binary, "compile", path, "--emit", "plan"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (
        done.returncode == 1 and "a loop of unknown length that turns f32[2,6] into f32[4,6]" in done.stderr
    )
