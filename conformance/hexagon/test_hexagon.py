"""Hexagon under QEMU: the reference's bits, and packet counts, which are the same in every run."""

import json
from pathlib import Path

import numpy as np
import pytest
from test_tflite_unusual_models import every_layer
from tflite_builder import Graph, Quant, options, serialize
from tflite_oracle import Runner
from tflite_steps import assert_steps

RNG = np.random.default_rng(0)
IMAGE = RNG.integers(-128, 128, (1, 32, 32, 64), np.int8)


@pytest.fixture(scope="module")
def hexagon(tosac):
    return Runner(tosac, "hexagon")


def packets(tosac, model: Path, target: str) -> int:
    return json.loads(tosac("bench", model, "--target", target, "--json").stdout)["packets"]


def average_pool() -> Graph:
    graph, quant = Graph(), Quant(0.05, -3)
    window = options("Pool2D", padding=1, strideH=2, strideW=2, filterHeight=3, filterWidth=3)
    graph.ending_in("AVERAGE_POOL_2D", [graph.input(IMAGE, quant)], np.int8, quant, window)
    return graph


def requantize() -> Graph:
    graph = Graph()
    graph.ending_in("QUANTIZE", [graph.input(IMAGE, Quant(0.05, -3))], np.int8, Quant(0.0371, 9))
    return graph


def quantize() -> Graph:
    graph, scale = Graph(), np.float32(0.0371)
    ties = (np.arange(-140, 140, dtype=np.float32) + 0.5) * scale
    near = [ties, np.nextafter(ties, -np.inf), np.nextafter(ties, np.inf), [0, -0.0, 1e-42, 1e6, -1e6]]
    values = np.concatenate([*near, RNG.uniform(-6, 6, 8000)]).astype(np.float32)
    graph.ending_in("QUANTIZE", [graph.input(values)], np.int8, Quant(scale, 9))
    return graph


def dequantize() -> Graph:
    graph = Graph()
    graph.ending_in("DEQUANTIZE", [graph.input(IMAGE, Quant(0.0371, 9))], np.float32)
    return graph


@pytest.mark.parametrize(
    ("build", "gain"), [(average_pool, 10), (requantize, 10), (quantize, 2), (dequantize, 1)]
)
def test_vector_code_is_exact_and_beats_plain_c(tosac, hexagon, tmp_path, build, gain):
    graph, model = build(), tmp_path / "model.tflite"
    hexagon.check(graph, tolerance=0)
    model.write_bytes(serialize(graph))
    vector, plain = packets(tosac, model, "hexagon"), packets(tosac, model, "hexagon-scalar")
    print(f"{build.__name__}: {vector} packets, plain C {plain}")
    assert vector * gain <= plain


def test_small_models(race):
    race(["int8/kws_ref_model.tflite", "int8/ad01_int8.tflite"], "--target hexagon")


def test_state_over_20_steps_with_the_bits_of_tflite_micro(hexagon, shared):
    assert_steps(hexagon, *every_layer(shared / "models/wide/trained_lstm_int8.tflite", 20), micro=True)


def test_activations_stay_in_blocks(tosac, shared, tmp_path):
    model, kernels = shared / "models/int8/vww_96_int8.tflite", tmp_path / "kernels.txt"
    tosac("compile", model, "--target", "hexagon", "--emit", "kernels", "-o", kernels)
    lines = kernels.read_text().splitlines()
    images = [line for line in lines if line.startswith("t") and ": i8[1," in line and line.count(",") >= 3]
    inner = [line for line in images if not any(word in line for word in (",3]", "[1,1,1,", "constant"))]
    assert len(inner) == 27 and all("blocks [8, 8, 32]" in line for line in inner)
    assert all("dot U8" in line for line in lines if line.startswith(("contraction", "window")))


@pytest.mark.long
def test_all_integer_models(race):
    race(["int8"], "--target hexagon")


@pytest.mark.long
def test_mobilenet_makes_30_products_a_packet(tosac, shared):
    assert packets(tosac, shared / "models/int8/tf2_mobilenet_v2_1.0_224_ptq.tflite", "hexagon") <= 10_000_000
