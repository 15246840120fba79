"""Turns a Python function of element-wise operators into one kernel."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, overload

import numpy as np

from . import _arrays, _captured, _native
from ._arrays import Array, Backend, Out, Shape
from ._native import LONG_BLOCK, STREAMED_BYTES
from ._traced import Recording, ShapesMatter, Traced

# Arrays of one shape share a kernel that computes a block of this size, whatever that shape is. It is large
# enough to hide the cost of a call, and small enough that padding a short array is cheap.
BLOCK_BYTES = 16384
# Each block of a kernel that stores past the cache ends by waiting for its stores, so they are longer.
STREAMED_BLOCK_BYTES = 1 << 20
MOST_KERNELS = 256

_STATIC = (int, float, str, type, np.dtype, type(None))


def _is_vast(out: Out) -> bool:
    return isinstance(out, np.ndarray) and out.nbytes >= STREAMED_BYTES


def _block(values: list[Any], size: int) -> Shape:
    """The shape in which the widest of the arrays takes `size` bytes."""
    return (size // max(1, *(value.itemsize for value in values if isinstance(value, np.ndarray))),)


class Fused(_native.Dispatcher):
    """A function that is traced and compiled for each combination of argument types that it meets."""

    def __init__(
        self,
        function: Callable[..., Any],
        target: str | None = None,
        backend: Backend | None = None,
        threads: int = 1,
    ) -> None:
        self._function = function
        self._options = _native.Options(target, threads, backend=backend)
        # Blocks would leave other threads idle, and on a GPU each would be a submission.
        self._in_blocks = threads == 1 and target not in ("gpu", "opencl")
        # `None` marks arguments for which there is no block kernel.
        self._kernels: dict[Hashable, _native.Kernel | None] = {}
        # What the kernels have compiled in, from outside the function.
        self._fixed: list[tuple[_captured.Reader, Any]] = []

    def _call(self, /, *arguments: Any, out: Out = None, **keywords: Any) -> Any:
        """A call that no shortcut has served."""
        if self._fixed and _captured.have_changed(self._fixed):
            self._forget()
        if self._fixed and not keywords and (results := self._try_shortcuts(arguments, out)) is not None:
            return results
        if any(isinstance(argument, Traced) for argument in (*arguments, *keywords.values())):
            if out is not None:
                raise TypeError("`out` cannot be used inside a fused function")
            return self._function(*arguments, **keywords)
        return self._dispatch(arguments, keywords, out)

    def _dispatch(self, arguments: Sequence[Any], keywords: dict[str, Any], out: Out) -> Any:
        return self._run(arguments, keywords, out, numbers=False)

    def _run(self, arguments: Sequence[Any], keywords: dict[str, Any], out: Out, numbers: bool) -> Any:
        """With `numbers`, every scalar among the arguments was a Python number."""
        values = [
            value if isinstance(value, _STATIC) else _arrays.dense(value)
            for value in (*arguments, *keywords.values())
        ]
        arrays = tuple(value for value in values if isinstance(value, np.ndarray))
        if not arrays:
            raise TypeError("at least one argument must be an array")
        names = tuple(keywords)
        # `repr` tells 0.0 from -0.0 and 1 from 1.0, and finds a NaN again.
        kinds = tuple((v.dtype, v.ndim > 0) if isinstance(v, np.ndarray) else repr(v) for v in values)

        if self._in_blocks and len({array.shape for array in arrays if array.ndim}) == 1:
            kernel = self._cached((kinds, names), lambda: self._compile_block(values, names))
            if kernel is not None:
                if not names and len(arrays) == len(values):
                    self._add_shortcut(kernel, numbers)
                if _is_vast(out):
                    make = functools.partial(self._compile_streamed, values, names, kernel.target())
                    kernel = self._cached((kinds, names, "streamed"), make) or kernel
                if kernel.lacks_long(max(array.size for array in arrays)):
                    graph, several, _ = self._trace(values, names, (LONG_BLOCK,))
                    kernel.set_long(graph.compile(self._options, always_tuple=several))
                return _arrays.call(kernel.map, arrays, out)
        key = (kinds, names, tuple(array.shape for array in arrays))
        if (kernel := self._kernels.get(key)) is None:
            graph, several, recording = self._trace(values, names, None)
            # Only another trace can tell which arrays a function would read now, so it gets one on each call.
            traced = (*recording.steps, several) if recording.captured else key
            kernel = self._cached(traced, lambda: graph.compile(self._options, always_tuple=several))
            arrays += tuple(recording.captured)
        assert kernel is not None
        return _arrays.call(kernel.run, arrays, out)

    def _forget(self) -> None:
        self._kernels, self._fixed = {}, []
        self._drop_shortcuts()

    def _cached(self, key: Hashable, make: Callable[[], _native.Kernel | None]) -> _native.Kernel | None:
        try:
            return self._kernels[key]
        except KeyError:
            pass
        if len(self._kernels) >= MOST_KERNELS:
            self._kernels.clear()
        kernel = self._kernels[key] = make()
        self._fixed = _captured.plain_values(self._function)
        self._guard(bool(self._fixed))
        return kernel

    def _compile_block(self, values: list[Any], names: tuple[str, ...]) -> _native.Kernel | None:
        if _native.is_recording():
            return None
        try:
            graph, several, _ = self._trace(values, names, _block(values, BLOCK_BYTES))
        except ShapesMatter:
            return None
        return graph.compile(self._options, always_tuple=several)

    def _compile_streamed(
        self, values: list[Any], names: tuple[str, ...], target: str
    ) -> _native.Kernel | None:
        graph, several, _ = self._trace(values, names, _block(values, STREAMED_BLOCK_BYTES))
        return graph.compile_streamed(self._options, target, always_tuple=several)

    def _trace(
        self, values: list[Any], names: tuple[str, ...], block: Shape | None
    ) -> tuple[_native.Graph, bool, Recording]:
        """The function's graph, whether it returns a tuple, and the trace."""
        recording = Recording(in_blocks=block is not None)

        def stand_in(array: Array) -> Traced:
            return recording.input(array.dtype, block if block and array.ndim else array.shape)

        traced = [stand_in(value) if isinstance(value, np.ndarray) else value for value in values]
        positional = len(traced) - len(names)
        returned = self._function(*traced[:positional], **dict(zip(names, traced[positional:], strict=True)))
        several = isinstance(returned, tuple | list)
        results = list(returned) if several else [returned]
        if not results or not all(isinstance(result, Traced) for result in results):
            raise TypeError(f"a fused function must return values made from its arrays, not {returned!r}")
        outputs = [recording.value(result) for result in results]
        if any(tuple(output.shape) != block for output in outputs):
            recording.require_shapes()
        return recording.finish(outputs), several, recording


@overload
def fuse(
    function: Callable[..., Any],
    *,
    target: str | None = ...,
    backend: Backend | None = ...,
    threads: int = ...,
) -> Callable[..., Any]: ...
@overload
def fuse(
    *, target: str | None = ..., backend: Backend | None = ..., threads: int = ...
) -> Callable[[Callable[..., Any]], Callable[..., Any]]: ...
def fuse(
    function: Callable[..., Any] | None = None,
    *,
    target: str | None = None,
    backend: Backend | None = None,
    threads: int = 1,
) -> Any:
    """Compiles a function of element-wise operators, so that a chain of them is one pass over memory.

    Arrays, given or captured, become the kernel's inputs. Numbers are compiled in, and again when one that it
    reads by name changes. The result has the bits that calling each operator in turn would give.
    """
    if function is None:
        return functools.partial(fuse, target=target, backend=backend, threads=threads)
    return functools.update_wrapper(Fused(function, target, backend, threads), function, updated=())
