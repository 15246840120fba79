"""Compiled models that are called with NumPy arrays."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from . import _arrays, _native
from ._arrays import Array, Backend, DType, Out, Shape


@dataclass(frozen=True)
class Quantization:
    """`real = scale * (integer - zero_point)`, with one pair for the tensor or for each index of `axis`."""

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int


@dataclass(frozen=True)
class Port:
    """An input or output of a model."""

    name: str
    dtype: DType
    shape: Shape
    quantization: Quantization | None


def _port(described: "_native._Port") -> Port:
    name, dtype, shape, scales, zero_points, axis = described
    quantization = Quantization(tuple(scales), tuple(zero_points), axis) if scales else None
    return Port(name, dtype, tuple(shape), quantization)


class Model:
    """A compiled model; `compile` or `load_compiled` makes one. Any number of threads may call it."""

    def __init__(self, kernel: _native.Kernel) -> None:
        self.inputs = tuple(map(_port, kernel.inputs()))
        self.outputs = tuple(map(_port, kernel.outputs()))
        self.target = kernel.target()
        self._kernel = kernel

    def __call__(self, /, *arrays: Any, out: Out = None, **named: Any) -> Any:
        """Runs the model on inputs given in order or by name, which are never cast.

        Returns its output, or a tuple if it has several. `out` takes the arrays to write them to.
        """
        if not named and (results := self._kernel.run(arrays, out)) is not None:
            return results
        return _arrays.call(self._kernel.run, self._ordered(arrays, named), out)

    def reset(self) -> None:
        """Puts state that lasts between calls, such as an LSTM's, back at its initial value."""
        self._kernel.reset()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes its machine code and packed weights, but not its state, for `load_compiled`."""
        self._kernel.save(os.fsdecode(path))

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{port.name}: {port.dtype}{list(port.shape)}" for port in ports)
            for ports in (self.inputs, self.outputs)
        )
        return f"<tosac.Model ({inputs}) -> ({outputs})>"

    def _ordered(self, arrays: Sequence[Any], named: Mapping[str, Any]) -> tuple[Array, ...]:
        names = [port.name for port in self.inputs]
        if len(arrays) > len(names) or sorted(named) != sorted(names[len(arrays) :]):
            given = f"{len(arrays)} by position" + (f" and {list(named)}" if named else "")
            raise TypeError(f"the model's inputs are {names}, but it was given {given}")
        inputs = tuple(map(_arrays.dense, [*arrays, *(named[name] for name in names[len(arrays) :])]))
        for port, array in zip(self.inputs, inputs, strict=True):
            if array.dtype != port.dtype:
                raise TypeError(f"input {port.name!r} is {port.dtype}, but it was given {array.dtype}")
            if array.shape != port.shape:
                raise ValueError(
                    f"input {port.name!r} has the shape {port.shape}, but it was given {array.shape};"
                    " `tosac.compile(..., shapes=...)` compiles for other shapes"
                )
        return inputs


def compile(
    model: str | os.PathLike[str] | bytes | bytearray | memoryview,
    *,
    target: str | None = None,
    backend: Backend | None = None,
    adapter: str | None = None,
    threads: int = 1,
    shapes: Mapping[str, Sequence[int]] | None = None,
    signature: str | None = None,
    variables: _native.Variables | None = None,
    match: Literal["litert", "micro"] = "litert",
    cc: str | None = None,
    tune: bool = False,
) -> Model:
    """Compiles a .tflite, .onnx, .tosa or .mlir model, given by its path or its bytes.

    Without a `target` it is the best for this machine. The `backend` is "native" where that exists, unless
    `cc` is given. `adapter` picks the GPU for the targets "gpu" and "opencl".

    `shapes` replaces the shapes of inputs, by name. `signature` picks an entry point of a .tflite
    file, and signatures compiled with the same `variables` share theirs. `match` says whose rounding to
    reproduce. `cc` names the C compiler. `tune` measures a few schedules for each kernel, and keeps the
    fastest in the cache.
    """
    source = bytes(model) if isinstance(model, bytes | bytearray | memoryview) else os.fsdecode(model)
    if match not in ("litert", "micro"):
        raise ValueError(f"match is {match!r}; expected 'litert' or 'micro'")
    named_shapes = list((shapes or {}).items())
    if any(extent < 0 for _, shape in named_shapes for extent in shape):
        raise ValueError(f"shapes is {shapes}; every extent must be known and not negative")
    options = _native.Options(target, threads, cc, tune, backend)
    if variables is not None:
        options = options.sharing(variables, exposed=False)
    return Model(
        _native.compile_file(source, options.on(adapter), named_shapes, signature, micro=match == "micro")
    )


def load_compiled(path: str | os.PathLike[str], *, variables: _native.Variables | None = None) -> Model:
    """Loads the machine code that `Model.save` or `tosac compile --emit model` wrote.

    The file is a program: trust it as you would an extension module. It is mapped, so replace it only by a
    rename, as `save` does. One that is damaged, or made by another version or for another processor, raises
    `ValueError`.
    """
    return Model(_native.load_compiled(os.fsdecode(path), variables))
