"""The functions of `tosac.ops`, made from the compiler's own table."""

import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np

from . import _native
from ._arrays import Out
from ._fuse import Fused
from ._traced import Traced


class Function(Fused):
    """One element-wise function. Arrays broadcast as in NumPy and must share a type."""

    def __init__(self, entry: "_native._Function", target: str | None = None) -> None:
        super().__init__(self._record, target)
        self._entry = entry
        self._on_target: dict[str, Function] = {}
        self.__name__ = self.__qualname__ = entry["name"]
        self.__module__ = "tosac.ops"
        self.__doc__ = entry["doc"]
        self.family = entry["family"]
        self.aliases = entry["aliases"]
        self.dtypes = entry["dtypes"]
        self.kinds = {name: kind for name, kind, _ in entry["parameters"]}
        self.operands = [name for name, kind in self.kinds.items() if kind in ("operand", "condition")]
        parameter = inspect.Parameter
        parameters = [
            parameter(
                name, parameter.POSITIONAL_OR_KEYWORD, default=parameter.empty if given is None else given
            )
            for name, _, given in entry["parameters"]
        ]
        self.__signature__ = inspect.Signature(
            [
                *parameters,
                *(parameter(name, parameter.KEYWORD_ONLY, default=None) for name in ("out", "target")),
            ]
        )

    def __repr__(self) -> str:
        return f"<tosac.ops.{self.__name__}>"

    def __reduce__(self) -> str:
        return self.__name__

    def _bind(self, arguments: Sequence[Any], keywords: dict[str, Any]) -> list[Any]:
        """One value for each parameter up to the last that was given, with `None` for a default."""
        if keywords or not len(self.operands) <= len(arguments) <= len(self.kinds):
            try:
                given = self.__signature__.bind(*arguments, **keywords).arguments
            except TypeError as error:
                raise TypeError(f"{self.__name__}: {error}") from None
            arguments = [given.get(name) for name in self.kinds]
        return [_plain(kind, value) for kind, value in zip(self.kinds.values(), arguments, strict=False)]

    def _record(self, *arguments: Any, **keywords: Any) -> Traced:
        traced = next(value for value in (*arguments, *keywords.values()) if isinstance(value, Traced))
        return traced._recording.apply(self.__name__, self._bind(arguments, keywords))

    def _dispatch(self, arguments: Sequence[Any], keywords: dict[str, Any], out: Out) -> Any:
        """Passes number operands as inputs, so that each new value does not need a new kernel."""
        if (target := keywords.pop("target", None)) is not None:
            if target not in self._on_target:
                self._on_target[target] = Function(self._entry, target)
            return self._on_target[target](*arguments, out=out, **keywords)
        values: list[Any] = [
            np.asarray(it) if isinstance(it, np.generic) else it for it in self._bind(arguments, keywords)
        ]
        operands = [index for index, kind in enumerate(self.kinds.values()) if kind == "operand"][
            : len(values)
        ]
        dtypes = [values[index].dtype for index in operands if isinstance(values[index], np.ndarray)]
        dtype = next(
            (dtype for dtype in dtypes if dtype.kind != "b"), dtypes[0] if dtypes else np.dtype("f4")
        )
        scalars = [it for it in values if np.ndim(it) == 0]
        numbers = bool(scalars) and all(type(it) in (int, float) for it in scalars)
        for index in operands:
            if isinstance(values[index], int | float):
                values[index] = _as_element(values[index], dtype)
        return self._run(values, {}, out, numbers)


class InPlace:
    """Writes a function's result into its first argument, and returns that. Truth values take its type."""

    def __init__(self, name: str, function: Function) -> None:
        self._function = function
        self.__name__ = self.__qualname__ = name
        self.__module__ = "tosac.ops"
        self.__doc__ = f"`{function.__name__}` in place: the result is written into the first argument."
        first, *others = (it for it in function.__signature__.parameters.values() if it.name != "out")
        self.__signature__ = inspect.Signature([first, *others])
        self._first = first.name

    def __repr__(self) -> str:
        return f"<tosac.ops.{self.__name__}>"

    def __reduce__(self) -> str:
        return self.__name__

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        name = self.__name__
        changed: Any = arguments[0] if arguments else keywords.get(self._first)
        if "out" in keywords:
            raise TypeError(f"{name} works in place; `out` goes with {self._function.__name__}")
        traces = any(isinstance(value, Traced) for value in (*arguments, *keywords.values()))
        is_computed = isinstance(changed, Traced) and not changed._is_input
        if not (is_computed if traces else isinstance(changed, np.ndarray)):
            what = "a value that the fused function computed" if traces else "a NumPy array"
            raise TypeError(f"{name} changes its first argument, which must be {what}")
        result = self._function(*arguments, **keywords)
        if result.dtype.name not in (changed.dtype.name, "bool"):
            raise TypeError(
                f"{name}: the result is {result.dtype}, but the first argument is {changed.dtype}"
            )
        shape, wanted = (tuple(it._value.shape) if traces else it.shape for it in (result, changed))
        if shape != wanted:
            raise ValueError(f"{name}: the result has the shape {shape}, but the first argument has {wanted}")
        if traces:
            changed._become(result if result.dtype == changed.dtype else result.astype(changed.dtype))
        else:
            np.copyto(changed, result)
        return changed


def _plain(kind: str, value: Any) -> Any:
    if value is None or isinstance(value, Traced):
        return value
    if kind == "type":
        return np.dtype(value)
    if isinstance(value, np.generic) and (kind == "setting" or value.itemsize == 8):
        return value.item()
    return value if isinstance(value, int | float | np.generic) else np.asarray(value)


def _as_element(number: float, dtype: np.dtype[Any]) -> Any:
    """A number that an integer type cannot hold is left for the library to judge."""
    if dtype.kind in "iub":
        least, greatest = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return np.array(number, dtype) if least <= number <= greatest and number % 1 == 0 else number
    return np.array(float(number), dtype)


FUNCTIONS = {entry["name"]: Function(entry) for entry in _native.functions()}
BY_NAME = {
    name: InPlace(name, function) if name.endswith("_") else function
    for own, function in FUNCTIONS.items()
    for name in (own, *function.aliases)
}
