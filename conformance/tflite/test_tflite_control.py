"""Branches, loops, composites and resource variables, against LiteRT."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytest
from numpy.typing import DTypeLike
from tflite_builder import ABSENT, Array, Graph, options, serialize
from tflite_oracle import Runner
from tflite_steps import assert_steps, check_steps

ROW = np.float32([[0.5, -1, 2]])
MATRIX = np.float32([[0.1, 0.2, -0.3], [0.5, -0.4, 0.2], [0.3, 0.3, 0.1]])


def apply(
    graph: Graph, name: str, inputs: Sequence[int], table: Any = None, dtype: DTypeLike = np.float32
) -> int:
    result = graph.tensor(dtype)
    graph.operator(name, inputs, [result], table)
    return result


def subgraph(*samples: Array) -> tuple[Graph, list[int]]:
    graph = Graph()
    return graph, [graph.input(sample) for sample in samples]


def add(graph: Graph, left: int, right: int, dtype: DTypeLike = np.float32) -> int:
    return apply(graph, "ADD", [left, right], options("Add"), dtype)


def dense(graph: Graph, x: int, weights: int) -> int:
    return apply(graph, "FULLY_CONNECTED", [x, weights, ABSENT], options("FullyConnected"))


def call(graph: Graph, name: str, inputs: Sequence[int], like: Sequence[Array], table: Any) -> list[int]:
    outputs = [graph.tensor(sample.dtype, shape=sample.shape) for sample in like]
    graph.operator(name, inputs, outputs, table)
    return outputs


def loop(graph: Graph, inputs: Sequence[int], like: Sequence[Array]) -> list[int]:
    return call(graph, "WHILE", inputs, like, options("While", condSubgraphIndex=1, bodySubgraphIndex=2))


def counts_to_second(*samples: Array) -> Graph:
    """The test of a loop whose first two values are a counter and its limit."""
    test, (counter, limit, *_) = subgraph(*samples)
    test.output(apply(test, "LESS", [counter, limit], dtype=np.bool_))
    return test


def branches() -> tuple[Graph, Graph]:
    then, (x, weights) = subgraph(ROW, MATRIX)
    then.output(dense(then, x, weights))
    otherwise, (x, _) = subgraph(ROW, MATRIX)
    otherwise.output(add(otherwise, x, x))
    return then, otherwise


IF = options("If", thenSubgraphIndex=1, elseSubgraphIndex=2)


@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.parametrize("holds", [False, True])
def test_if(runner: Runner, holds: bool, constant: bool) -> None:
    main, [x] = subgraph(ROW)
    condition = (main.constant if constant else main.input)(np.array([holds]))
    main.output(*call(main, "IF", [condition, x, main.constant(MATRIX)], [ROW], IF))
    runner.check(main, *branches())


@pytest.mark.parametrize("holds", [False, True])
def test_branches_may_differ_in_shape(runner: Runner, holds: bool) -> None:
    main, inputs = subgraph(np.array(holds), ROW, MATRIX)
    main.output(*call(main, "IF", inputs, [ROW], IF))
    then, otherwise = branches()
    otherwise.outputs = otherwise.inputs[1:]
    runner.check(main, then, otherwise)


@pytest.mark.parametrize("rounds", [0, 1, 9])
def test_while_with_weights_and_values_that_swap(runner: Runner, rounds: int) -> None:
    like = [np.int32(0), np.int32(rounds), ROW, -ROW, MATRIX]
    main, (limit, x, y) = subgraph(*like[1:4])
    main.output(*loop(main, [main.constant(0), limit, x, y, main.constant(MATRIX)], like)[2:4])
    body, (counter, limit, x, y, weights) = subgraph(*like)
    body.output(add(body, counter, body.constant(1), np.int32), limit, y, dense(body, x, weights), weights)
    runner.check(main, counts_to_second(*like), body)


def growing_loop(known_length: bool) -> tuple[Graph, Graph, Graph]:
    like = [np.int32(0), np.int32(3), ROW]
    main, [x] = subgraph(ROW)
    limit = (main.constant if known_length else main.input)(like[1])
    main.output(loop(main, [main.constant(0), limit, x], like)[2])
    body, (counter, limit, x) = subgraph(*like)
    longer = apply(body, "CONCATENATION", [x, add(body, x, x)], options("Concatenation", axis=0))
    body.output(add(body, counter, body.constant(1), np.int32), limit, longer)
    return main, counts_to_second(*like), body


@pytest.mark.parametrize("known_length", [False, True])
def test_a_loop_may_change_shapes(runner: Runner, known_length: bool) -> None:
    assert runner.check(*growing_loop(known_length))[0].shape == (8, 3)


def list_loop(rounds: int) -> tuple[Graph, Graph, Graph]:
    """Fills a list of six items as the loop of a Keras recurrent layer does."""
    like = [np.int32(0), np.int32(rounds), ROW, np.zeros((6, 3), np.float32)]
    main, (limit, x) = subgraph(*like[1:3])
    main.output(loop(main, [main.constant(0), limit, x, main.constant(like[3])], like)[3])
    body, (counter, limit, x, items) = subgraph(*like)
    following, item = add(body, counter, body.constant(1), np.int32), dense(body, x, body.constant(MATRIX))

    def then(number: int, rest: int) -> int:
        first = apply(body, "RESHAPE", [number, body.constant([1])], dtype=np.int32)
        return apply(
            body, "CONCATENATION", [first, body.constant([rest])], options("Concatenation"), np.int32
        )

    head = apply(body, "SLICE", [items, body.constant([0, 0]), then(counter, -1)])
    tail = apply(body, "SLICE", [items, then(following, 0), body.constant([-1, -1])])
    body.output(
        following, limit, item, apply(body, "CONCATENATION", [head, item, tail], options("Concatenation"))
    )
    return main, counts_to_second(*like), body


@pytest.mark.parametrize("rounds", [4, 6])
def test_list_written_through_slices(runner: Runner, rounds: int) -> None:
    runner.check(*list_loop(rounds))


def test_write_past_the_end_of_a_list_stops_the_run(runner: Runner) -> None:
    graphs = list_loop(7)
    assert "one item of the list f32[6,3]" in runner.error(serialize(*graphs), graphs[0].samples)


def composite(index: int) -> Any:
    return options(
        "StableHLOComposite", name="test.dense", decompositionSubgraphIndex=index, compositeAttributes=[0]
    )


def test_composite_is_inlined(runner: Runner) -> None:
    main, [x] = subgraph(ROW)
    for _ in range(2):
        [x] = call(main, "STABLEHLO_COMPOSITE", [x, main.constant(MATRIX)], [ROW], composite(1))
    main.output(x)
    runner.check(main, branches()[0])


@pytest.mark.parametrize(("index", "message"), [(0, "call each other more than 16 deep"), (5, "subgraph 5")])
def test_bad_callee(runner: Runner, index: int, message: str) -> None:
    main, inputs = subgraph(ROW)
    main.output(*call(main, "STABLEHLO_COMPOSITE", inputs, [ROW], composite(index)))
    assert message in runner.error(serialize(main))


def handle(graph: Graph, name: str) -> int:
    return apply(graph, "VAR_HANDLE", [], options("VarHandle", container="", sharedName=name), "RESOURCE")


def read(graph: Graph, variable: int) -> int:
    value = graph.tensor(np.float32, shape=ROW.shape)
    graph.operator("READ_VARIABLE", [variable], [value])
    return value


def accumulate(graph: Graph, name: str, x: int) -> list[int]:
    """Adds `x` to a variable, and returns its values before and after."""
    variable = handle(graph, name)
    before = read(graph, variable)
    graph.operator("ASSIGN_VARIABLE", [variable, add(graph, before, x)], [])
    return [before, read(graph, variable)]


def initializer(computed: bool) -> Graph:
    setup = Graph()
    setup.operator("ASSIGN_VARIABLE", [handle(setup, "total"), setup.constant(3 * ROW)], [])
    other = read(setup, handle(setup, "total")) if computed else setup.constant(-ROW)
    setup.operator("ASSIGN_VARIABLE", [handle(setup, "other"), other], [])
    return setup


@pytest.mark.parametrize("computed", [False, True])
def test_variables_last_between_runs(runner: Runner, computed: bool) -> None:
    main, [x] = subgraph(ROW)
    main.operator("CALL_ONCE", [], [], options("CallOnce", initSubgraphIndex=1))
    main.output(*accumulate(main, "total", x))
    main.output(*accumulate(main, "other", main.outputs[0]))
    check_steps(runner, main, initializer(computed), count=4)


def test_variable_changed_in_a_branch(runner: Runner) -> None:
    main, inputs = subgraph(np.array([True]), ROW)
    main.operator("CALL_ONCE", [], [], options("CallOnce", initSubgraphIndex=3))
    main.output(*call(main, "IF", inputs, [ROW], IF), read(main, handle(main, "total")))
    sides = [subgraph(ROW)[0] for _ in range(2)]
    for side, name in zip(sides, ["total", "other"], strict=True):
        side.output(accumulate(side, name, side.inputs[0])[1])
    steps = [[np.array([holds]), ROW] for holds in (True, False, False, True)]
    assert_steps(runner, serialize(main, *sides, initializer(False)), steps, ["branch", "total"])


def test_variable_that_nothing_assigns(runner: Runner) -> None:
    main = Graph()
    main.output(read(main, handle(main, "total")))
    assert 'reads the variable "total" before anything assigns it' in runner.error(serialize(main))
