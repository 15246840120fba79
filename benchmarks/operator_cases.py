"""One model for each case of operators.py. A case is named by its operator, its type and perhaps a variant.

Where an operator works along an axis, that is the one that grows.
"""

import itertools
import math
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers
from tflite_builder import ABSENT, RELU, SAME, TANH, VALID, Array, Graph, Quant, options, type_code
from tflite_random import DTYPES, Case, Shape

GROWTH = 10


class Sized(Case):
    def __init__(self, operator: str, kind: str, variant: str, scale: int) -> None:
        super().__init__(Graph(), operator, kind, seed=0)
        self.variant, self.n = variant, scale
        self.image = [1, 56 * scale, 56, 32]
        self.unit = Quant(0.04, 0 if kind == "i16" else 3) if self.quantized else None

    def x(self, shape: Shape | None = None, low: float | None = None, high: float | None = None) -> int:
        """An input, by default the image."""
        return self.graph.input(self.values(self.image if shape is None else shape, "", low, high), self.unit)

    def indices(self, shape: Shape, extent: int) -> int:
        return self.graph.input(self.rng.integers(extent, size=shape, dtype=np.int32))

    def weights(self, *shape: int) -> int:
        values = self.values(shape, low=-127) if self.quantized else self.values(shape, low=-0.1, high=0.1)
        return self.graph.constant(values, Quant(0.001) if self.quantized else None)

    def bias(self, length: int) -> int:
        quant = Quant(0.04 * 0.001) if self.quantized else None
        return self.graph.constant(self.values([length], "i32" if quant else ""), quant)

    def end(self, inputs: Sequence[int], table: Any = None, count: int = 1) -> None:
        """Adds the operator, with results of the input's type."""
        self.finish(inputs, table, self.unit, count=count)

    def end_as(
        self, inputs: Sequence[int], kinds: str, table: Any = None, custom: bytes | None = None
    ) -> None:
        self.graph.output(*(self.graph.tensor(DTYPES[kind]) for kind in kinds.split()))
        self.graph.operator(self.operator, inputs, self.graph.outputs, table, custom)

    def body(self, name: str, *samples: Array, table: Any = None, dtype: Any = None) -> int:
        """The index of a new subgraph of one operator."""
        graph = Graph()
        graph.ending_in(name, [graph.input(it) for it in samples], dtype or self.dtype, table=table)
        graph.tensors[-1].shape = list(samples[0].shape)
        self.graph.bodies.append(graph)
        return len(self.graph.bodies)


Build = Callable[[Sized], None]
CASES: dict[str, Build] = {}


def cases(operators: str, kinds: str = "f32 i8", variants: Sequence[str] = ("",)) -> Callable[[Build], Build]:
    def register(build: Build) -> Build:
        for words in itertools.product(operators.split(), kinds.split(), variants):
            CASES[" ".join(words).strip()] = build
        return build

    return register


@cases("ADD MUL", variants=["", "by channel"])
@cases("SUB DIV MAXIMUM MINIMUM SQUARED_DIFFERENCE")
@cases("PRELU", variants=["by channel"])
@cases(
    "POW ATAN2 FLOOR_DIV FLOOR_MOD STABLEHLO_ADD STABLEHLO_MULTIPLY STABLEHLO_MAXIMUM STABLEHLO_MINIMUM",
    "f32",
)
@cases("DIV FLOOR_MOD BITWISE_XOR RIGHT_SHIFT STABLEHLO_AND STABLEHLO_SHIFT_LEFT", "i32")
@cases("LOGICAL_AND LOGICAL_OR", "bool")
def binary(c: Sized) -> None:
    has_options = c.operator in ("ADD", "SUB", "MUL", "DIV")
    second = c.weights(32) if c.operator == "PRELU" else c.x([32] if c.variant else None, 5, 30)
    first = c.x(low=0.1) if c.operator == "POW" else c.x()
    c.end([first, second], options(c.operator.title()) if has_options else None)


@cases("EQUAL GREATER")
@cases("NOT_EQUAL GREATER_EQUAL LESS LESS_EQUAL", "f32")
def comparison(c: Sized) -> None:
    c.end_as([c.x(), c.x()], "bool")


@cases("SELECT SELECT_V2")
def select(c: Sized) -> None:
    c.end([c.graph.input(c.values(c.image, "bool")), c.x(), c.x()])


@cases("ADD_N", "f32")
def add_n(c: Sized) -> None:
    c.end([c.x() for _ in range(4)])


@cases("ABS EXP LOG RSQRT RELU RELU6 LEAKY_RELU GELU HARD_SWISH ELU LOGISTIC TANH")
@cases("NEG SIGN SQUARE SQRT SIN COS FLOOR CEIL ROUND RELU_N1_TO_1 RELU_0_TO_1 ZEROS_LIKE FAKE_QUANT", "f32")
@cases("LOGICAL_NOT", "bool")
def unary(c: Sized) -> None:
    table = {
        "LEAKY_RELU": options("LeakyRelu", alpha=0.1),
        "GELU": options("Gelu"),
        "FAKE_QUANT": options("FakeQuant", min=-3.0, max=3.0, numBits=8),
    }.get(c.operator)
    quant = {"LOGISTIC": Quant(1 / 256, -128), "TANH": Quant(1 / 128)}.get(c.operator, Quant(0.05, -9))
    x = c.x(low=4, high=99) if c.operator in ("LOG", "RSQRT", "SQRT") else c.x()
    c.finish([x], table, quant if c.quantized else None)


@cases("QUANTIZE")
@cases("DEQUANTIZE", "i8 f16")
@cases("CAST", "f32 i32 u8")
@cases("BITCAST BUCKETIZE", "f32")
def conversion(c: Sized) -> None:
    if c.operator == "QUANTIZE":
        c.finish([c.x()], quant=Quant(0.05, -9), kind="i8")
    elif c.operator == "BUCKETIZE":
        c.end_as(
            [c.x([100_000])], "i32", options("Bucketize", boundaries=np.linspace(-4, 4, 30 * c.n, dtype="f"))
        )
    else:
        c.end_as([c.x()], "i32" if c.kind == "f32" else "f32")


@cases("SOFTMAX", variants=["long rows", "short rows"])
@cases("LOG_SOFTMAX L2_NORMALIZATION", variants=["long rows"])
def normalization(c: Sized) -> None:
    table, quant = {
        "SOFTMAX": (options("Softmax", beta=1.0), Quant(1 / 256, -128)),
        "LOG_SOFTMAX": (None, Quant(1 / 16, 127)),
        "L2_NORMALIZATION": (options("L2Norm"), Quant(1 / 128)),
    }[c.operator]
    shape = [128, 400 * c.n] if c.variant == "long rows" else [4000 * c.n, 21]
    c.finish([c.x(shape)], table, quant if c.quantized else None)


@cases("LOCAL_RESPONSE_NORMALIZATION", "f32")
def local_response(c: Sized) -> None:
    c.end([c.x()], options("LocalResponseNormalization", radius=2, bias=1.0, alpha=1e-4, beta=0.75))


@cases("MEAN SUM REDUCE_MAX", variants=["over pixels", "over channels"])
@cases("REDUCE_MIN REDUCE_PROD", "f32", ["over pixels", "over channels"])
@cases("REDUCE_ANY REDUCE_ALL", "bool", ["over pixels", "over channels"])
def reduction(c: Sized) -> None:
    x = c.x(low=0.999, high=1.001) if c.operator == "REDUCE_PROD" else c.x()
    c.end([x, c.ints([1, 2] if c.variant == "over pixels" else [3])], options("Reducer"))


@cases("ARG_MAX", variants=["long rows", "short rows"])
@cases("ARG_MIN", "f32", ["long rows"])
def arg_extreme(c: Sized) -> None:
    table = options(c.operator.title().replace("_", ""), outputType=type_code("INT32"))
    c.end_as(
        [c.x([8, 10_000 * c.n] if c.variant == "long rows" else [4000 * c.n, 21]), c.ints([1])], "i32", table
    )


@cases("CUMSUM", "f32", ["along rows", "down columns"])
def cumsum(c: Sized) -> None:
    shape, axis = ([64, 1000 * c.n], 1) if c.variant == "along rows" else ([1000 * c.n, 64], 0)
    c.end([c.x(shape), c.ints(axis)], options("Cumsum"))


@cases("CONV_2D", variants=["1x1", "3x3"])
@cases("DEPTHWISE_CONV_2D", variants=["3x3"])
def convolution(c: Sized) -> None:
    side, fields = int(c.variant[0]), {"padding": SAME, "strideH": 1, "strideW": 1}
    if c.operator == "CONV_2D":
        c.end([c.x(), c.weights(32, side, side, 32), c.bias(32)], options("Conv2D", **fields))
    else:
        table = options("DepthwiseConv2D", depthMultiplier=1, **fields)
        c.end([c.x(), c.weights(1, side, side, 32), c.bias(32)], table)


@cases("TRANSPOSE_CONV")
@cases("Convolution2DTransposeBias", "f32")
def transposed_convolution(c: Sized) -> None:
    x, weights, shape = c.x([1, 28 * c.n, 28, 32]), c.weights(32, 4, 4, 32), c.image
    if c.operator == "TRANSPOSE_CONV":
        c.end(
            [c.ints(shape), weights, x, c.bias(32)],
            options("TransposeConv", padding=SAME, strideH=2, strideW=2),
        )
    else:
        c.end_as([x, weights, c.bias(32)], "f32", custom=struct.pack("<3i", 1, 2, 2))
    c.graph.tensors[-1].shape = shape


@cases("CONV_3D CONV_3D_TRANSPOSE", "f32")
def convolution_3d(c: Sized) -> None:
    shape = [1, 4 * c.n, 16, 16, 16]
    table = options("Conv3D", padding=SAME, strideD=1, strideH=1, strideW=1)
    x, weights = c.x(shape), c.weights(3, 3, 3, 16, 16)
    c.end([x, weights] if c.operator == "CONV_3D" else [c.ints(shape), weights, x], table)


@cases("FULLY_CONNECTED", variants=["one row", "many rows"])
def fully_connected(c: Sized) -> None:
    rows, units = (1, 256 * c.n) if c.variant == "one row" else (32 * c.n, 256)
    c.end([c.x([rows, 512]), c.weights(units, 512), c.bias(units)], options("FullyConnected"))


@cases("BATCH_MATMUL")
def batch_matmul(c: Sized) -> None:
    c.end([c.x([4, 128, 64]), c.x([4, 64, 128 * c.n])], options("BatchMatMul"))


@cases("AVERAGE_POOL_2D MAX_POOL_2D")
@cases("L2_POOL_2D", "f32")
def pool(c: Sized) -> None:
    c.end([c.x()], options("Pool2D", padding=VALID, filterHeight=3, filterWidth=3, strideH=2, strideW=2))


@cases("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR")
def resize(c: Sized) -> None:
    table = options(c.operator.title().replace("_", ""), halfPixelCenters=True)
    c.end([c.x([1, 28 * c.n, 28, 32]), c.ints(c.image[1:3])], table)


@cases("RFFT2D REAL IMAG COMPLEX_ABS", "f32")
def spectrum(c: Sized) -> None:
    """A complex tensor cannot be an input or an output, so each model holds a transform and a use of it."""
    rows, length = (50 * c.n, 512) if c.operator == "RFFT2D" else (5000 * c.n, 2)
    transform = c.graph.tensor(np.complex64)
    c.graph.operator("RFFT2D", [c.x([rows, 1, length]), c.ints([1, length])], [transform])
    c.operator = c.operator.replace("RFFT2D", "COMPLEX_ABS")
    c.end([transform])


@cases("TRANSPOSE", variants=["channels first", "heads", "matrix"])
def transpose(c: Sized) -> None:
    shape, order = {
        "channels first": (c.image, [0, 3, 1, 2]),
        "heads": ([1, 196 * c.n, 8, 64], [0, 2, 1, 3]),
        "matrix": ([300 * c.n, 300], [1, 0]),
    }[c.variant]
    c.end([c.x(shape), c.ints(order)])


@cases("RESHAPE SQUEEZE EXPAND_DIMS BROADCAST_TO FILL SHAPE RANK DILATE STABLEHLO_PAD", "f32")
@cases("TILE REVERSE_V2 SLICE STRIDED_SLICE PAD PADV2 MIRROR_PAD SPACE_TO_DEPTH DEPTH_TO_SPACE")
@cases("SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND")
def movement(c: Sized) -> None:
    edges, height = [[0, 0], [1, 1], [1, 1], [0, 0]], c.image[1]
    match c.operator:
        case "RESHAPE":
            c.end([c.x(), c.ints([-1, 32])])
        case "SQUEEZE":
            c.end([c.x()], options("Squeeze"))
        case "EXPAND_DIMS":
            c.end([c.x(), c.ints(0)])
        case "BROADCAST_TO":
            c.end([c.x([32]), c.ints(c.image)])
        case "FILL":
            c.end([c.ints(c.image), c.x([])])
        case "SHAPE" | "RANK":
            c.end_as(
                [c.x()],
                "i32",
                options("Shape", outType=type_code("INT32")) if c.operator == "SHAPE" else None,
            )
        case "DILATE":
            c.end([c.x(), c.ints([1, 2, 2, 1]), c.x([])])
        case "STABLEHLO_PAD":
            sides = {
                "edgePaddingLow": [0, 1, 1, 0],
                "edgePaddingHigh": [0, 1, 1, 0],
                "interiorPadding": [0] * 4,
            }
            c.end([c.x(), c.x([])], options("StablehloPad", **sides))
        case "TILE":
            c.end([c.x([1, height // 2, 28, 32]), c.ints([1, 2, 2, 1])])
        case "REVERSE_V2":
            c.end([c.x(), c.ints([2])])
        case "SLICE":
            c.end([c.x(), c.ints([0, 1, 1, 0]), c.ints([1, height - 2, 54, 32])])
        case "STRIDED_SLICE":
            c.end([c.x(), c.ints([0] * 4), c.ints(c.image), c.ints([1, 2, 2, 1])], options("StridedSlice"))
        case "PAD" | "MIRROR_PAD":
            c.end([c.x(), c.ints(edges)], None if c.operator == "PAD" else options("MirrorPad"))
        case "PADV2":
            c.end([c.x(), c.ints(edges), c.graph.constant(c.values([]), c.unit)])
        case "SPACE_TO_DEPTH" | "DEPTH_TO_SPACE":
            c.end([c.x()], options(c.operator.title().replace("_", ""), blockSize=2))
        case _:
            shape = c.image if c.operator == "SPACE_TO_BATCH_ND" else [4, height // 2, 28, 32]
            c.end([c.x(shape), c.ints([2, 2]), c.ints([[0, 0], [0, 0]])])


@cases("CONCATENATION PACK SPLIT SPLIT_V UNPACK")
def joining(c: Sized) -> None:
    match c.operator:
        case "CONCATENATION":
            c.end([c.x(), c.x()], options("Concatenation", axis=3))
        case "PACK":
            c.end([c.x(), c.x()], options("Pack", valuesCount=2, axis=1))
        case "SPLIT":
            c.end([c.ints(3), c.x()], options("Split", numSplits=2), 2)
        case "SPLIT_V":
            c.end([c.x(), c.ints([8, 24]), c.ints(3)], options("SplitV", numSplits=2), 2)
        case _:
            c.end([c.x([196 * c.n, 3, 192])], options("Unpack", num=3, axis=1), 3)


@cases("RANGE BROADCAST_ARGS WHERE DENSIFY", "f32")
def from_constants(c: Sized) -> None:
    """tosac works these out as it compiles. Those that LiteRT keeps too are added to an input."""
    count = 10_000 * c.n
    match c.operator:
        case "RANGE":
            ends = [c.graph.constant(np.float32(it)) for it in (0, count, 1)]
            c.graph.operator("RANGE", ends, [numbers := c.graph.tensor(c.dtype, shape=[count])])
            c.graph.ending_in("ADD", [c.x([count]), numbers], c.dtype, table=options("Add"))
        case "BROADCAST_ARGS":
            c.end_as([c.ints(c.image), c.ints([32])], "i32")
        case "WHERE":
            c.end_as([c.graph.constant(c.values([count], "bool"))], "i64")
        case _:
            weights = c.graph.constant(c.values([count]))
            sparsity = c.graph.tensors[weights].sparsity = schema.SparsityParametersT()
            sparsity.traversalOrder, sparsity.dimMetadata = [0], [schema.DimensionMetadataT()]
            sparsity.dimMetadata[0].denseSize = count
            c.graph.operator("DENSIFY", [weights], [dense := c.graph.tensor(c.dtype, shape=[count])])
            c.graph.ending_in("ADD", [c.x([count]), dense], c.dtype, table=options("Add"))


@cases("GATHER", variants=["rows", "elements"])
@cases("GATHER_ND EMBEDDING_LOOKUP HASHTABLE_LOOKUP STABLEHLO_GATHER", "f32", ["rows"])
def gather(c: Sized) -> None:
    rows, count, width = (
        (1000 * c.n, 500 * c.n, [64]) if c.variant == "rows" else (8400 * c.n, 8400 * c.n, [])
    )
    table = c.x([rows, *width])
    match c.operator:
        case "GATHER":
            c.end([table, c.indices([count], rows)], options("Gather"))
        case "GATHER_ND":
            c.end([table, c.indices([count, 1], rows)])
        case "EMBEDDING_LOOKUP":
            c.end([c.indices([count], rows), table])
        case "HASHTABLE_LOOKUP":
            c.end_as([c.indices([count], 2 * rows), c.ints(2 * np.arange(rows)), table], "f32 u8")
        case _:
            fields = {"offsetDims": [1], "collapsedSliceDims": [0], "startIndexMap": [0], "indexVectorDim": 1}
            c.end(
                [table, c.indices([count, 1], rows)],
                options("StablehloGather", sliceSizes=[1, *width], **fields),
            )
            c.graph.tensors[-1].shape = [count, *width]


@cases("SCATTER_ND UNSORTED_SEGMENT_SUM", "f32", ["rows", "elements"])
@cases(
    "SEGMENT_SUM UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN UNSORTED_SEGMENT_PROD STABLEHLO_SCATTER",
    "f32",
    ["rows"],
)
@cases("SPARSE_TO_DENSE", "f32", ["elements"])
def scatter(c: Sized) -> None:
    count, places, width = 10_000 * c.n, 2500 * c.n, [16] if c.variant == "rows" else []
    rows = c.x([count, *width])
    match c.operator:
        case "SCATTER_ND":
            c.end([c.indices([count, 1], places), rows, c.ints([places, *width])])
        case "SEGMENT_SUM":
            c.end([rows, c.ints(np.arange(count) // 4)])
        case "SPARSE_TO_DENSE":
            c.end(
                [c.indices([count], 4 * count), c.ints([4 * count]), rows, c.x([])], options("SparseToDense")
            )
        case "STABLEHLO_SCATTER":
            table = options(
                "StablehloScatter", updateWindowDims=[1], insertedWindowDims=[0], indexVectorDim=1
            )
            table.scatterDimsToOperandDims = [0]
            table.updateComputationSubgraphIndex = c.body("STABLEHLO_ADD", *[c.values([])] * 2)
            c.end([c.x([places, *width]), c.indices([count, 1], places), rows], table)
        case _:
            c.end([rows, c.indices([count], places), c.ints([places])])


@cases(
    "ONE_HOT DYNAMIC_UPDATE_SLICE REVERSE_SEQUENCE MATRIX_DIAG MATRIX_SET_DIAG STABLEHLO_REDUCE_WINDOW", "f32"
)
def by_position(c: Sized) -> None:
    match c.operator:
        case "ONE_HOT":
            c.end([c.indices([100], 1000), c.ints(1000 * c.n), c.x([]), c.x([])], options("OneHot", axis=-1))
        case "DYNAMIC_UPDATE_SLICE":
            c.end(
                [c.x([1, 256 * c.n, 4, 64]), c.x([1, 1, 4, 64]), c.graph.input(np.array([0, 9, 0, 0], "i"))]
            )
        case "REVERSE_SEQUENCE":
            c.end([c.x([8, 100 * c.n, 64]), c.indices([8], 100 * c.n)], options("ReverseSequence", seqDim=1))
        case "MATRIX_DIAG":
            c.end([c.x([16 * c.n, 64])])
        case "MATRIX_SET_DIAG":
            c.end([c.x([16 * c.n, 64, 64]), c.x([16 * c.n, 64])])
        case _:
            table = options(
                "StablehloReduceWindow", windowDimensions=[1, 3, 3, 1], windowStrides=[1, 2, 2, 1]
            )
            table.bodySubgraphIndex = c.body("STABLEHLO_MAXIMUM", *[c.values([])] * 2)
            c.end([c.x(), c.x([])], table)


@cases("TOPK_V2", "f32", ["5 of 1000", "300 of 8400", "sort of 20000", "2 of 8 in many rows"])
@cases("TOPK_V2", "u8", ["5 of 1000", "300 of 8400"])
def top_k(c: Sized) -> None:
    shape, count = {
        "5 of 1000": ([8, 1000 * c.n], 5),
        "300 of 8400": ([1, 8400 * c.n], 300 * c.n),
        "sort of 20000": ([1, 20_000 * c.n], 20_000 * c.n),
        "2 of 8 in many rows": ([500 * c.n, 8], 2),
    }[c.variant]
    c.end_as([c.x(shape), c.ints(count)], f"{c.kind} i32")


PASSING = {"few pass": 0.99, "all pass": 0.0}


@cases("NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5", "f32", list(PASSING))
def suppression(c: Sized) -> None:
    count, soft = 8400 * c.n, c.operator.endswith("5")
    corners = c.values([count, 2], low=0, high=1)
    boxes = np.hstack([corners, corners + c.values([count, 2], low=0.05, high=0.3)])
    settings = [c.graph.constant(np.float32(it)) for it in (0.5, PASSING[c.variant], 0.5)[: 2 + soft]]
    inputs = [c.graph.input(boxes), c.x([count], 0, 1), c.ints(100), *settings]
    c.end_as(inputs, "i32 f32 i32" if soft else "i32 i32")


@cases(
    "TFLite_Detection_PostProcess", "f32 u8", [f"{how} {it}" for how in ("fast", "regular") for it in PASSING]
)
def detection(c: Sized) -> None:
    (how, passing), count = c.variant.split(" ", 1), 1917 * c.n
    settings = {
        **{"max_detections": 100, "max_classes_per_detection": 1, "num_classes": 90},
        **{
            "use_regular_nms": how == "regular",
            "nms_iou_threshold": 0.6,
            "nms_score_threshold": PASSING[passing],
        },
        **{"y_scale": 10.0, "x_scale": 10.0, "h_scale": 5.0, "w_scale": 5.0},
    }
    unit, top = (Quant(1 / 255), 255) if c.quantized else (None, 1)
    scores = (c.rng.random([1, count, 91]) ** 30 * top + c.quantized / 2).astype(c.dtype)
    anchors = (
        c.values([count, 4], low=0, high=top) // [1, 1, 4, 4]
        if unit
        else c.rng.random([count, 4]) / [1, 1, 4, 4]
    )
    inputs = [
        c.x([1, count, 4]),
        c.graph.input(scores, unit),
        c.graph.constant(anchors.astype(c.dtype), unit),
    ]
    c.end_as(inputs, "f32 f32 f32 f32", custom=bytes(flexbuffers.Dumps(settings)))


@cases("RNN UNIDIRECTIONAL_SEQUENCE_RNN BIDIRECTIONAL_SEQUENCE_RNN SVDF", "f32")
@cases("LSTM UNIDIRECTIONAL_SEQUENCE_LSTM BIDIRECTIONAL_SEQUENCE_LSTM", "f32")
def recurrent(c: Sized) -> None:
    width, is_sequence, directions = 128, "SEQUENCE" in c.operator, 1 + c.operator.startswith("BI")
    batch = 1 if is_sequence else c.n
    shape = [20 * c.n, batch, width] if is_sequence else [batch, width]
    fields: dict[str, object] = {"fusedActivationFunction": TANH} | (
        {"timeMajor": True} if is_sequence else {}
    )

    def state(width: int = width) -> int:
        return c.graph.tensor(c.dtype, shape=[batch, width], variable=True)

    inputs, table = [c.x(shape)], None
    if c.operator == "SVDF":
        inputs += [c.weights(2 * width, width), c.weights(2 * width, 8), c.bias(width), state(16 * width)]
        table = options("SVDF", rank=2, fusedActivationFunction=RELU)
    elif c.operator.endswith("RNN"):
        for _ in range(directions):
            inputs += [c.weights(width, width), c.weights(width, width), c.bias(width), state()]
        inputs += [ABSENT] * 3 * (directions - 1)
        table = options(
            ["RNN", "SequenceRNN", "BidirectionalSequenceRNN"][is_sequence * directions], **fields
        )
    else:
        for _ in range(directions):
            inputs += [c.weights(width, width) for _ in range(8)] + [ABSENT] * 3
            inputs += [c.bias(width) for _ in range(4)] + [ABSENT] * 2
        inputs += [state() for _ in range(2 * directions)] + [ABSENT] * 9 * (directions - 1)
        name = ["LSTM", "UnidirectionalSequenceLSTM", "BidirectionalSequenceLSTM"][is_sequence * directions]
        table = options(name, **fields)
    c.end(inputs, table, directions)


@cases("IF WHILE STABLEHLO_CASE STABLEHLO_COMPOSITE READ_VARIABLE", "f32")
def control(c: Sized) -> None:
    """Each runs an addition. The last model also has VAR_HANDLE, ASSIGN_VARIABLE and CALL_ONCE."""
    shape, graph, add = [math.prod(c.image) // 10], c.graph, options("Add")
    zeros = np.zeros(shape, c.dtype)

    def addition() -> int:
        return c.body("ADD", zeros, zeros, table=add)

    match c.operator:
        case "IF":
            table = options("If", thenSubgraphIndex=addition(), elseSubgraphIndex=addition())
            c.end([graph.input(np.array([True])), c.x(shape), c.x(shape)], table)
        case "STABLEHLO_CASE":
            table = options("StablehloCase", branchSubgraphIndices=[addition(), addition()])
            c.end([c.indices([], 2), c.x(shape), c.x(shape)], table)
        case "STABLEHLO_COMPOSITE":
            table = options("StableHLOComposite", name="sum", compositeAttributes=[0])
            table.decompositionSubgraphIndex = addition()
            c.end([c.x(shape), c.x(shape)], table)
        case "WHILE":
            test, step = graph.bodies = [Graph(), Graph()]
            counter, _ = test.input(np.int32(0)), test.input(zeros)
            test.ending_in("LESS", [counter, test.constant(20)], np.bool_)
            counter, x = step.input(np.int32(0)), step.input(zeros)
            step.ending_in("ADD", [counter, step.constant(1)], np.int32, table=add)
            step.ending_in("ADD", [x, x], c.dtype, table=add).tensors[-1].shape = shape
            c.end_as(
                [c.indices([], 1), c.x(shape)],
                "i32 f32",
                options("While", condSubgraphIndex=1, bodySubgraphIndex=2),
            )
        case _:
            [setup] = graph.bodies = [Graph()]
            graph.operator("CALL_ONCE", [], [], options("CallOnce", initSubgraphIndex=1))
            first, handle = setup.tensor("RESOURCE"), graph.tensor("RESOURCE")
            for each, tensor in (setup, first), (graph, handle):
                each.operator(
                    "VAR_HANDLE", [], [tensor], options("VarHandle", container="", sharedName="total")
                )
            setup.operator("ASSIGN_VARIABLE", [first, setup.constant(zeros)], [])
            graph.operator("READ_VARIABLE", [handle], [total := graph.tensor(c.dtype, shape=shape)])
            graph.ending_in("ADD", [total, c.x(shape)], c.dtype, table=add)
            graph.operator("ASSIGN_VARIABLE", [handle, graph.outputs[0]], [])
    graph.tensors[-1].shape = shape
