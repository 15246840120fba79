"""Seeded random cases of every operator and type, against LiteRT."""

import numpy as np
import pytest
from tflite_builder import Graph, Quant, options
from tflite_cases_indices import body
from tflite_families import FAMILIES
from tflite_oracle import Runner
from tflite_random import Case

LONG = [pytest.param(range(first, first + 30), marks=pytest.mark.long) for first in range(6, 96, 30)]


def check(runner: Runner, name: str, seeds: range) -> None:
    family = FAMILIES[name]
    runner.check(family.graph(seeds), tolerance=family.tolerance, kernels=family.kernels)


@pytest.mark.parametrize("seeds", [range(6), *LONG], ids=lambda seeds: f"from {seeds.start}")
@pytest.mark.parametrize("name", FAMILIES)
def test_legalized(interpreter: Runner, name: str, seeds: range) -> None:
    check(interpreter, name, seeds)


@pytest.mark.long
@pytest.mark.parametrize("name", FAMILIES)
def test_compiled(runner: Runner, name: str) -> None:
    check(runner, name, range(10))


def test_one_case_of_each_compiled(runner: Runner) -> None:
    """Starting the C compiler costs more than a kernel, so families that are judged alike share a model."""
    graphs: dict[tuple[float, object], Graph] = {}
    for family in FAMILIES.values():
        graph = graphs.setdefault((family.tolerance, family.kernels), Graph())
        for index, (operator, kind) in enumerate(family.pairs):
            family.build(Case(graph, operator, kind, seed=index))
    for (tolerance, kernels), graph in graphs.items():
        runner.check(graph, tolerance=tolerance, kernels=kernels)


def test_numbered_branches(runner: Runner) -> None:
    """In a file of their own, since LiteRT wants all its other subgraphs to give one type."""
    case = Case(Graph(), "STABLEHLO_CASE", "f32", 0)
    table = options("StablehloCase", branchSubgraphIndices=[body(case, "") for _ in range(3)])
    for add in (case.graph.input, case.graph.constant):
        for index in range(-1, 4):
            case.finish(
                [add(np.asarray(index, np.int32)), case.input([]), case.operand(case.values([]))], table
            )
    runner.check(case.graph)


def test_quantize_beside_every_half(runner: Runner) -> None:
    graph, halves = Graph(), np.arange(-33000, 33000, dtype=np.float32) + np.float32(0.5)
    x = graph.input(
        np.stack([np.nextafter(halves, -np.inf), halves, np.nextafter(halves, np.inf), halves * 0])
    )
    for dtype, zero_point in (np.int8, -9), (np.uint8, 130), (np.int16, 0):
        graph.ending_in("QUANTIZE", [x], dtype, Quant(1.0, zero_point))
    runner.check(graph)
