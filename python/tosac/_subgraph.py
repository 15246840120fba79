"""One subgraph of a .tflite file under `Interpreter`: its tensors' shapes and memory, and its kernel."""

import operator
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _native
from ._arrays import Array, Shape


@dataclass(frozen=True)
class Settings:
    content: bytes
    options: _native.Options
    preserve_all_tensors: bool
    compress_zero_points: bool


class _Lease:
    """The base of a view of a tensor, which counts as held for as long as any array made from it lives."""

    def __init__(self, array: Array, held: set[int]) -> None:
        self.__array_interface__ = array.__array_interface__
        self._array = array
        self._held = held
        held.add(id(self))

    def __del__(self) -> None:
        self._held.discard(id(self))


def _numpy_type(name: str) -> Any:
    """LiteRT unpacks narrow integers, and shows what NumPy has no type for as objects."""
    special = {"string": np.bytes_, "resource": np.object_, "variant": np.object_, "bool": np.bool_}
    special |= {"i2": np.int8, "i4": np.int8, "u4": np.uint8, "f8e4m3": np.uint8, "f8e5m2": np.uint8}
    if name in special:
        return special[name]
    if name == "bf16":
        import ml_dtypes

        return ml_dtypes.bfloat16
    return np.dtype(name if name.startswith("complex") else f"{name[0]}{int(name[1:]) // 8}").type


def _int32(values: Any) -> Array:
    return np.array(values, np.int64).astype(np.int32)


def _sparsity(stored: dict[str, Any] | None) -> dict[str, Any]:
    if stored is None:
        return {}
    result: dict[str, Any] = {"traversal_order": _int32(stored["traversal_order"])}
    if stored["block_map"]:
        result["block_map"] = _int32(stored["block_map"])
    result["dim_metadata"] = [
        {"format": 0, "dense_size": dimension}
        if isinstance(dimension, int)
        else {"format": 1, "array_segments": _int32(dimension[0]), "array_indices": _int32(dimension[1])}
        for dimension in stored["dimensions"]
    ]
    return result


class Subgraph:
    def __init__(
        self, described: dict[str, Any], position: int, signatures: list[dict[str, Any]], settings: Settings
    ) -> None:
        self.tensors: list[dict[str, Any]] = described["tensors"]
        self.operators: list[dict[str, Any]] = described["operators"]
        self.inputs: list[int] = described["inputs"]
        self.outputs: list[int] = described["outputs"]
        self._settings = settings
        self._shapes: list[Shape] = [tuple(tensor["shape"]) for tensor in self.tensors]
        # The tensor behind each input and output of the legalized graph.
        self._ends = (self.inputs, self.outputs)
        # The first subgraph is the default entry point; the others are reached through a signature.
        self._signature: str | None = None
        if position and (found := [entry for entry in signatures if entry["subgraph"] == position]):
            self._signature = found[0]["key"]
            self._ends = (
                [index for _, index in found[0]["inputs"]],
                [index for _, index in found[0]["outputs"]],
            )
        self._arrays: dict[int, Array] = {}
        self._kernel: _native.Kernel | None = None
        # It takes the kernel's place once a shape has turned out to depend on data.
        self._stages: _native.Stages | None = None
        self._is_ready = False
        self._sources: tuple[Array, ...] = ()
        self._targets: tuple[Array, ...] = ()
        # State tensors, by their position among the kernel's variables.
        self._initial_states: dict[int, bytes] = {}
        self._hidden_states: dict[int, int] = {}
        self._shown_states: list[tuple[int, Array]] = []
        self._inner_shapes_stale = False

    def checked(self, index: Any) -> int:
        if not 0 <= (index := operator.index(index)) < len(self.tensors):
            raise ValueError(f"Invalid tensor index {index}: the subgraph has {len(self.tensors)} tensors")
        return int(index)

    def numpy_type(self, index: int) -> Any:
        return _numpy_type(self.tensors[index]["type"])

    def details(self, index: int) -> dict[str, Any]:
        tensor = self.tensors[index]
        scales, zero_points, shape = tensor["scales"], tensor["zero_points"], self._shape(index)
        if self._settings.compress_zero_points and len(set(zero_points)) == 1:
            zero_points = zero_points[:1]
        return {
            "name": tensor["name"],
            "index": index,
            "shape": _int32(shape),
            "shape_signature": _int32(tensor["shape_signature"] or shape),
            "dtype": self.numpy_type(index),
            "quantization": (scales[0], zero_points[0]) if len(scales) == 1 else (0.0, 0),
            "quantization_parameters": {
                "scales": np.array(scales, np.float32),
                "zero_points": _int32(zero_points),
                "quantized_dimension": tensor["quantized_dimension"],
                "block_size": tensor["block_size"],
            },
            "sparsity_parameters": _sparsity(tensor["sparsity"]),
        }

    def resize(self, index: int, shape: Shape, strict: bool) -> None:
        if index not in self.inputs:
            # LiteRT lets scripts resize outputs as well, and then infers their shapes anyway.
            if 0 <= index < len(self.tensors) and self.tensors[index]["data"] is None:
                return
            raise RuntimeError(f"Cannot resize tensor {index}: the inputs are {self.inputs}")
        if any(extent < 0 for extent in shape):
            raise RuntimeError(f"Cannot resize tensor {index} to {list(shape)}: an extent is negative")
        pattern = self.tensors[index]["shape_signature"] or list(self._shapes[index])
        if strict and (
            len(shape) != len(pattern) or any(p not in (-1, s) for p, s in zip(pattern, shape, strict=True))
        ):
            raise RuntimeError(
                f"Cannot resize tensor {index} to {list(shape)}: a strict resize changes only the extents"
                f" that are -1 in {pattern}"
            )
        if shape != self._shapes[index]:
            self._shapes[index] = shape
            self._arrays.pop(index, None)
            self._kernel, self._is_ready = None, False

    def allocate(self) -> None:
        if self._is_ready:
            return
        if self._stages is not None:
            self._allocate_for_stages(self._blanks(self._ends[0]))
            return
        preserved = self._inner_tensors() if self._settings.preserve_all_tensors else []
        try:
            kernel = self._compile(preserved)
        except ValueError as error:
            if not self._turn_to_stages(self._blanks(self._ends[0])):
                raise RuntimeError(str(error)) from None
            return
        sources = [np.zeros(shape, dtype) for _, dtype, shape, *_ in kernel.inputs()]
        targets = [np.zeros(shape, dtype) for _, dtype, shape, *_ in kernel.outputs()]
        self._arrays = dict(zip([*self._ends[1], *preserved], targets, strict=False))
        self._arrays.update(zip(self._ends[0], sources, strict=False))
        for index, array in self._arrays.items():
            self._shapes[index] = array.shape

        self._find_states(kernel)
        self._sources, self._targets = tuple(sources), tuple(targets)
        self._inner_shapes_stale = not preserved
        self._kernel, self._is_ready = kernel, True

    def invoke(self) -> None:
        if not self._is_ready:
            raise RuntimeError("Invoke called on model that is not ready: call allocate_tensors() first")
        if (kernel := self._kernel) is not None:
            for position, array in self._shown_states:
                kernel.set_variable(position, array.tobytes())
            try:
                kernel.run(self._sources, self._targets)
            except RuntimeError:
                # The kernel takes a size that depends on data to be what the file declares.
                if not self._turn_to_stages(self._sources):
                    raise
            else:
                self._refresh_states(kernel)
        if self._stages is not None:
            try:
                results = self._stages.run(self._sources)
            except ValueError as error:
                raise RuntimeError(str(error)) from None
            for index, array in zip(self._ends[1], results, strict=True):
                if index not in self._ends[0]:
                    self._arrays[index], self._shapes[index] = array, array.shape

    def _blanks(self, indices: list[int]) -> tuple[Array, ...]:
        return tuple(np.zeros(self._shapes[index], self.numpy_type(index)) for index in indices)

    def _turn_to_stages(self, sources: tuple[Array, ...]) -> bool:
        """Says whether a shape depends on data, and the model can run in stages."""
        try:
            stages = _native.Stages(self._settings.content, self._settings.options, self._signature)
            if self._settings.preserve_all_tensors or not stages.depends_on_data(sources):
                return False
        except ValueError:
            return False
        self._stages = stages
        self._allocate_for_stages(sources)
        return True

    def _allocate_for_stages(self, sources: tuple[Array, ...]) -> None:
        """As in LiteRT, an output has its shape only after a run."""
        self._arrays = dict(zip(self._ends[1], self._blanks(self._ends[1]), strict=True))
        self._arrays.update(zip(self._ends[0], sources, strict=True))
        self._sources, self._kernel, self._is_ready = sources, None, True

    def reset_variables(self) -> None:
        if self._kernel is not None:
            for position, initial in self._initial_states.items():
                self._kernel.set_variable(position, initial)
            self._refresh_states(self._kernel)

    def store(self, index: int, value: object) -> None:
        array, tensor, shape = np.asarray(value), self.tensors[index], self._shape(index)
        target = self._held(index)
        dtype = np.dtype(self.numpy_type(index)) if target is None else target.dtype
        if array.dtype != dtype and array.dtype.name != dtype.name:
            raise ValueError(
                f"Cannot set tensor: Got value of type {array.dtype.name.upper()} but expected type"
                f" {dtype.name.upper()} for input {index}, name: {tensor['name']}"
            )
        if array.shape != shape:
            raise ValueError(
                f"Cannot set tensor: Dimension mismatch. Got {array.shape} but expected {shape}"
                f" for input {index}"
            )
        if target is None:
            reason = "it is not an input or state" if self._is_ready else "call allocate_tensors() first"
            raise ValueError(f"Cannot set tensor {index}: {reason}")
        target[...] = array

    def array(self, index: int) -> Array:
        """The tensor's own memory."""
        if (array := self._held(index)) is not None:
            return array
        if self.tensors[index]["data"] is not None:
            return self._constant(index)
        if not self._is_ready:
            raise ValueError("Tensor data is null. Run allocate_tensors() first")
        raise ValueError(
            f"Tensor {index} is not kept: pass experimental_preserve_all_tensors=True to read it"
        )

    def view(self, index: int, held: set[int]) -> Array:
        array = self.array(index)
        return np.asarray(_Lease(array, held)).view(array.dtype)

    def _constant(self, index: int) -> Array:
        tensor = self.tensors[index]
        start, end = tensor["data"]
        stored = memoryview(self._settings.content)[start:end]
        if tensor["type"] == "string":
            offsets = np.frombuffer(stored, "<i4", int.from_bytes(stored[:4], "little") + 1, 4)
            strings = [bytes(stored[a:b]) for a, b in zip(offsets, offsets[1:], strict=False)]
            return np.array(strings, object).reshape(tensor["shape"])
        values: Array = np.frombuffer(stored, self.numpy_type(index))
        if tensor["type"] in ("i2", "i4", "u4"):
            bits = int(tensor["type"][1])
            top_aligned = values[:, None] << np.arange(8 - bits, -1, -bits, dtype=values.dtype)
            values = (top_aligned >> (8 - bits)).ravel()[: int(np.prod(tensor["shape"]))]
        return values if tensor["sparsity"] else values.reshape(tensor["shape"])

    def _inner_tensors(self) -> list[int]:
        made = {index for entry in self.operators for index in entry["outputs"]} - set(self._ends[1])
        opaque = ("resource", "variant", "string", "complex64", "i2", "i4", "u4")
        return sorted(index for index in made if self.tensors[index]["type"] not in opaque)

    def _resized_inputs(self) -> list[tuple[str, Shape]]:
        """By position, because tensors' names need not be unique."""
        return [
            (str(position), self._shapes[index])
            for position, index in enumerate(self._ends[0])
            if self._shapes[index] != tuple(self.tensors[index]["shape"])
        ]

    def _legalize(self, extra_outputs: list[int]) -> _native.Graph:
        content = self._settings.content
        return _native.Graph.from_tflite(content, self._resized_inputs(), self._signature, extra_outputs)

    def _compile(self, preserved: list[int]) -> _native.Kernel:
        content, options = self._settings.content, self._settings.options
        if preserved:
            return self._legalize(preserved).compile(options, always_tuple=True)
        return _native.compile_file(
            content, options, self._resized_inputs(), self._signature, always_tuple=True
        )

    def _shape(self, index: int) -> Shape:
        """Shapes inside the graph take another legalization, so they are found only when asked for."""
        if self._inner_shapes_stale and self._kernel and index not in self._arrays:
            inner = self._inner_tensors()
            ports = self._legalize(inner).outputs()[len(self._ends[1]) :]
            for tensor, (_, _, shape, *_) in zip(inner, ports, strict=True):
                self._shapes[tensor] = tuple(shape)
            self._inner_shapes_stale = False
        return self._shapes[index]

    def _find_states(self, kernel: _native.Kernel) -> None:
        """State tensors start anew with each kernel. Resource variables are shared, and last as in LiteRT."""
        own = {position: name for position, (name, shared) in enumerate(kernel.variables()) if not shared}
        names = {index: tensor["name"] for index, tensor in enumerate(self.tensors) if tensor["is_variable"]}
        counts = Counter(names.values())
        unique = {name: index for index, name in names.items() if counts[name] == 1}
        self._initial_states = {position: kernel.variable(position) for position in own}
        self._hidden_states = {unique[name]: position for position, name in own.items() if name in unique}
        self._shown_states = []

    def _held(self, index: int) -> Array | None:
        """An input, an output or state. State gets an array, kept in step, only once a script asks for it."""
        if self._kernel is not None and (position := self._hidden_states.pop(index, None)) is not None:
            array = self._arrays[index] = np.zeros(self._shapes[index], self.numpy_type(index))
            _bytes_of(array)[:] = self._kernel.variable(position)
            self._shown_states.append((position, array))
        return self._arrays.get(index)

    def _refresh_states(self, kernel: _native.Kernel) -> None:
        for position, array in self._shown_states:
            _bytes_of(array)[:] = kernel.variable(position)


def _bytes_of(array: Array) -> memoryview:
    return array.reshape(-1).view(np.uint8).data
