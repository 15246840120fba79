"""A drop-in for `ai_edge_litert.interpreter`: change the import and nothing else."""

import enum
import operator
import os
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from . import _native
from ._arrays import Array, Backend
from ._subgraph import Settings, Subgraph

__all__ = ["Interpreter", "OpResolverType", "SignatureRunner", "load_delegate"]

_Details = dict[str, Any]


@enum.unique
class OpResolverType(enum.Enum):
    """LiteRT's sets of kernels. Whichever is chosen, tosac gives the results of `BUILTIN_REF`."""

    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


def load_delegate(library: str, options: dict[str, Any] | None = None) -> NoReturn:
    """Fails as LiteRT does for a delegate that cannot start, so that scripts take their path for the CPU."""
    raise ValueError(f"Failed to load delegate from {library}: tosac compiles models and has no delegates")


class Interpreter:
    """Runs a .tflite model. It is compiled by `allocate_tensors`, and again after an input is resized.

    Arguments that steer LiteRT's delegates are accepted and have no effect. `target` and `backend` are
    tosac's own. Use an interpreter from one thread at a time.
    """

    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        model_content: bytes | None = None,
        experimental_delegates: Sequence[object] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: enum.Enum = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
        experimental_disable_delegate_clustering: bool = False,
        experimental_default_delegate_latest_features: bool = False,
        experimental_compress_quantization_zero_points: bool = False,
        experimental_disable_delegate_node_fusion: bool = False,
        experimental_force_delegate_node_profiling: bool = False,
        *,
        target: str | None = None,
        backend: Backend | None = None,
    ) -> None:
        # By name, so that LiteRT's own enumeration is taken too.
        if getattr(experimental_op_resolver_type, "name", None) not in OpResolverType.__members__:
            raise ValueError(f"Unknown op resolver type {experimental_op_resolver_type!r}")
        if num_threads is not None and not (isinstance(num_threads, int) and num_threads >= 1):
            raise ValueError(f"num_threads is {num_threads!r}; expected an int of at least 1")
        if experimental_delegates:
            warnings.warn("tosac compiles the whole model and ignores delegates", stacklevel=2)
        content = _content(model_path, model_content)
        subgraphs, signatures = _native.describe(content)
        self._settings = Settings(
            content,
            _native.Options(target, num_threads or 1, backend=backend).sharing(
                _native.Variables(), exposed=True
            ),
            experimental_preserve_all_tensors,
            experimental_compress_quantization_zero_points,
        )
        self._signatures = {signature["key"]: signature for signature in signatures}
        self._subgraphs = [
            Subgraph(described, index, signatures, self._settings)
            for index, described in enumerate(subgraphs)
        ]
        self._main = self._subgraphs[0]
        self._views: set[int] = set()

    @property
    def experimental_compress_quantization_zero_points(self) -> bool:
        return self._settings.compress_zero_points

    def allocate_tensors(self) -> None:
        """Compiles the model for its inputs' present shapes, unless that has been done."""
        self._refuse_held_views()
        self._main.allocate()

    def invoke(self) -> None:
        """Runs the model, with the GIL released."""
        if self._views:
            self._refuse_held_views()
        self._main.invoke()

    def set_tensor(self, tensor_index: int, value: Any) -> None:
        """Copies `value` in. It must have the tensor's type and shape."""
        self._main.store(self._main.checked(tensor_index), value)

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> Array:
        """A copy of an input, output, constant or state; of any tensor if all are preserved."""
        subgraph = self._subgraph(subgraph_index)
        return subgraph.array(subgraph.checked(tensor_index)).copy()

    def tensor(self, tensor_index: int) -> Callable[[], Array]:
        """A function that gives a view of the tensor's memory. No view may be alive during `invoke`."""
        return lambda: self._main.view(self._main.checked(tensor_index), self._views)

    def resize_tensor_input(self, input_index: int, tensor_size: Any, strict: bool = False) -> None:
        """Sets an input's shape for the next `allocate_tensors`. `strict` changes only dynamic extents."""
        self._refuse_held_views()
        shape = np.array(tensor_size, np.int32)
        if shape.ndim != 1:
            raise ValueError(f"The shape must be a list of extents, but it has {shape.ndim} axes")
        self._main.resize(operator.index(input_index), tuple(shape.tolist()), strict)

    def reset_all_variables(self) -> None:
        """Resets state tensors, such as an LSTM's. As in LiteRT, resource variables keep their values."""
        self._main.reset_variables()

    def get_input_details(self) -> list[_Details]:
        return [self._main.details(index) for index in self._main.inputs]

    def get_output_details(self) -> list[_Details]:
        return [self._main.details(index) for index in self._main.outputs]

    def get_tensor_details(self, subgraph_index: int = 0) -> list[_Details]:
        subgraph = self._subgraph(subgraph_index)
        return [subgraph.details(index) for index in range(len(subgraph.tensors))]

    def num_subgraphs(self) -> int:
        return len(self._subgraphs)

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {
            key: {end: list(tensors) for end, tensors in ends.items()}
            for key, ends in self._get_full_signature_list().items()
        }

    def get_signature_runner(self, signature_key: str | None = None) -> "SignatureRunner":
        """The runner of a signature. The key may be left out if there is only one."""
        if signature_key is None:
            if len(self._signatures) != 1:
                raise ValueError(f"signature_key is needed: the signatures are {list(self._signatures)}")
            (signature_key,) = self._signatures
        return SignatureRunner(self, signature_key)

    def _get_full_signature_list(self) -> dict[str, dict[str, dict[str, int]]]:
        return {
            key: {end: dict(sorted(signature[end])) for end in ("inputs", "outputs")}
            for key, signature in self._signatures.items()
        }

    def _get_tensor_details(self, tensor_index: int, subgraph_index: int = 0) -> _Details:
        subgraph = self._subgraph(subgraph_index)
        return subgraph.details(subgraph.checked(int(tensor_index)))

    def _get_op_details(self, op_index: int) -> _Details:
        if not 0 <= op_index < len(self._main.operators):
            raise ValueError(
                f"Invalid node index {op_index}: there are {len(self._main.operators)} operators"
            )
        entry = self._main.operators[op_index]
        inputs = [-1 if index is None else index for index in entry["inputs"]]
        return {
            "index": int(op_index),
            "op_name": entry["name"],
            "inputs": np.array(inputs, np.int32),
            "outputs": np.array(entry["outputs"], np.int32),
            "operand_types": [self._main.numpy_type(index) for index in inputs if index != -1],
            "result_types": [self._main.numpy_type(index) for index in entry["outputs"]],
        }

    def _get_ops_details(self) -> list[_Details]:
        return [self._get_op_details(index) for index in range(len(self._main.operators))]

    def _subgraph(self, index: int) -> Subgraph:
        if not 0 <= operator.index(index) < len(self._subgraphs):
            raise ValueError(f"Invalid subgraph index {index}: the model has {len(self._subgraphs)}")
        return self._subgraphs[index]

    def _refuse_held_views(self) -> None:
        if self._views:
            raise RuntimeError(
                "An array from tensor()() still refers to the interpreter's memory."
                " Keep the function that tensor() returns, not the array."
            )


class SignatureRunner:
    """Runs one signature on inputs given by name, compiling again whenever their shapes change."""

    def __init__(self, interpreter: Interpreter | None = None, signature_key: str | None = None) -> None:
        if interpreter is None or not signature_key:
            raise ValueError("A signature runner needs an interpreter and a signature_key")
        signatures = interpreter._get_full_signature_list()
        if signature_key not in signatures:
            raise ValueError(
                f"Invalid signature_key {signature_key!r}: the signatures are {list(signatures)}"
            )
        self._subgraph = interpreter._subgraph(interpreter._signatures[signature_key]["subgraph"])
        self._inputs = signatures[signature_key]["inputs"]
        self._outputs = signatures[signature_key]["outputs"]

    def __call__(self, /, **inputs: Array) -> dict[str, Array]:
        if inputs.keys() != self._inputs.keys():
            raise ValueError(
                f"The signature's inputs are {list(self._inputs)}, but it was given {list(inputs)}"
            )
        for name, value in inputs.items():
            self._subgraph.resize(self._inputs[name], tuple(value.shape), strict=False)
        self._subgraph.allocate()
        for name, value in inputs.items():
            self._subgraph.store(self._inputs[name], value)
        self._subgraph.invoke()
        return {name: self._subgraph.array(index).copy() for name, index in self._outputs.items()}

    def get_input_details(self) -> dict[str, _Details]:
        return {name: self._subgraph.details(index) for name, index in self._inputs.items()}

    def get_output_details(self) -> dict[str, _Details]:
        return {name: self._subgraph.details(index) for name, index in self._outputs.items()}


def _content(path: str | os.PathLike[str] | None, content: bytes | None) -> bytes:
    if path and not content:
        try:
            return Path(os.fsdecode(path)).read_bytes()
        except OSError as error:
            raise ValueError(f"Could not open {os.fspath(path)!r}: {error.strerror}") from None
    if content and not path:
        return content if isinstance(content, bytes) else bytes(memoryview(content))
    raise ValueError("Pass exactly one of `model_path` and `model_content`")
