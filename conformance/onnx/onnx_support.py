"""Builds small ONNX models, and compares tosac with ONNX Runtime on them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
import onnxruntime
import tosac.onnxruntime
from onnx import helper, numpy_helper


@dataclass
class Graph:
    """A model under construction, with values for its inputs."""

    rng: np.random.Generator
    opset: int = 21
    # How far an integer may be off: ONNX Runtime's quantized kernels round in ways of their own.
    steps: int = 0
    nodes: list[onnx.NodeProto] = field(default_factory=list)
    constants: list[onnx.TensorProto] = field(default_factory=list)
    feed: dict[str, np.ndarray] = field(default_factory=dict)

    def pick(self, *choices: Any) -> Any:
        return choices[self.rng.integers(len(choices))]

    def ints(self, low: int, high: int, count: int) -> list[int]:
        return self.rng.integers(low, high + 1, count).tolist()

    def int(self, low: int, high: int) -> Any:
        return self.ints(low, high, 1)[0]

    def noise(self, shape: Any, dtype: Any = np.float32) -> np.ndarray:
        if np.dtype(dtype).kind == "f":
            return self.rng.uniform(-2, 2, shape).astype(dtype)
        return self.rng.integers(
            max(np.iinfo(dtype).min, -128), min(np.iinfo(dtype).max, 255) + 1, shape
        ).astype(dtype)

    def given(self, value: Any) -> str:
        self.feed[name := f"in{len(self.feed)}"] = np.array(value, order="C")
        return name

    def input(self, shape: Any, dtype: Any = np.float32) -> str:
        """Half of all inputs come through a transpose, as those after a convolution do."""
        if len(shape) < 2 or self.pick(False, True):
            return self.given(self.noise(shape, dtype))
        perm = self.rng.permutation(len(shape))
        return self.op(
            "Transpose", self.given(self.noise(np.array(shape)[np.argsort(perm)], dtype)), perm=perm
        )

    def const(self, value: Any, dtype: Any = None) -> str:
        self.constants.append(numpy_helper.from_array(np.array(value, dtype), f"const{len(self.constants)}"))
        return self.constants[-1].name

    def weights(self, *shape: Any, dtype: Any = np.float32) -> str:
        return self.const(self.noise(shape, dtype))

    def op(self, kind: str, *inputs: str, outputs: Any = 1, **attributes: Any) -> Any:
        domain, _, kind = kind.rpartition(".")
        names = [f"node{len(self.nodes)}_{index}" for index in range(outputs)]
        self.nodes.append(helper.make_node(kind, inputs, names, domain=domain, **attributes))
        return names[0] if outputs == 1 else names

    def model(self, outputs: str | list[str]) -> bytes:
        ports = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
            for name, value in self.feed.items()
        ]
        results = map(helper.make_empty_tensor_value_info, [outputs] if isinstance(outputs, str) else outputs)
        graph = helper.make_graph(self.nodes, "case", ports, list(results), self.constants)
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()


def parse(text: str, opset: int = 21) -> onnx.ModelProto:
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}, "own" : 1]> {text}')


def reference(model: bytes | str) -> onnxruntime.InferenceSession:
    """ONNX Runtime, running each operator as the file states it."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    # Without VNNI, its 8-bit products otherwise saturate.
    options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(model, options)


def session(model: bytes | str, target: str = "host") -> tosac.onnxruntime.InferenceSession:
    options = tosac.onnxruntime.SessionOptions(intra_op_num_threads=1)
    options.add_session_config_entry("tosac.target", target)
    return tosac.onnxruntime.InferenceSession(model, options)


def assert_same(got: Any, expected: Any, steps: int = 0) -> None:
    if isinstance(expected, list):
        for mine, theirs in zip(got, expected, strict=True):
            assert_same(mine, theirs, steps)
        return
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind == "f":
        largest = np.abs(expected[np.isfinite(expected)]).max(initial=1e-3)
        np.testing.assert_allclose(got, expected, rtol=0, atol=largest * (1e-4 if got.itemsize > 2 else 2e-3))
    else:
        np.testing.assert_allclose(got.astype(np.int64), expected.astype(np.int64), rtol=0, atol=steps)
        assert steps == 0 or np.count_nonzero(got != expected) <= 1 + got.size // 50
