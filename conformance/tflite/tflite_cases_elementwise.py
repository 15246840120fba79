"""Random element-wise operators, conversions and normalisations."""

import numpy as np
from tflite_builder import NO_ACTIVATION, RELU, RELU6, RELU_N1_TO_1, Array, Quant, options
from tflite_random import DTYPES, Case, family


def activation(case: Case) -> int:
    return int(case.pick(NO_ACTIVATION, NO_ACTIVATION, RELU, RELU6, RELU_N1_TO_1))


def operand_shapes(case: Case) -> tuple[list[int], list[int]]:
    shape = [*case.shape(0, 3, 5), case.integer(5, 40)]
    other = case.pick(shape, case.broadcast_to(shape))
    return (shape, other) if case.flip() else (other, shape)


def zero_point(quant: Quant | None) -> int:
    return int(np.asarray(quant.zero_point)) if quant else 0


def sweep(case: Case, low: float | None = None) -> Array:
    """Every value of an 8-bit type, or many of a wider one."""
    if case.dtype.itemsize == 1 and case.quantized:
        limits = np.iinfo(case.dtype)
        return np.arange(limits.min if low is None else low, limits.max + 1).astype(case.dtype)
    return case.values([7, 301], low=low)


@family({"ADD SUB MUL": "f32 i8 u8 i16 i32 i64", "MUL": "u32", "ADD MUL": "f16"})
def arithmetic(case: Case) -> None:
    left, right = operand_shapes(case)
    reach = case.pick(0.3, 4, 4, 20)
    inputs = [case.input(left, case.quant()), case.operand(case.values(right), case.quant(reach))]
    fused = NO_ACTIVATION if case.kind == "u32" else activation(case)
    table = options(case.operator.title(), fusedActivationFunction=fused)
    if case.operator != "MUL":
        table.potScaleInt16 = False
    case.finish(inputs, table, case.quant(2 * reach if case.operator == "MUL" else 4 + reach))


@family({"ADD SUB": "i16"})
def power_of_two_arithmetic(case: Case) -> None:
    shape = case.shape(3, 4)
    scales = case.rng.permutation([2.0**-10, 2.0 ** -case.integer(10, 14)])
    table = options(case.operator.title(), fusedActivationFunction=activation(case), potScaleInt16=True)
    case.finish([case.input(shape, Quant(scale)) for scale in scales], table, Quant(2.0**-10))


@family({"DIV": "f32 i8 u8 i16 i32", "FLOOR_DIV FLOOR_MOD": "f32 i8 i16 i32", "FLOOR_MOD": "i64"})
def division(case: Case) -> None:
    left, right = operand_shapes(case)
    quants = [case.quant(reach) if case.operator == "DIV" else None for reach in (4, 4, 8)]
    dividends, divisors = case.values(left), case.values(right)
    if case.operator == "DIV" and case.quantized:
        # The reference shifts by more than 31 bits, and so goes wrong, where a quotient is tiny.
        dividends[np.abs(dividends.astype(int) - zero_point(quants[0])) < np.iinfo(case.dtype).max // 8] = (
            np.iinfo(case.dtype).max
        )
    # The reference refuses a stored divisor of 0 as well as a real one.
    divisors[(divisors == 0) | (divisors == zero_point(quants[1])) | (divisors == -1)] = (
        67 if case.kind != "u8" else 3
    )
    inputs = [case.graph.input(dividends, quants[0]), case.operand(divisors, quants[1])]
    table = options("Div", fusedActivationFunction=activation(case)) if case.operator == "DIV" else None
    case.finish(inputs, table, quants[2])


@family(
    {
        "MAXIMUM MINIMUM": "f32 i8 u8 i16 i32 i64 f16",
        "STABLEHLO_ADD STABLEHLO_MULTIPLY": "f32 i8 u8 i16 i32 i64 bool f16",
        "STABLEHLO_MAXIMUM STABLEHLO_MINIMUM": "f32 i8 u8 i16 i32 i64 bool f16",
        "LOGICAL_AND LOGICAL_OR": "bool",
        "BITWISE_XOR RIGHT_SHIFT": "i8 u8 i16 u16 i32 u32",
        "STABLEHLO_AND": "i8 u8 i16 i32 i64 bool",
        "STABLEHLO_SHIFT_LEFT": "i8 i16 i32",
        "ATAN2": "f32",
    }
)
def plain_binary(case: Case) -> None:
    left, right = operand_shapes(case)
    if case.operator.startswith(("STABLEHLO", "ATAN2")):
        right = left
    shifts = "SHIFT" in case.operator
    second = case.values(right, low=0, high=8 * case.dtype.itemsize - 1) if shifts else case.values(right)
    quant = case.quant() if case.operator in ("MAXIMUM", "MINIMUM") else None
    case.finish([case.input(left, quant), case.operand(second, quant)], quant=quant)


@family({"SQUARED_DIFFERENCE": "f32 i8 i32"})
def squared_difference(case: Case) -> None:
    left, right = operand_shapes(case)
    inputs = [case.input(left, case.quant()), case.operand(case.values(right), case.quant(3))]
    case.finish(inputs, quant=case.quant(30))


@family({"POW": "f32 i32"})
def power(case: Case) -> None:
    left, right = operand_shapes(case)
    if case.kind == "f32" and case.flip():
        bases, exponents = case.values(left, low=0.1), case.values(right)
    else:
        bases = case.values(left, low=-5, high=5)
        exponents = case.values(right, "i32", 0, 9).astype(case.dtype)
    case.finish([case.graph.input(bases), case.operand(exponents)])


@family({"ADD_N": "f32 i32"})
def add_n(case: Case) -> None:
    shape = case.shape()
    case.finish([case.input(shape) for _ in range(case.integer(2, 5))])


@family(
    {
        "EQUAL NOT_EQUAL": "f32 i8 u8 i16 i32 i64 bool f16",
        "LESS LESS_EQUAL GREATER GREATER_EQUAL": "f32 i8 u8 i16 i32 i64 f16",
    }
)
def comparison(case: Case) -> None:
    shapes, first = operand_shapes(case), case.quant()
    # The reference orders int16 values without their scales.
    second = case.pick(first, case.quant())
    if case.kind == "i16" and case.operator not in ("EQUAL", "NOT_EQUAL"):
        second = first
    values = [case.values(shape, low=0, high=case.pick(5, 127)) for shape in shapes]
    if case.kind == "f32":
        values = [np.where(value < 0.3, np.nan, np.round(value)).astype(np.float32) for value in values]
    case.finish([case.graph.input(values[0], first), case.operand(values[1], second)], kind="bool")


@family({"SELECT SELECT_V2": "f32 i8 u8 i16 i32 i64 bool"})
def select(case: Case) -> None:
    shape, quant = case.shape(), case.quant()
    shapes = [case.pick(shape, shape[:1], []), shape, shape]
    if case.operator == "SELECT_V2":
        shapes = [case.broadcast_to(shape) for _ in shapes]
    condition = case.graph.input(case.values(shapes[0], "bool"))
    case.finish([condition, case.input(shapes[1], quant), case.input(shapes[2], quant)], quant=quant)


@family(
    {
        "ABS": "f32 i8 i16 i32",
        "NEG": "f32 i32 i64",
        "SIGN": "f32 i32",
        "SQUARE SIN COS FLOOR CEIL ROUND": "f32",
        "LOGICAL_NOT": "bool",
        "NEG FLOOR ROUND": "f16",
        "EXP": "f32 i8 i16",
    }
)
def unary(case: Case) -> None:
    case.finish([case.graph.input(sweep(case), case.quant())], quant=case.quant(case.pick(2, 4, 30)))


@family({"SQRT RSQRT LOG": "f32 i8 i16"})
def positive_unary(case: Case) -> None:
    quant = case.quant(case.pick(1, 8))
    # The first segment of the reference's 16-bit table is far from these curves.
    least = 128 if case.kind == "i16" and case.operator != "SQRT" else zero_point(quant)
    values = sweep(case, least if case.quantized else 0.01)
    case.finish([case.graph.input(values, quant)], quant=case.quant(3))


@family(
    {
        "RELU RELU6 LEAKY_RELU GELU": "f32 i8 u8 i16",
        "RELU_N1_TO_1 RELU_0_TO_1 HARD_SWISH": "f32 i8 u8",
        "ELU": "f32 i8",
    }
)
def rectifier(case: Case) -> None:
    table = {
        "LEAKY_RELU": options("LeakyRelu", alpha=case.pick(0.1, 0.25, 0.3, 1.5, -0.5)),
        "GELU": options("Gelu", approximate=case.flip()),
    }.get(case.operator)
    quant = case.quant(case.pick(1, 4, 12))
    case.finish([case.graph.input(sweep(case), quant)], table, case.pick(quant, case.quant(5)))


@family({"LOGISTIC TANH": "f32 i8 u8 i16"})
def sigmoid(case: Case) -> None:
    outputs = {"i8": Quant(1 / 256, -128), "u8": Quant(1 / 256), "i16": Quant(1 / 32768)}
    if case.operator == "TANH":
        outputs |= {"i8": Quant(1 / 128), "u8": Quant(1 / 128, 128)}
    case.finish(
        [case.graph.input(sweep(case), case.quant(case.pick(2, 8, 16)))], quant=outputs.get(case.kind)
    )


@family({"PRELU": "f32 i8 u8 i16"})
def prelu(case: Case) -> None:
    shape, slope_kind = case.shape(2, 4, 8), "i8" if case.kind == "i16" else case.kind
    slopes = case.operand(case.values(case.broadcast_to(shape), slope_kind), case.quant(1, slope_kind))
    case.finish([case.input(shape, case.quant()), slopes], quant=case.quant())


@family({"SOFTMAX": "f32 i8 u8 i16", "LOG_SOFTMAX": "f32 i8 u8"})
def softmax(case: Case) -> None:
    x = case.input([*case.shape(0, 3, 4), case.pick(1, 2, 10, 37, 200)], case.quant(case.pick(1, 8, 50)))
    if case.operator == "LOG_SOFTMAX":
        case.finish([x], quant={"i8": Quant(1 / 16, 127), "u8": Quant(1 / 16, 255)}.get(case.kind))
        return
    table = options("Softmax", beta=case.pick(1.0, 1.0, 0.3, 2.0))
    if case.kind == "i8" and case.flip():
        case.finish([x], table, Quant(1 / 65536, -32768), "i16")
    else:
        outputs = {"i8": Quant(1 / 256, -128), "u8": Quant(1 / 256), "i16": Quant(1 / 32768)}
        case.finish([x], table, outputs.get(case.kind))


@family({"L2_NORMALIZATION": "f32 i8 u8"})
def l2_normalization(case: Case) -> None:
    quant = case.quant()
    values = case.values([3, *case.shape(0, 2), case.pick(1, 3, 50)])
    values[0] = zero_point(quant)
    output = {"i8": Quant(1 / 128), "u8": Quant(1 / 128, 128)}.get(case.kind)
    case.finish([case.graph.input(values, quant)], options("L2Norm"), output)


@family({"QUANTIZE": "f32 f16 i8 u8 i16 i32"})
def quantize(case: Case) -> None:
    choices = {"i16": ("i8", "i16", "i32"), "i32": ("i8", "i16")}.get(case.kind, ("i8", "u8", "i16"))
    kind = case.pick(*choices[: 1 if case.micro and case.kind in ("u8", "f32") else 3])
    source = Quant(case.scale(0.004), case.integer(-9, 9)) if case.kind == "i32" else case.quant()
    target = Quant(case.scale(0.001)) if kind == "i32" else case.quant(case.pick(2, 4, 64), kind)
    values = sweep(case)
    if case.kind == "f32" and not case.micro and case.flip():
        target = Quant([case.scale(0.05) for _ in values], case.values([len(values)], kind, 0, 9), 0)
    case.finish([case.graph.input(values, source)], quant=target, kind=kind)


@family({"DEQUANTIZE": "i8 u8 i16 f16"}, tolerance=0)
def dequantize(case: Case) -> None:
    values, quant = case.values([5, 3, 20]), case.quant()
    if case.kind in ("i8", "u8") and not case.micro and case.flip():
        quant = Quant([case.scale(0.05) for _ in range(3)], case.values([3]), 1)
    case.finish([case.operand(values, quant)], quant=None, kind="f32")


@family({"CAST": " ".join(DTYPES)}, tolerance=0)
def cast(case: Case) -> None:
    values = case.values([40], high=300) if case.kind in ("f32", "f16") else case.values([40])
    x = case.graph.input(np.concatenate([values, case.values([20]), np.zeros(1, case.dtype)]))
    for kind in ["f32", "i32"] if case.micro else case.rng.permutation(list(DTYPES))[:4]:
        case.finish([x], kind=kind)


@family({"CAST": "f32 i16 i32 bool"}, tolerance=0)
def cast_through_complex(case: Case) -> None:
    between = case.graph.tensor(np.complex64)
    case.graph.operator("CAST", [case.input([20])], [between])
    for kind in ("f32", "i8", "i64", "bool"):
        case.finish([between], kind=kind)


@family({"BITCAST": "f32 f16 i8 u8 i16 u16 i32 u32 i64"}, tolerance=0)
def bitcast(case: Case) -> None:
    kind = case.pick("i8", "u8", "i16", "u16", "i32", "u32", "i64")
    ratio = DTYPES[kind].itemsize // case.dtype.itemsize
    case.finish([case.input(case.shape() + [ratio] * (ratio > 1))], kind=kind)


@family({"FAKE_QUANT": "f32"}, tolerance=0)
def fake_quant(case: Case) -> None:
    low, high = case.pick((-1.0, 1.0), (0.0, 6.0), (-3.3, 2.1), (0.5, 3.0), (-3.0, -0.5))
    case.finish(
        [case.graph.input(sweep(case))], options("FakeQuant", min=low, max=high, numBits=case.pick(4, 8, 16))
    )


@family({"BUCKETIZE": "f32 i32 i64"})
def bucketize(case: Case) -> None:
    boundaries = np.sort(case.values([case.integer(1, 6)], "f32"))
    x = case.graph.input(case.values(case.shape(2, 3), low=-5, high=5))
    case.finish([x], options("Bucketize", boundaries=boundaries), kind="i32")


@family({"HARD_SWISH RSQRT": "i8", "SOFTMAX": "i16"})
def curves_near_ties(case: Case) -> None:
    """Scales that put a multiplier or a result next to a tie, where the precision of the scales shows."""
    scale = case.rng.uniform(0.02, 0.05)
    if case.operator == "SOFTMAX":
        pairs = np.stack([np.zeros(500), -np.arange(500)], 1).astype(np.int16)
        x = case.graph.input(pairs, Quant(0.75 * 10 / 65535 / scale))
        case.finish([x], options("Softmax", beta=scale), Quant(1 / 32768))
    elif case.operator == "RSQRT":
        case.finish(
            [case.graph.input(sweep(case), Quant(scale, -128))],
            quant=Quant(scale**-0.5 / (200.5 - 2**-13), -128),
        )
    else:
        mantissa = (case.integer(16384, 32766) + 0.5) / 32768
        case.finish([case.graph.input(sweep(case), Quant(scale))], quant=Quant(scale / mantissa, -100))


# Two units in the last place of f16: the reference rounds to it between steps, and tosac only at the end.
@family({"SIN COS ATAN2 GELU LOGISTIC TANH SOFTMAX": "f16"}, tolerance=2**-9)
def half_precision_curves(case: Case) -> None:
    inputs = [case.input([3, 40]) for _ in range(2 if case.operator == "ATAN2" else 1)]
    case.finish(inputs, {"GELU": options("Gelu"), "SOFTMAX": options("Softmax", beta=1.0)}.get(case.operator))
