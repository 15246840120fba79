"""`--match micro` against TFLite Micro, on the quantized operators that it has."""

import pytest
from tflite_families import FAMILIES
from tflite_oracle import Runner

IN_BOTH_WIDTHS = """
    ADD SUB MUL ABS RSQRT RELU RELU6 LEAKY_RELU PRELU LOGISTIC TANH SOFTMAX QUANTIZE DEQUANTIZE CONV_2D
    DEPTHWISE_CONV_2D TRANSPOSE_CONV FULLY_CONNECTED BATCH_MATMUL AVERAGE_POOL_2D MAX_POOL_2D MEAN SUM
    RESIZE_NEAREST_NEIGHBOR CONCATENATION PAD PADV2 STRIDED_SLICE
"""
IN_I8 = """
    DIV SQUARED_DIFFERENCE EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL HARD_SWISH ELU LOG_SOFTMAX
    L2_NORMALIZATION RESIZE_BILINEAR REDUCE_MAX ARG_MAX ARG_MIN
"""
TAKEN = {(name, "i8") for name in (IN_BOTH_WIDTHS + IN_I8).split()} | {
    (name, "i16") for name in IN_BOTH_WIDTHS.split()
}
PAIRS = {
    name: pairs for name, family in FAMILIES.items() if (pairs := sorted(TAKEN.intersection(family.pairs)))
}


@pytest.mark.parametrize(
    "seeds", [range(6), pytest.param(range(6, 40), marks=pytest.mark.long)], ids=["few", "many"]
)
@pytest.mark.parametrize("name", PAIRS)
def test_family(interpreter: Runner, name: str, seeds: range) -> None:
    interpreter.check_micro(FAMILIES[name].graph(seeds, PAIRS[name], micro=True))
