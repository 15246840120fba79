"""A dense layer that is large enough to keep its weights in bytes, whatever their zero point."""

import numpy as np
import pytest
from tflite_builder import Graph, Quant, options


@pytest.mark.parametrize("zero_point", [0, 1, 128, 255])
def test_uint8_weights_over_their_whole_range(runner, zero_point):
    rng, graph = np.random.default_rng(0), Graph()
    x = graph.input(rng.integers(0, 256, (1, 512), np.uint8), Quant(1.0, 128))
    weights = graph.constant(rng.integers(0, 256, (64, 512), np.uint8), Quant(1.0, zero_point))
    bias = graph.constant(np.zeros(64, np.int32), Quant(1.0, 0))
    graph.ending_in(
        "FULLY_CONNECTED", [x, weights, bias], np.uint8, Quant(8000.0, 128), options("FullyConnected")
    )
    [result] = runner.check(graph)
    assert len(np.unique(result)) > 10
