"""NaN, infinite, huge, tiny and tied values in every float family, against LiteRT's reference kernels."""

import itertools

import numpy as np
import pytest
from test_tflite_recurrent import FLOAT_LAYERS
from tflite_builder import RELU, RELU6, Array, Graph, options, serialize
from tflite_families import FAMILIES
from tflite_oracle import FLOAT_TOLERANCE, Runner, litert_steps
from tflite_random import Case, Family

NAN, INF, LARGEST = np.nan, np.inf, float(np.finfo(np.float32).max)
EDGES = {
    np.dtype(np.float32): [NAN, INF, LARGEST, 1e30, 3e19, 3e9, 89, 1e-20, 1e-38, 1e-42, 0],
    np.dtype(np.float16): [NAN, INF, 65504, 300, 1e-4, 1e-7, 0],
}
ORDINARY = 1e3
"""Results up to this size set the tolerance for the small ones beside them."""

SUMS = {"MEAN", "SUM", "REDUCE_PROD", "CUMSUM", "FULLY_CONNECTED", "BATCH_MATMUL", "SCATTER_ND"}
SUMS |= {"AVERAGE_POOL_2D", "RESIZE_BILINEAR", "STABLEHLO_SCATTER", "STABLEHLO_REDUCE_WINDOW", *FLOAT_LAYERS}
SUMS |= {"SEGMENT_SUM", "UNSORTED_SEGMENT_SUM", "UNSORTED_SEGMENT_PROD"}

# Rankings have tests of their own. In the others the oracle overflows, or depends on its order of work.
UNDEFINED = {"suppression", "quantize", "spectrum", "local_response"}
FLOAT_FAMILIES = {
    name: family
    for name, family in FAMILIES.items()
    if any(kind[0] == "f" for _, kind in family.pairs) and name not in UNDEFINED
}


def add_edges(graph: Graph, seed: int) -> Graph:
    """Puts edge values, with either sign, in the graph's float samples.

    Two huge terms make a sum depend on its order, so a sum gets one, and one that is not finite.
    """
    rng = np.random.default_rng(seed)
    for tensor, sample in zip(graph.inputs, graph.samples, strict=True):
        readers = [(name, it.inputs.index(tensor)) for name, it in graph.operators if tensor in it.inputs]
        is_filter = any("CONV" in name and position == 1 for name, position in readers)
        if sample.dtype not in EDGES or is_filter or not sample.size:
            continue
        edges = EDGES[sample.dtype]
        values = rng.choice(edges, 1 + sample.size // 3)
        if any(name in SUMS or "CONV" in name for name, _ in readers):
            finite = [edge for edge in edges if np.isfinite(edge) and edge != LARGEST]
            values = np.array([rng.choice(finite), rng.choice([NAN, INF, INF, 0])])
        if ("FLOOR_DIV", 1) in readers:  # The reference stops at a zero.
            values[values == 0] = 1
        if (
            "RESIZE_BILINEAR",
            0,
        ) in readers:  # It multiplies an infinity by 0, where there is nothing to blend.
            values[np.isinf(values)] = NAN
        # What a NaN does in a window depends on the order of its taps.
        if any(name == "STABLEHLO_REDUCE_WINDOW" for name, _ in readers):
            values[np.isnan(values)] = INF
        places = rng.integers(sample.size, size=len(values))
        sample.flat[places] = values * rng.choice([-1, 1], len(values))
        keeps_rows = any(name in ("RESIZE_BILINEAR", "STABLEHLO_REDUCE_WINDOW") for name, _ in readers)
        if rng.random() < 0.2 and sample.ndim > 1 and not keeps_rows:
            sample[0] = rng.choice([NAN, INF, -INF, 1])
    return graph


def fault(got: Array, want: Array, tolerance: float) -> str | None:
    """Each float is judged by its own size, so that a huge one hides no error in the others."""
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    wrong = got != want
    if want.dtype.kind == "f":
        got, want = got.astype(float), want.astype(float)
        scale = np.abs(want[np.abs(want) < ORDINARY]).max(initial=1e-30)
        wrong = ~np.isclose(got, want, rtol=tolerance, atol=tolerance * scale, equal_nan=True)
    first = tuple(np.argwhere(wrong)[0].tolist()) if wrong.any() else None
    return None if first is None else f"at {first} got {got[first]}, expected {want[first]}"


def check(runner: Runner, graph: Graph, family: Family | None = None) -> None:
    model = serialize(graph)
    [expected] = litert_steps(model, [graph.samples], *([family.kernels] if family else []))
    results = runner.run(model, graph.samples, len(expected))
    faults = [
        f"{graph.tensors[tensor].name}: {found}"
        for tensor, got, want in zip(graph.outputs, results, expected, strict=True)
        if (found := fault(got, want, family.tolerance if family else FLOAT_TOLERANCE))
    ]
    assert not faults, "\n".join(faults)


def check_family(runner: Runner, family: Family, seeds: range) -> None:
    pairs = [pair for pair in family.pairs if pair[1][0] == "f"]
    check(runner, add_edges(family.graph(seeds, pairs), seeds.start), family)


@pytest.mark.parametrize("seeds", [range(8), pytest.param(range(8, 60), marks=pytest.mark.long)], ids=str)
@pytest.mark.parametrize("name", FLOAT_FAMILIES)
def test_legalized(interpreter: Runner, name: str, seeds: range) -> None:
    check_family(interpreter, FLOAT_FAMILIES[name], seeds)


@pytest.mark.long
@pytest.mark.parametrize("name", FLOAT_FAMILIES)
def test_compiled(runner: Runner, name: str) -> None:
    check_family(runner, FLOAT_FAMILIES[name], range(8))


def test_one_case_of_each_compiled(runner: Runner) -> None:
    graph, plain = Graph(), FAMILIES["arithmetic"]
    for family in FLOAT_FAMILIES.values():
        if (family.tolerance, family.kernels) == (plain.tolerance, plain.kernels):
            for operator in (operator for operator, kind in family.pairs if kind == "f32"):
                family.build(Case(graph, operator, "f32", 1))
    check(runner, add_edges(graph, 0))


@pytest.mark.parametrize("operator", FLOAT_LAYERS)
def test_recurrent(interpreter: Runner, operator: str) -> None:
    graph, build = Graph(), FLOAT_LAYERS[operator]
    for seed in range(6):
        build(Case(graph, operator, "f32", seed))
    check(interpreter, add_edges(graph, 0))


def test_a_masked_row_and_an_overflow_stay_finite(runner: Runner) -> None:
    graph = Graph()
    masked, powers, sums = (graph.tensor(np.float32) for _ in range(3))
    scores, mask = np.float32([[1, 2], [3, 4]]), np.float32([[0, -INF], [-INF, -INF]])
    graph.operator("ADD", [graph.input(scores), graph.input(mask)], [masked], options("Add"))
    graph.ending_in("SOFTMAX", [masked], np.float32, table=options("Softmax", beta=1.0))
    graph.operator("EXP", [graph.input(np.float32([0, 89, 500]))], [powers])
    graph.operator("ADD", [powers, graph.constant(np.float32(1))], [sums], options("Add"))
    graph.ending_in("LOG", [sums], np.float32)
    weights, softplus = runner.check(graph)
    assert weights.tolist() == [[1, 0], [0.5, 0.5]]
    assert np.isfinite(softplus).all()


@pytest.mark.parametrize("name", ["ARG_MAX", "ARG_MIN"])
def test_every_placing_of_nans_in_a_short_row(runner: Runner, name: str) -> None:
    graph, rng = Graph(), np.random.default_rng(0)
    for length in range(2, 8):
        gaps = np.float32(list(itertools.product([0, NAN], repeat=length)) * 4)
        rows = gaps + rng.integers(0, 5, gaps.shape).astype(np.float32)
        for x, axis in ((rows, 1), (rows.T.copy(), 0)):
            table = options(name.title().replace("_", ""), outputType=2)
            graph.ending_in(name, [graph.input(x), graph.constant([axis])], np.int32, table=table)
    runner.check(graph)


def test_large_3x3_convolutions(runner: Runner) -> None:
    """Large enough for Winograd's algorithm, which adds and subtracts inputs before it multiplies."""
    graph, rng = Graph(), np.random.default_rng(0)
    for activation in (0, RELU, RELU6):
        image = rng.uniform(-1, 1, (1, 13, 18, 16)).astype(np.float32)
        for number, value in enumerate([INF, -INF, NAN, LARGEST, -1e30, 1e12]):
            image[0, 6 * (number % 3), 5 + 12 * (number // 3), number] = value
        image[0, 5:7, 10:12, 0] = LARGEST / 2, LARGEST * 0.7
        filters = rng.uniform(0.02, 0.2, (20, 3, 3, 16)) * rng.choice([-1, 0, 1], (20, 3, 3, 16))
        filters[..., :2] = rng.choice([-1, 1], (20, 1, 1, 2)) * rng.uniform(0.02, 0.2, (20, 3, 3, 2))
        constants = [graph.constant(value.astype(np.float32)) for value in (filters, rng.random(20))]
        table = options("Conv2D", strideH=1, strideW=1, fusedActivationFunction=activation)
        graph.ending_in("CONV_2D", [graph.input(image), *constants], np.float32, table=table)
    check(runner, graph)
