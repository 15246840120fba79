"""Cases that the reference kernels get plainly wrong, or refuse. Results are judged by real arithmetic."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytest
from tflite_builder import ABSENT, TANH, Array, Graph, Quant, options, serialize
from tflite_oracle import Runner, litert

BYTES = np.arange(-128, 128).astype(np.int8)
WORDS = np.arange(-32768, 32768, 257).astype(np.int16)


def real(values: Array, quant: Quant) -> Array:
    return (values.astype(np.float64) - quant.zero_point) * np.float32(quant.scale)


def assert_nearest(got: Array, want: Array, quant: Quant) -> None:
    """Each stored value is the nearest to the real result, or at a tie either neighbour."""
    limits = np.iinfo(got.dtype)
    exact = np.clip(want / np.float32(quant.scale) + quant.zero_point, limits.min, limits.max)
    assert np.abs(got - exact).max() <= 0.51


def run(
    runner: Runner, name: str, operands: list[tuple[Array, Quant]], output: Quant | None, table: Any = None
) -> Array:
    graph = Graph()
    inputs = [graph.input(*operand) for operand in operands]
    graph.ending_in(name, inputs, operands[0][0].dtype if output else np.bool_, output, table)
    return runner.run(serialize(graph), graph.samples, 1)[0]


@pytest.mark.parametrize(
    ("name", "function", "output"),
    [
        ("DIV", np.divide, Quant(40, 3)),
        ("DIV", np.divide, Quant(1e-12, 3)),
        ("FLOOR_DIV", np.floor_divide, Quant(0.5, -7)),
        ("FLOOR_MOD", np.mod, Quant(0.125, 5)),
    ],
)
def test_quantized_division(runner: Runner, name: str, function: Callable[..., Array], output: Quant) -> None:
    left, right = (BYTES[:, None], Quant(0.25, 9)), (BYTES[BYTES != -4], Quant(0.125, -4))
    got = run(runner, name, [left, right], output, options("Div") if name == "DIV" else None)
    assert_nearest(got, function(real(*left), real(*right)), output)


def test_quantized_division_by_zero_saturates(runner: Runner) -> None:
    operands = [(np.int8([-1, 0, 1]), Quant()), (np.int8([4]), Quant(1, 4))]
    assert run(runner, "DIV", operands, Quant(), options("Div")).tolist() == [-128, 0, 127]


@pytest.mark.parametrize("x", [(BYTES, Quant(0.25, 9)), (WORDS, Quant(0.25))], ids=["i8", "i16"])
def test_quantized_negation(runner: Runner, x: tuple[Array, Quant]) -> None:
    assert_nearest(run(runner, "NEG", [x], Quant(0.3)), -real(*x), Quant(0.3))


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((WORDS[:, None], Quant(0.0003)), (WORDS, Quant(0.0007))),
        ((BYTES[:, None], Quant(3, 1)), (BYTES, Quant(1.5, -9))),
    ],
    ids=["i16", "large scales"],
)
def test_comparisons_heed_scales(
    runner: Runner, left: tuple[Array, Quant], right: tuple[Array, Quant]
) -> None:
    for name, function in [("LESS", np.less), ("GREATER_EQUAL", np.greater_equal)]:
        assert (run(runner, name, [left, right], None) == function(real(*left), real(*right))).all()


def test_prelu_with_16_bit_slopes(runner: Runner) -> None:
    x, slopes = (WORDS, Quant(0.001)), (WORDS[::-1].copy(), Quant(2e-5))
    want = np.where(WORDS < 0, real(*x) * real(*slopes), real(*x))
    assert_nearest(run(runner, "PRELU", [x, slopes], Quant(0.0011)), want, Quant(0.0011))


def test_squared_difference_of_16_bits(runner: Runner) -> None:
    """LiteRT has no such kernel. TFLite Micro halves both inputs first, so even inputs are exact."""
    left, right = (WORDS[:, None] & ~1, Quant(2**-12)), (WORDS & ~1, Quant(2**-12))
    got = run(runner, "SQUARED_DIFFERENCE", [left, right], Quant(0.01))
    assert_nearest(got, (real(*left) - real(*right)) ** 2, Quant(0.01))


@pytest.mark.parametrize(("name", "function"), [("LOG", np.log), ("RSQRT", lambda x: x**-0.5)])
def test_16_bit_curves_near_zero(runner: Runner, name: str, function: Callable[[Array], Array]) -> None:
    x = (np.arange(1, 128, dtype=np.int16), Quant(0.001))
    assert_nearest(run(runner, name, [x], Quant(0.001)), function(real(*x)), Quant(0.001))


def test_softmax_over_a_long_flat_row(runner: Runner) -> None:
    """The reference aborts once the exponentials sum to 512."""
    for length in (600, 5000):
        got = run(
            runner,
            "SOFTMAX",
            [(np.zeros(length, np.int8), Quant())],
            Quant(1 / 256, -128),
            options("Softmax", beta=1),
        )
        assert (got == -128).all()


def test_a_mean_whose_sum_passes_32_bits(runner: Runner) -> None:
    graph, x = (
        Graph(),
        np.random.default_rng(0).integers([[20000], [-900]], [[32767], [99]], (2, 100_000)).astype(np.int16),
    )
    graph.ending_in(
        "MEAN", [graph.input(x, Quant()), graph.constant([1])], np.int16, Quant(), options("Reducer")
    )
    assert_nearest(runner.run(serialize(graph), [x], 1)[0], x.mean(1), Quant())


def test_depthwise_16x4_without_a_bias(runner: Runner) -> None:
    graph, x, weights = Graph(), WORDS.reshape(1, 8, 8, 4), np.int8([-8, -1, 3, 7]).reshape(1, 1, 1, 4)
    inputs = [graph.input(x, Quant()), graph.constant(weights, Quant(), "INT4"), ABSENT]
    graph.ending_in(
        "DEPTHWISE_CONV_2D", inputs, np.int16, Quant(8), options("DepthwiseConv2D", strideH=1, strideW=1)
    )
    assert_nearest(runner.run(serialize(graph), [x], 1)[0], x.astype(float) * weights, Quant(8))


def test_a_convolution_without_a_bias_and_with_a_fused_tanh(runner: Runner) -> None:
    graph, x = Graph(), np.linspace(-2, 2, 12, dtype=np.float32).reshape(1, 2, 2, 3)
    table = options("Conv2D", strideH=1, strideW=1, fusedActivationFunction=TANH)
    graph.ending_in(
        "CONV_2D",
        [graph.input(x), graph.constant(np.ones((1, 1, 1, 3), np.float32))],
        np.float32,
        None,
        table,
    )
    np.testing.assert_allclose(
        runner.run(serialize(graph), [x], 1)[0], np.tanh(x.sum(3, keepdims=True)), rtol=1e-5
    )


def assert_only_the_reference_is_wrong(runner: Runner, graph: Graph, want: Array, output: Quant) -> None:
    model = serialize(graph)
    assert_nearest(runner.run(model, graph.samples, 1)[0], want, output)
    with pytest.raises(AssertionError):
        assert_nearest(litert(model, graph.samples)[0], want, output)


@pytest.mark.parametrize("scales", [[1.0], [1.0, 0.5, 2.0]], ids=["per tensor", "per channel"])
def test_a_dense_layer_from_8_to_16_bits(runner: Runner, scales: list[float]) -> None:
    graph, x, weights = Graph(), np.int8([[100, -100, 3]]), np.eye(3, dtype=np.int8) * 100
    constants = [graph.constant(weights, Quant(scales)), graph.constant([0, 0, 0], Quant(scales))]
    inputs = [graph.input(x, Quant()), *constants]
    graph.ending_in("FULLY_CONNECTED", inputs, np.int16, Quant(), options("FullyConnected"))
    assert_only_the_reference_is_wrong(runner, graph, x * 100.0 * scales, Quant())


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16])
def test_quantize_saturates_huge_values(runner: Runner, dtype: type) -> None:
    graph, x, output = Graph(), np.float32([3, 2e9, -2e9, 1e30, np.inf, -np.inf]), Quant(0.5)
    graph.ending_in("QUANTIZE", [graph.input(x)], dtype, output)
    assert_only_the_reference_is_wrong(runner, graph, x.astype(float), output)


def test_a_16_bit_product_that_passes_32_bits_saturates(runner: Runner) -> None:
    graph, quant = Graph(), Quant(2**-10)
    x = np.random.default_rng(0).choice(np.int16([32767, 25000, -30000]), (20, 6))
    inputs = [graph.input(x, quant), graph.constant([1])]
    graph.ending_in("REDUCE_PROD", inputs, np.int16, quant, options("Reducer"))
    assert_only_the_reference_is_wrong(runner, graph, real(x, quant).prod(1), quant)
