"""Random operators that only move values."""

import math

import numpy as np
from tflite_builder import options, type_code
from tflite_random import Case, family

NUMBERS = "f32 i8 u8 i16 i32 i64"
ALL = f"{NUMBERS} bool"


@family({"RESHAPE SQUEEZE EXPAND_DIMS TRANSPOSE TILE REVERSE_V2 BROADCAST_TO": ALL})
def rearrangement(case: Case) -> None:
    shape, quant, table = case.shape(1, 5, 4), case.quant(), None
    rank = len(shape)
    match case.operator:
        case "RESHAPE":
            target = case.rng.permutation([*shape[1:], case.pick(shape[0], -1), 1]).astype(np.int32)
            rest, table = (
                ([], options("Reshape", newShape=target)) if case.flip() else ([case.ints(target)], None)
            )
        case "SQUEEZE":
            axis = case.axis(rank)
            shape[axis], rest, table = 1, [], options("Squeeze", squeezeDims=case.pick([], [axis]))
        case "EXPAND_DIMS":
            rest = [case.ints(case.axis(rank + 1), wide=True)]
        case "TRANSPOSE":
            rest = [case.ints(case.rng.permutation(rank))]
        case "TILE":
            rest = [case.ints(case.shape(rank, rank, 3), wide=True)]
        case "REVERSE_V2":
            first = case.integer(0, rank - 1)
            rest = [case.ints(range(first, case.integer(first + 1, rank)))]
        case _:
            rest, shape = [case.ints(shape, wide=True)], case.broadcast_to(shape)
    case.finish([case.input(shape, quant), *rest], table, quant)


@family({"CONCATENATION": f"{ALL} u32", "PACK": f"{NUMBERS} u32"})
def joining(case: Case) -> None:
    shape, quant, count = case.shape(1, 3), case.quant(), case.integer(1, 4)
    if case.operator == "PACK":
        inputs = [case.input(shape, quant) for _ in range(count)]
        case.finish(inputs, options("Pack", valuesCount=count, axis=case.axis(len(shape) + 1)), quant)
        return
    axis, inputs = case.axis(len(shape)), []
    for _ in range(count):
        shape[axis] = case.integer(1, 9)
        inputs.append(case.input(shape, case.pick(quant, case.quant()) if case.kind == "u8" else quant))
    case.finish(inputs, options("Concatenation", axis=axis), quant)


@family({"SPLIT SPLIT_V": NUMBERS, "UNPACK": "f32 i8 u8 i16 i32 bool"})
def splitting(case: Case) -> None:
    shape, quant, sizes = case.shape(), case.quant(), case.shape(1, 3, 4)
    axis, count = case.axis(len(shape)), len(sizes)
    shape[axis] = {"SPLIT": count * sizes[0], "SPLIT_V": sum(sizes), "UNPACK": count}[case.operator]
    x = case.input(shape, quant)
    if case.operator == "SPLIT":
        case.finish([case.ints(axis), x], options("Split", numSplits=count), quant, count=count)
    elif case.operator == "SPLIT_V":
        sizes[0] = case.pick(sizes[0], -1)
        inputs = [x, case.ints(sizes, wide=True), case.ints(axis)]
        case.finish(inputs, options("SplitV", numSplits=count), quant, count=count)
    else:
        case.finish([x], options("Unpack", num=count, axis=axis), quant, count=count)


@family({"SLICE": f"{ALL} u32"})
def plain_slice(case: Case) -> None:
    shape, quant = case.shape(1, 5), case.quant()
    begin = [case.integer(0, extent - 1) for extent in shape]
    size = [case.integer(1, extent - start) for extent, start in zip(shape, begin, strict=True)]
    if case.micro or case.flip():
        starts, size = case.ints(begin), [case.pick(extent, -1) for extent in size]
    else:
        starts = case.graph.input(np.array(begin, np.int32))
    case.finish([case.input(shape, quant), starts, case.ints(size)], quant=quant)


@family({"STRIDED_SLICE": f"{ALL} u32"})
def strided_slice(case: Case) -> None:
    shape, quant, table = case.shape(1, 4, 7), case.quant(), options("StridedSlice")
    specs: list[tuple[int, int, int]] = []
    skipped = -1 if case.micro else case.integer(0, 2 * len(shape))
    for axis, extent in enumerate(shape):
        if not case.micro and not table.newAxisMask and not table.ellipsisMask and case.integer(0, 5) == 0:
            table.newAxisMask |= 1 << len(specs)
            specs.append((0, 0, 1))
        bit, stride = 1 << len(specs), case.pick(1, 1, 2, 3, -1, -2)
        low = case.integer(0, extent - 1)
        high = case.integer(low, extent - 1)
        begin, end = (low, high + case.pick(1, 9)) if stride > 0 else (high, low - 1 - extent)
        if axis == skipped:
            table.ellipsisMask |= bit
        elif case.integer(0, 4) == 0:
            table.shrinkAxisMask, stride, end = table.shrinkAxisMask | bit, 1, begin + 1
        else:
            table.beginMask |= bit * case.pick(0, 0, 1)
            table.endMask |= bit * case.pick(0, 0, 1)
        specs.append((begin - case.pick(0, extent), end, stride))
    case.finish([case.input(shape, quant), *map(case.ints, zip(*specs, strict=True))], table, quant)


@family({"PAD PADV2 MIRROR_PAD": ALL})
def padding(case: Case) -> None:
    shape, quant, mode = case.shape(1, 4), case.quant(), case.integer(0, 1)
    amounts = [[case.integer(0, min(3, extent - 1 + mode)) for _ in range(2)] for extent in shape]
    late = case.operator != "MIRROR_PAD" and not case.micro and case.integer(0, 3) == 0
    inputs = [
        case.input(shape, quant),
        case.graph.input(np.array(amounts, np.int32)) if late else case.ints(amounts, wide=True),
    ]
    if case.operator == "PADV2":
        inputs.append(case.operand(case.values([]), quant))
    case.finish(inputs, options("MirrorPad", mode=mode) if case.operator == "MIRROR_PAD" else None, quant)
    if late:
        case.graph.tensors[-1].shape = [
            extent + sum(sides) for extent, sides in zip(shape, amounts, strict=True)
        ]


@family({"STABLEHLO_PAD DILATE": ALL})
def interior_padding(case: Case) -> None:
    shape = [extent + 2 for extent in case.shape(1, 3, 4)]
    x, filler, gaps = case.input(shape), case.operand(case.values([])), case.shape(len(shape), len(shape), 3)
    if case.operator == "DILATE":
        case.finish([x, case.ints(gaps), filler])
        return
    low, high = ([case.integer(-1, 2) for _ in shape] for _ in range(2))
    table = options("StablehloPad", edgePaddingLow=low, edgePaddingHigh=high)
    table.interiorPadding = [gap - 1 for gap in gaps]
    case.finish([x, filler], table)


@family({"SPACE_TO_DEPTH DEPTH_TO_SPACE": "f32 i8 u8 i32 i64"})
def depth_blocks(case: Case) -> None:
    (batch, height, width, depth), block, quant = case.shape(4, 4, 3), case.integer(1, 3), case.quant()
    if case.operator == "SPACE_TO_DEPTH":
        shape, name = [batch, height * block, width * block, depth], "SpaceToDepth"
    else:
        shape, name = [batch, height, width, depth * block * block], "DepthToSpace"
    case.finish([case.input(shape, quant)], options(name, blockSize=block), quant)


@family({"SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND": ALL})
def batch_blocks(case: Case) -> None:
    blocks, quant, (batch, depth) = case.shape(1, 2, 3), case.quant(), case.shape(2, 2, 3)
    counts = [case.integer(3, 5) for _ in blocks]
    edges = [[case.integer(0, 1) * case.integer(1, block) for _ in range(2)] for block in blocks]
    if case.operator == "SPACE_TO_BATCH_ND":
        image = [count * block - sum(edge) for count, block, edge in zip(counts, blocks, edges, strict=True)]
        shape = [batch, *image, depth]
    else:
        shape = [batch * math.prod(blocks), *counts, depth]
    case.finish([case.input(shape, quant), case.ints(blocks), case.ints(edges)], quant=quant)


@family({"SHAPE RANK": ALL, "ZEROS_LIKE": "f32 i32 i64", "FILL": ALL})
def from_shape(case: Case) -> None:
    shape = case.shape()
    if case.operator == "SHAPE":
        kind = "i32" if case.micro else case.pick("i32", "i64")
        case.finish(
            [case.input(shape)], options("Shape", outType=type_code(kind.replace("i", "INT"))), kind=kind
        )
    elif case.operator == "FILL":
        quant = case.quant()
        case.finish([case.ints(shape, wide=True), case.operand(case.values([]), quant)], quant=quant)
    else:
        case.finish([case.input(shape)], kind="i32" if case.operator == "RANK" else "")


@family({"RANGE": "f32 i32 i64", "BROADCAST_ARGS": "i32 i64", "WHERE": "f32 i8 u8 i32 i64 bool"})
def from_constants(case: Case) -> None:
    if case.operator == "RANGE":
        start, step = case.values([]), case.pick(1, 3, -2) * (0.3 if case.kind == "f32" else 1)
        values = [start, start + step * case.integer(1, 20) + np.sign(step) * case.integer(0, 1), step]
    elif case.operator == "BROADCAST_ARGS":
        shape = case.shape()
        values = [[1, *case.broadcast_to(shape)], shape]
    else:
        values = [np.append(np.round(case.values([11], low=0, high=1)), 1).reshape(case.pick([12], [3, 4]))]
    inputs = [case.graph.constant(np.asarray(value, case.dtype)) for value in values]
    case.finish(inputs, kind="i64" if case.operator == "WHERE" else "")
