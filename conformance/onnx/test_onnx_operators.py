"""Random cases for each family of operators, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx_cases import CASES
from onnx_support import Graph, assert_same, reference, session


def compare(family: str, seeds: range, target: str) -> None:
    for seed in seeds:
        graph = Graph(np.random.default_rng(seed))
        model = graph.model(CASES[family](graph))
        try:
            assert_same(
                session(model, target).run(None, graph.feed),
                reference(model).run(None, graph.feed),
                graph.steps,
            )
        except Exception as error:
            text = onnx.printer.to_text(onnx.load_from_string(model).graph)
            pytest.fail(f"seed {seed}: {error}\n{text}")


@pytest.mark.parametrize("family", CASES)
def test_interpreted(family):
    compare(family, range(25), "interp")


@pytest.mark.parametrize("family", CASES)
def test_compiled(family):
    compare(family, range(25, 27), "host")


@pytest.mark.parametrize("family", ["grouped_attention", "weights_in_blocks", "embeddings_in_blocks"])
def test_taken_apart_for_a_gpu(family):
    compare(family, range(25, 28), "gpu")


@pytest.mark.long
@pytest.mark.parametrize("family", CASES)
def test_many_compiled(family):
    compare(family, range(100, 200), "host")
