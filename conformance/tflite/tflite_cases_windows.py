"""Random convolutions, matrix products, pools, resizes and reductions."""

import math

import numpy as np
from tflite_builder import ABSENT, SAME, VALID, Array, Quant, options, type_code
from tflite_cases_elementwise import activation
from tflite_random import Case, Shape, family


class Layer:
    """Quantization, weights and bias for an operator that sums `depth` products."""

    def __init__(self, case: Case, weights: Shape, axis: int, depth: int, input: Quant | None = None) -> None:
        graph, channels = case.graph, weights[axis]
        self.input, self.output = input or case.quant(), case.quant(2 * math.sqrt(depth))
        self.bias_type = 0
        # LiteRT insists on a bias for CONV_2D.
        bias = case.integer(0, 3) > 0 or case.operator == "CONV_2D"
        if self.input is None:
            self.weights = self.operand(case, case.values(weights) / np.float32(2 * math.sqrt(depth)), None)
            self.bias = graph.constant(case.values([channels])) if bias else ABSENT
            return
        # LiteRT's 16-bit depthwise kernel forgets to unpack 4-bit weights.
        takes_narrow = case.operator in ("CONV_2D", "FULLY_CONNECTED") or (case.operator, case.kind) == (
            "DEPTHWISE_CONV_2D",
            "i8",
        )
        narrow = takes_narrow and case.kind != "u8" and not case.micro and case.integer(0, 4) == 0
        count = channels if case.kind != "u8" and case.flip() else 1
        scales = np.array([case.scale(1 / (8 if narrow else 128)) for _ in range(count)], np.float32)
        if narrow:
            self.weights = graph.constant(case.values(weights, "i8", -7, 7), Quant(scales, 0, axis), "INT4")
        elif case.kind == "u8":
            self.weights = self.operand(case, case.values(weights), Quant(scales, case.integer(90, 160)))
        else:
            self.weights = self.operand(case, case.values(weights, "i8", -127), Quant(scales, 0, axis))
        kind = "i32"
        if case.kind == "i16":
            kind = "i64" if case.micro or case.operator == "DEPTHWISE_CONV_2D" else case.pick("i64", "i32")
            self.bias_type = type_code(kind.replace("i", "INT"))
        values = case.values([channels], kind, -9000, 9000)
        self.bias = (
            graph.constant(values, Quant(scales * np.asarray(self.input.scale, np.float32)))
            if bias
            else ABSENT
        )

    @staticmethod
    def operand(case: Case, values: Array, quant: Quant | None) -> int:
        add = case.graph.input if case.integer(0, 5) == 0 else case.graph.constant
        return add(values, quant)

    def rest(self) -> list[int]:
        """The bias as the operator's last operands."""
        return [] if self.bias == ABSENT else [self.bias]


def window(case: Case, axes: int, dilate: bool = True) -> tuple[list[int], list[int], list[int], list[int]]:
    """Extents of an image, and a kernel, strides and dilations that fit it."""
    kernel = [case.pick(1, 2, 3, 3, 5 if axes == 2 else 1) for _ in range(axes)]
    strides = [case.pick(1, 1, 2, 3) for _ in range(axes)]
    dilations = [case.pick(1, 1, 1, 2, 3) if dilate else 1 for _ in range(axes)]
    image = [(size - 1) * step + case.integer(1, 7) for size, step in zip(kernel, dilations, strict=True)]
    return image, kernel, strides, dilations


@family({"CONV_2D DEPTHWISE_CONV_2D": "f32 i8 u8 i16"})
def convolution(case: Case) -> None:
    image, kernel, strides, dilations = window(case, 2)
    channels, outputs = case.pick(1, 3, 8, 17), case.pick(1, 5, 16, 19)
    if case.operator == "CONV_2D":
        groups = case.pick(1, 1, 1, 2, 3)
        layer = Layer(case, [outputs * groups, *kernel, channels], 0, math.prod(kernel) * channels)
        table, channels = options("Conv2D", quantizedBiasType=layer.bias_type), channels * groups
    else:
        multiplier = case.pick(1, 1, 2, 3)
        layer = Layer(case, [1, *kernel, channels * multiplier], 3, math.prod(kernel))
        table = options("DepthwiseConv2D", depthMultiplier=multiplier)
    table.padding, table.fusedActivationFunction = case.pick(SAME, VALID), activation(case)
    (table.strideH, table.strideW), (table.dilationHFactor, table.dilationWFactor) = strides, dilations
    x = case.input([case.pick(1, 1, 2), *image, channels], layer.input)
    case.finish([x, layer.weights, *layer.rest()], table, layer.output)


def strided(image: Shape, kernel: Shape, strides: Shape, dilations: Shape, padding: int) -> list[int]:
    """The extents that a convolution makes of `image`."""
    axes = zip(image, kernel, strides, dilations, strict=True)
    return [-((padding * (size - 1) * gap - extent) // step) for extent, size, step, gap in axes]


@family({"TRANSPOSE_CONV": "f32 i8 u8 i16"})
def transposed_convolution(case: Case) -> None:
    image, kernel, strides, dilations = window(case, 2, dilate=False)
    batch, channels, outputs, padding = (
        case.pick(1, 2),
        case.pick(1, 3, 9),
        case.pick(1, 5, 16),
        case.pick(SAME, VALID),
    )
    layer = Layer(
        case, [outputs, *kernel, channels], 0, math.prod(kernel) * channels // math.prod(strides) + 1
    )
    x = case.input([batch, *strided(image, kernel, strides, dilations, padding), channels], layer.input)
    table = options("TransposeConv", padding=padding, strideH=strides[0], strideW=strides[1])
    table.fusedActivationFunction, table.quantizedBiasType = activation(case), layer.bias_type
    case.finish([case.ints([batch, *image, outputs]), layer.weights, x, *layer.rest()], table, layer.output)


@family({"CONV_3D CONV_3D_TRANSPOSE": "f32"})
def convolution_3d(case: Case) -> None:
    image, kernel, strides, dilations = window(case, 3)
    batch, channels, outputs, padding = (
        case.pick(1, 2),
        case.pick(1, 3),
        case.pick(1, 5),
        case.pick(SAME, VALID),
    )
    table = options("Conv3D", padding=padding, fusedActivationFunction=activation(case))
    table.strideD, table.strideH, table.strideW = strides
    table.dilationDFactor, table.dilationHFactor, table.dilationWFactor = dilations
    if case.operator == "CONV_3D":
        layer = Layer(case, [*kernel, channels, outputs], 4, 1)
        inputs = [case.input([batch, *image, channels]), layer.weights]
    else:
        layer = Layer(case, [*kernel, outputs, channels], 3, 1)
        x = case.input([batch, *strided(image, kernel, strides, dilations, padding), channels])
        inputs = [case.ints([batch, *image, outputs]), layer.weights, x]
    case.finish(inputs + layer.rest(), table)


@family({"FULLY_CONNECTED": "f32 i8 u8 i16"})
def fully_connected(case: Case) -> None:
    depth, keep = case.pick(1, 4, 30, 65), case.flip()
    layer = Layer(case, [case.pick(1, 7, 33), depth], 0, depth)
    x = case.input([*case.shape(1, 3, 4), depth], layer.input)
    table = options("FullyConnected", keepNumDims=keep, quantizedBiasType=layer.bias_type)
    table.fusedActivationFunction = activation(case)
    case.finish([x, layer.weights, layer.bias], table, layer.output)


@family({"BATCH_MATMUL": "f32 i8 i16"})
def batch_matmul(case: Case) -> None:
    batch, (rows, depth, columns) = case.shape(0, 3, 3), case.shape(3, 3, 20)
    table = options("BatchMatMul", adjX=case.flip(), adjY=case.flip())
    left = case.broadcast_to(batch) + ([depth, rows] if table.adjX else [rows, depth])
    right = case.broadcast_to(batch) + ([columns, depth] if table.adjY else [depth, columns])
    if case.kind == "i8" and not case.micro and case.integer(0, 3) == 0:
        case.finish([case.input(left, Quant()), case.operand(case.values(right), Quant())], table, kind="i32")
        return
    inputs = [case.input(left, case.quant()), case.operand(case.values(right), case.quant(1))]
    case.finish(inputs, table, case.quant(3 * math.sqrt(depth)))


@family({"AVERAGE_POOL_2D MAX_POOL_2D": "f32 i8 u8 i16", "L2_POOL_2D": "f32"})
def pool(case: Case) -> None:
    image, kernel, strides, _ = window(case, 2, dilate=False)
    table = options("Pool2D", padding=case.pick(SAME, VALID), fusedActivationFunction=activation(case))
    kernel = case.pick(
        kernel, kernel, image, [size + 3 for size in image] if table.padding == SAME else kernel
    )
    (table.filterHeight, table.filterWidth), (table.strideH, table.strideW) = kernel, strides
    quant = case.quant(8)
    case.finish([case.input([case.pick(1, 2), *image, case.pick(1, 5, 18)], quant)], table, quant)


# The reference leaves the last channel out of each window.
@family({"LOCAL_RESPONSE_NORMALIZATION": "f32"}, default_kernels=True)
def local_response(case: Case) -> None:
    table = options("LocalResponseNormalization", radius=case.integer(0, 9), bias=case.pick(1.0, 2.0))
    table.alpha, table.beta = case.pick(1e-4, 0.3), case.pick(0.5, 0.75, 1.0)
    case.finish([case.input(case.shape(4, 4, 8))], table)


@family({"RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR": "f32 i8 u8 i16", "RESIZE_NEAREST_NEIGHBOR": "i32 bool"})
def resize(case: Case) -> None:
    shape, quant = [case.pick(1, 2), *case.shape(2, 2, 9), case.pick(1, 3, 9)], case.quant()
    corners, centres = case.pick((False, False), (True, False), (False, True))
    factor = case.pick(1, 2, 4)
    whole = [(extent - corners) * factor + corners for extent in shape[1:3]]
    name = "ResizeBilinear" if case.operator == "RESIZE_BILINEAR" else "ResizeNearestNeighbor"
    table = options(name, alignCorners=corners, halfPixelCenters=centres and not (case.micro and "N" in name))
    case.finish([case.input(shape, quant), case.ints(case.pick(whole, case.shape(2, 2, 24)))], table, quant)


@family(
    {
        "MEAN SUM REDUCE_MAX REDUCE_MIN": "f32 i8 u8 i16 i32 i64",
        "REDUCE_PROD": "f32 i8 i16 i32 i64",
        "REDUCE_ANY REDUCE_ALL SUM REDUCE_PROD REDUCE_MAX REDUCE_MIN": "bool",
    }
)
def reduction(case: Case) -> None:
    shape, quant = case.shape(1, 4, 3 if case.operator == "REDUCE_PROD" else 7), case.quant(1.5)
    axes = [case.axis(len(shape)) for _ in range(case.integer(1, 3))]
    output = quant if case.operator in ("REDUCE_MAX", "REDUCE_MIN") else case.pick(quant, case.quant(3))
    small = case.operator == "REDUCE_PROD" and not case.quantized
    x = case.graph.input(case.values(shape, low=-2, high=2) if small else case.values(shape), quant)
    case.finish([x, case.ints(axes)], options("Reducer", keepDims=case.flip()), output)


@family({"ARG_MAX ARG_MIN": "f32 i8 u8 i32 bool"})
def arg_extreme(case: Case) -> None:
    shape, kind = case.shape(1, 4, 9), "i32" if case.micro else case.pick("i32", "i64")
    x = case.graph.input(case.pick(case.values(shape), case.values(shape, low=0, high=3)), case.quant())
    table = options(case.operator.title().replace("_", ""), outputType=type_code(kind.replace("i", "INT")))
    case.finish([x, case.ints([case.axis(len(shape))], wide=True)], table, kind=kind)


@family({"CUMSUM": "f32 i32 i64"})
def cumsum(case: Case) -> None:
    shape = case.shape(1, 3, 20)
    table = options("Cumsum", exclusive=case.flip(), reverse=case.flip())
    case.finish([case.input(shape), case.ints(case.axis(len(shape)))], table)


@family(
    {
        "UNSORTED_SEGMENT_SUM UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN": "f32 i32",
        "SEGMENT_SUM": "f32 i32",
    }
)
def segments(case: Case) -> None:
    shape, count = case.shape(1, 3, 4), case.integer(1, 5)
    x = case.graph.input(case.values(shape, low=-2, high=2))
    if case.operator == "SEGMENT_SUM":
        steps = case.values(shape[:1], "i32", 0, 1)
        case.finish([x, case.ints(np.cumsum(steps) - steps[0])])
    else:
        ids = case.values(shape[: case.integer(1, len(shape))], "i32", -1, count - 1)
        case.finish([x, case.operand(ids), case.ints([count])])


@family({"RFFT2D": "f32"})
def spectrum(case: Case) -> None:
    lengths = [case.pick(1, 2, 8), case.pick(2, 4, 32)]
    transform = case.graph.tensor(np.complex64)
    case.graph.operator("RFFT2D", [case.input(case.shape(2, 3, 12)), case.ints(lengths)], [transform])
    for case.operator in ("REAL", "COMPLEX_ABS", "IMAG"):
        case.finish([transform])
    case.operator, copy = "CAST", case.graph.tensor(np.complex64)
    case.graph.operator("CAST", [transform], [copy])
    case.finish([copy])


@family(
    {
        "CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV FULLY_CONNECTED MUL PRELU DIV": "i8 u8 i16",
        "RELU LEAKY_RELU QUANTIZE SUM ADD SUB": "i8 u8 i16",
        "BATCH_MATMUL ABS": "i8 i16",
    }
)
def near_ties(case: Case) -> None:
    """Scales whose ratio is 3/4 but for their rounding, which shows the precision that it is computed in."""
    name, zero = case.operator, 128 if case.kind == "u8" else 0
    first, second = case.rng.uniform(0.01, 0.1, 2)
    is_layer = "CONV" in name or name == "FULLY_CONNECTED"
    # Sums of 64 bits are scaled by 15 bits, so there it is the multiplier that lies halfway.
    ratio = 0.75 + (2**-16 if case.kind == "i16" and ("CONV" in name or name == "BATCH_MATMUL") else 0)
    steps = np.arange(-100, 100) * (201 if case.kind == "i16" and ratio != 0.75 else 1)
    x = case.graph.input((steps + zero).astype(case.dtype).reshape(1, 1, -1, 1), Quant(first, zero))
    dtype = np.int8 if case.kind == "i16" and (is_layer or name == "PRELU") else case.dtype
    ones = np.full([1, 1] if name in ("FULLY_CONNECTED", "BATCH_MATMUL") else [1, 1, 1, 1], zero + 1, dtype)
    inputs, table, unit = [x, case.graph.constant(ones, Quant(second, zero))], None, first * second
    if is_layer:
        bias = np.zeros(1, np.int64 if case.kind == "i16" else np.int32)
        inputs.append(case.graph.constant(bias, Quant(first * second)))
    match name:
        case "CONV_2D":
            table = options("Conv2D", strideH=1, strideW=1)
        case "DEPTHWISE_CONV_2D":
            table = options("DepthwiseConv2D", strideH=1, strideW=1, depthMultiplier=1)
        case "TRANSPOSE_CONV":
            inputs[:2] = [case.ints([1, 1, len(steps), 1]), inputs[1], x]
            table = options("TransposeConv", strideH=1, strideW=1)
        case "FULLY_CONNECTED" | "BATCH_MATMUL" | "MUL":
            table = options(
                {"FULLY_CONNECTED": "FullyConnected", "BATCH_MATMUL": "BatchMatMul", "MUL": "Mul"}[name]
            )
        case "DIV":
            table, unit = options("Div"), first / second
        case "PRELU":
            unit = case.pick(unit, first)
        case "LEAKY_RELU":
            inputs, table, unit = [x], options("LeakyRelu", alpha=second), case.pick(unit, first)
        case "SUM":
            inputs, table, unit = [x, case.ints([3])], options("Reducer"), first
        case "ADD" | "SUB":
            inputs[1] = case.graph.constant(ones - 1, Quant(second, zero))
            table, unit = options(name.title(), potScaleInt16=False), first
        case _:
            inputs, unit = [x], first
    case.finish(inputs, table, Quant(unit / ratio, zero))
