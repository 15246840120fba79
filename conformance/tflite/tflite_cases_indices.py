"""Random operators that read or write by index."""

import numpy as np
from tflite_builder import Graph, Quant, options
from tflite_cases_movement import ALL, NUMBERS
from tflite_random import Case, family


@family({"GATHER GATHER_ND": ALL})
def gather(case: Case) -> None:
    shape, quant = case.shape(), case.quant()
    table, kind = None, "i32" if case.micro else case.pick("i32", "i64", "i16")
    if case.operator == "GATHER":
        axis = case.integer(0, len(shape) - 1)
        batch = case.pick(0, case.integer(0, axis))
        indices = case.values(shape[:batch] + case.shape(0, 2), kind, 0, shape[axis] - 1)
        table = options("Gather", axis=axis - case.pick(0, len(shape)), batchDims=batch)
    else:
        outer, depth = case.shape(0, 2), case.integer(1, len(shape))
        indices = np.stack([case.values(outer, kind, 0, extent - 1) for extent in shape[:depth]], -1)
    case.finish([case.input(shape, quant), case.operand(indices)], table, quant)


@family({"EMBEDDING_LOOKUP": ALL})
def embedding(case: Case) -> None:
    shape = [*case.shape(1, 2), 2 * case.integer(1, 5)]
    ids = case.graph.input(case.values([case.integer(1, 9)], "i32", 0, shape[0] - 1))
    if case.kind == "i8" and not case.micro and case.flip():
        scales = Quant([case.scale(0.1) for _ in range(case.pick(1, shape[0]))])
        table = case.graph.constant(case.values(shape, low=-7, high=7), scales, case.pick("", "INT4"))
        case.finish([ids, table], kind="f32")
    else:
        quant = Quant(0.5) if case.quantized else None
        case.finish([ids, case.graph.constant(case.values(shape), quant)], quant=quant)


@family({"ONE_HOT": "f32 i8 u8 i32 i64 bool"})
def one_hot(case: Case) -> None:
    shape, depth = case.shape(0, 3), case.integer(1, 6)
    indices = case.graph.input(case.values(shape, case.pick("i32", "i64"), -1, depth))
    on, off = (case.operand(case.values([])) for _ in range(2))
    case.finish([indices, case.ints(depth), on, off], options("OneHot", axis=case.integer(-1, len(shape))))


@family({"SCATTER_ND": "f32 i8 u8 i32 i64 bool", "SPARSE_TO_DENSE": "f32 i8 u8 i32 i64"})
def scatter(case: Case) -> None:
    shape, count = case.shape(1, 3, 4), case.integer(1, 5)
    depth = case.integer(1, len(shape)) if case.operator == "SCATTER_ND" else len(shape)
    indices = case.operand(np.stack([case.values([count], "i32", 0, n - 1) for n in shape[:depth]], -1))
    if case.operator == "SCATTER_ND":
        case.finish([indices, case.input([count, *shape[depth:]]), case.ints(shape)])
    else:
        inputs = [
            indices,
            case.ints(shape),
            case.input(case.pick([count], [])),
            case.operand(case.values([])),
        ]
        case.finish(inputs, options("SparseToDense"))


@family({"DYNAMIC_UPDATE_SLICE": ALL})
def update_slice(case: Case) -> None:
    shape = case.shape()
    update = [case.pick(extent, case.integer(1, extent)) for extent in shape]
    starts = case.operand(case.values([len(shape)], "i32", -1, 6))
    quant = case.quant()
    case.finish([case.input(shape, quant), case.input(update, quant), starts], quant=quant)


@family({"REVERSE_SEQUENCE": "f32 u8 i16 i32 i64"})
def reverse_sequence(case: Case) -> None:
    shape = case.shape(2, 4)
    batch, sequence = case.rng.permutation(len(shape))[:2]
    lengths = case.operand(case.values([shape[batch]], case.pick("i32", "i64"), 0, shape[sequence]))
    case.finish([case.input(shape), lengths], options("ReverseSequence", seqDim=sequence, batchDim=batch))


@family({"MATRIX_DIAG MATRIX_SET_DIAG": NUMBERS})
def diagonal(case: Case) -> None:
    shape = case.shape(2, 4)
    rest = [case.input([*shape[:-2], min(shape[-2:])])] if case.operator == "MATRIX_SET_DIAG" else []
    case.finish([case.input(shape), *rest])


@family({"HASHTABLE_LOOKUP": ALL})
def lookup_by_key(case: Case) -> None:
    shape, graph = case.shape(1, 3), case.graph
    keys = np.sort(case.rng.permutation(9)[: shape[0]]).astype(np.int32)
    inputs = [graph.input(case.values([7], "i32", -1, 9)), case.operand(keys), case.input(shape)]
    outputs = [graph.tensor(dtype, name=case.name) for dtype in (case.dtype, np.uint8)]
    graph.operator(case.operator, inputs, outputs)
    graph.output(*outputs)


def body(case: Case, *more: str) -> int:
    """The index of a new subgraph that combines two numbers, or for "" keeps the second."""
    graph, name = Graph(), case.pick("ADD", "MULTIPLY", "MAXIMUM", "MINIMUM", *more)
    inputs = [graph.input(np.zeros((), case.dtype)) for _ in range(2)]
    if name:
        graph.ending_in(f"STABLEHLO_{name}", inputs, case.dtype)
    else:
        graph.output(inputs[1])
    case.graph.bodies.append(graph)
    return len(case.graph.bodies)


@family({"STABLEHLO_GATHER STABLEHLO_SCATTER": ALL})
def general_indexing(case: Case) -> None:
    shape, batch = case.shape(1, 3), case.shape(1, 2, 3)
    window = [case.pick(1, extent, case.integer(1, extent)) for extent in shape]
    dropped = [axis for axis, size in enumerate(window) if size == 1 and case.flip()]
    kept = [size for axis, size in enumerate(window) if axis not in dropped]
    indexed = case.rng.permutation(len(shape))[: case.integer(1, len(shape))].tolist()
    window_axes = sorted(case.rng.permutation(len(batch + kept))[: len(kept)].tolist())
    vector_axis = case.integer(0, len(batch))
    starts = case.values(
        [*batch[:vector_axis], len(indexed), *batch[vector_axis:]], case.pick("i32", "i64"), 0, 5
    )
    inputs = [case.input(shape), case.operand(starts)]
    if case.operator == "STABLEHLO_GATHER":
        table = options(
            "StablehloGather", offsetDims=window_axes, collapsedSliceDims=dropped, sliceSizes=window
        )
        table.startIndexMap = indexed
    else:
        table = options("StablehloScatter", updateWindowDims=window_axes, insertedWindowDims=dropped)
        table.scatterDimsToOperandDims, table.updateComputationSubgraphIndex = indexed, body(case)
        extents = [(kept if axis in window_axes else batch).pop(0) for axis in range(len(batch + kept))]
        inputs.append(case.graph.input(case.values(extents, low=0, high=3)))
    table.indexVectorDim = vector_axis
    case.finish(inputs, table)
    # LiteRT takes the rank of a gather's output from the file.
    case.graph.tensors[-1].shape = [1] * len(batch + kept)


@family({"STABLEHLO_SCATTER": "f32 i32"})
def overwriting_rows(case: Case) -> None:
    (rows, width), count = case.shape(2, 2), case.integer(1, 5)
    table = options("StablehloScatter", updateWindowDims=[1], insertedWindowDims=[0], indexVectorDim=1)
    table.scatterDimsToOperandDims, table.updateComputationSubgraphIndex = [0], body(case, *[""] * 8)
    starts = case.operand(case.values([count, 1], "i32", 0, rows))
    case.finish([case.input([rows, width]), starts, case.input([count, width])], table)


@family({"STABLEHLO_REDUCE_WINDOW": ALL})
def reduced_windows(case: Case) -> None:
    shape = [extent + 4 for extent in case.shape(1, 3)]
    table = options("StablehloReduceWindow", bodySubgraphIndex=body(case))
    numbers = ([case.integer(1, 2) for _ in shape] for _ in range(4))
    table.windowDimensions, table.windowStrides, table.baseDilations, table.windowDilations = numbers
    table.padding = [case.integer(-1, 2) for _ in shape * 2]
    case.finish(
        [
            case.graph.input(case.values(shape, low=0 if case.kind == "u8" else -3, high=3)),
            case.operand(case.values([], low=1, high=2)),
        ],
        table,
    )


@family({"NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5": "f32"})
def suppression(case: Case) -> None:
    graph, count = case.graph, case.pick(1, 8, 60)
    # The reference keeps a box of no area again and again, so corners are not rounded.
    inputs = [
        graph.input(case.values([count, 4], low=-4)),
        graph.input(case.values([count], low=0, high=1)),
        case.ints(case.pick(1, 5, 30)),
    ]
    settings, dtypes = [case.pick(0.1, 0.5), case.pick(0.0, 0.3)], ["int32", "int32"]
    if case.operator.endswith("5"):
        settings, dtypes = [*settings, case.pick(0.0, 0.5)], ["int32", "float32", "int32"]
    outputs = [graph.tensor(dtype, name=case.name) for dtype in dtypes]
    graph.operator(
        case.operator, inputs + [case.operand(np.asarray(value, np.float32)) for value in settings], outputs
    )
    graph.output(*outputs)
