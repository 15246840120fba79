"""Small models whose right outputs are plain to see."""

import numpy as np
import pytest
from tflite_builder import Graph, Quant, options, serialize


@pytest.fixture
def echo(tmp_path):
    """Writes a model that returns its inputs, given as arrays by name. Outputs are named `NAME/out`."""

    def write(inputs: dict[str, np.ndarray], quant: Quant | None = None):
        graph = Graph()
        for name, sample in inputs.items():
            result = graph.tensor(sample.dtype, quant, sample.shape, f"{name}/out")
            shape = graph.constant(np.array(sample.shape, np.int32))
            graph.operator("RESHAPE", [graph.input(sample, quant, name), shape], [result])
            graph.output(result)
        path = tmp_path / "echo.tflite"
        path.write_bytes(serialize(graph))
        return path

    return write


@pytest.fixture
def adder(tmp_path):
    """A model that adds two f32[1,3], `a` and `b`."""
    graph, sample = Graph(), np.zeros((1, 3), np.float32)
    total = graph.tensor(np.float32, name="sum")
    graph.operator("ADD", [graph.input(sample, name=name) for name in "ab"], [total], options("Add"))
    graph.output(total)
    path = tmp_path / "adder.tflite"
    path.write_bytes(serialize(graph))
    return path


@pytest.fixture
def saved(tmp_path):
    """Saves an array as .npy and gives its path."""

    def save(array, name="input"):
        np.save(tmp_path / f"{name}.npy", array)
        return tmp_path / f"{name}.npy"

    return save
