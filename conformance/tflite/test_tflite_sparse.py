"""Sparse constants in each storage form, against LiteRT and against the dense values that they came from."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from tflite_builder import ABSENT, Array, Graph, options, serialize
from tflite_oracle import Runner


def index_vector(numbers: list[int], kind: str) -> tuple[int, Any]:
    table = getattr(schema, f"{kind}VectorT")()
    table.values = numbers
    return getattr(schema.SparseIndexVector, f"{kind}Vector"), table


def sparse(
    graph: Graph, dense: Array, forms: str, blocks: dict[int, int], order: list[int], kind: str = "Int32"
) -> int:
    """A constant with a level for each letter of `forms`: `d` for dense, `c` for compressed."""
    cut = [(extent // blocks.get(axis, 1), blocks.get(axis, 1)) for axis, extent in enumerate(dense.shape)]
    axes = [2 * axis for axis in order] + [2 * axis + 1 for axis in blocks]
    tree = dense.reshape(np.ravel(cut)).transpose(
        axes + [axis for axis in range(2 * dense.ndim) if axis not in axes]
    )
    nodes, levels = [tree], []
    for form, extent in zip(forms, tree.shape, strict=False):
        level = schema.DimensionMetadataT()
        kept = [[index for index in range(extent) if form == "d" or node[index].any()] for node in nodes]
        if form == "d":
            level.denseSize = extent
        else:
            level.format = schema.DimensionType.SPARSE_CSR
            level.arraySegmentsType, level.arraySegments = index_vector(
                [0, *np.cumsum([*map(len, kept)])], kind
            )
            level.arrayIndicesType, level.arrayIndices = index_vector(sum(kept, []), kind)
        nodes = [node[index] for node, indices in zip(nodes, kept, strict=True) for index in indices]
        levels.append(level)
    index = graph.constant(np.array(nodes, dense.dtype))
    tensor = graph.tensors[index]
    tensor.shape, tensor.sparsity = list(dense.shape), schema.SparsityParametersT()
    tensor.sparsity.traversalOrder = order + list(range(dense.ndim, len(forms)))
    tensor.sparsity.blockMap, tensor.sparsity.dimMetadata = list(blocks), levels
    return index


def mostly_zeros(shape: tuple[int, ...], dtype: Any) -> Array:
    rng = np.random.default_rng(0)
    return np.asarray(rng.integers(-99, 99, shape) * (rng.random(shape) < 0.15), dtype)


def densified(dense: Array, *storage: Any) -> Graph:
    graph = Graph()
    graph.output(graph.tensor(dense.dtype))
    graph.operator("DENSIFY", [sparse(graph, dense, *storage)], graph.outputs)
    return graph


@pytest.mark.parametrize(
    ("shape", "dtype", "storage"),
    [
        ((6, 8), np.float32, ("dc", {}, [0, 1])),
        ((6, 8), np.int8, ("cc", {}, [1, 0], "Uint8")),
        ((6, 8), np.float16, ("dcd", {1: 4}, [0, 1], "Uint16")),
        ((6, 8), np.float32, ("ccdd", {0: 3, 1: 2}, [0, 1])),
        ((4, 2, 3, 8), np.int8, ("dddc", {}, [0, 1, 2, 3])),
    ],
)
def test_densify(runner: Runner, shape: tuple[int, ...], dtype: Any, storage: tuple[Any, ...]) -> None:
    dense = mostly_zeros(shape, dtype)
    assert np.array_equal(runner.check(densified(dense, *storage))[0], dense)


def test_dense_layer_reads_sparse_weights(runner: Runner) -> None:
    graph = Graph()
    x = graph.input(np.linspace(-1, 1, 32, dtype=np.float32).reshape(2, 16))
    weights = sparse(graph, mostly_zeros((5, 16), np.float32), "dcd", {1: 4}, [0, 1])
    graph.output(graph.tensor(np.float32))
    graph.operator("FULLY_CONNECTED", [x, weights, ABSENT], graph.outputs, options("FullyConnected"))
    runner.check(graph)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (
            lambda form: form.dimMetadata[1].arrayIndices.values.__setitem__(0, 2),
            "the index 2; expected one below 2",
        ),
        (lambda form: form.dimMetadata[1].arraySegments.values.__setitem__(-1, 99), "segments do not rise"),
        (lambda form: form.dimMetadata[1].arraySegments.values.pop(), "6 segment bounds; expected 7"),
        (lambda form: setattr(form.dimMetadata[2], "denseSize", 3), "blocks of 3 do not fill axis 1"),
        (lambda form: setattr(form, "traversalOrder", [0, 0, 2]), "leaves out axis 1"),
        (lambda form: setattr(form, "blockMap", [-1]), "its blocks cut axis -1"),
    ],
)
def test_damaged_indices(runner: Runner, damage: Callable[[Any], object], message: str) -> None:
    graph = densified(mostly_zeros((6, 8), np.float32), "dcd", {1: 4}, [0, 1])
    damage(graph.tensors[-1].sparsity)
    assert message in runner.error(serialize(graph))
