"""Stand-ins for arrays, which record what a function does to them."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NoReturn

import numpy as np

from . import _arrays, _native
from ._arrays import Array, DType, Shape

# NumPy's names, where they are not the library's.
_UFUNC_NAMES = {
    "absolute": "abs",
    "arccos": "acos",
    "arccosh": "acosh",
    "arcsin": "asin",
    "arcsinh": "asinh",
    "arctan": "atan",
    "arctan2": "atan2",
    "arctanh": "atanh",
    "equal": "eq",
    "expit": "sigmoid",
    "gammaln": "lgamma",
    "greater": "gt",
    "greater_equal": "ge",
    "invert": "bitwise_not",
    "less": "lt",
    "less_equal": "le",
    "negative": "neg",
    "not_equal": "ne",
    "rint": "round",
}


class ShapesMatter(Exception):
    """The function looks at shapes or positions, so it cannot be run block by block."""


class Recording:
    """One trace of a function. With `in_blocks`, its inputs stand for a block of arrays of any shape."""

    def __init__(self, in_blocks: bool) -> None:
        self.builder = _native.Builder()
        self._in_blocks = in_blocks
        # Arrays that the function reads beside its arguments. They become further inputs.
        self.captured: list[Array] = []
        # Equal for two traces that give the same graph.
        self.steps: list[Hashable] = []
        self._numbers: dict[_native.Value, int] = {}

    def require_shapes(self) -> None:
        if self._in_blocks:
            raise ShapesMatter

    def input(self, dtype: DType, shape: Shape) -> "Traced":
        return Traced(self, self._note(self.builder.input(dtype, shape), (dtype, shape)), is_input=True)

    def value(self, value: object) -> _native.Value:
        """A traced value, or an array that the function holds, which is read anew on every call."""
        if isinstance(value, Traced):
            if value._recording is not self:
                raise ValueError("a traced value was kept from another call of a fused function")
            return value._value
        array = _arrays.dense(value)
        if isinstance(value, np.generic):
            content = array.tobytes()
            return self._note(self.builder.constant(array.dtype, (), content), (array.dtype, content))
        self.require_shapes()
        self.captured.append(array)
        return self.input(array.dtype, array.shape)._value

    def apply(self, name: str, arguments: Sequence[object]) -> "Traced":
        if _native.uses_positions(name):
            self.require_shapes()
        converted = [
            argument
            if argument is None or isinstance(argument, int | float | np.dtype)
            else self.value(argument)
            for argument in arguments
        ]
        step = (name, *(self._numbers[it] if isinstance(it, _native.Value) else repr(it) for it in converted))
        return Traced(self, self._note(self.builder.apply(name, converted), step))

    def finish(self, outputs: Sequence[_native.Value]) -> _native.Graph:
        self.steps.append(tuple(self._numbers[output] for output in outputs))
        return self.builder.finish(outputs)

    def _note(self, value: _native.Value, step: Hashable) -> _native.Value:
        self._numbers[value] = len(self.steps)
        self.steps.append(step)
        return value


def _operator(name: str, reflected: bool = False) -> Callable[..., "Traced"]:
    def method(self: "Traced", *other: object) -> "Traced":
        return self._recording.apply(name, [*other, self] if reflected else [self, *other])

    return method


class Traced:
    """What a function under `fuse` is given for each array.

    It takes Python's operators, the functions of `tosac.ops`, and NumPy's ufuncs of the same meaning.
    """

    def __init__(self, recording: Recording, value: _native.Value, is_input: bool = False) -> None:
        self._recording = recording
        self._value = value
        self._is_input = is_input

    def _become(self, other: "Traced") -> None:
        self._value = other._value

    @property
    def dtype(self) -> DType:
        return self._value.dtype

    @property
    def shape(self) -> Shape:
        """Reading it makes the kernel specific to the arguments' shapes."""
        self._recording.require_shapes()
        return tuple(self._value.shape)

    def astype(self, dtype: Any) -> "Traced":
        return self._recording.apply("cast", [self, np.dtype(dtype)])

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: object, **keywords: object) -> Any:
        if method != "__call__" or keywords:
            return NotImplemented
        return self._recording.apply(_UFUNC_NAMES.get(ufunc.__name__, ufunc.__name__), inputs)

    def __array_function__(self, function: Any, _: object, arguments: Any, keywords: Any) -> Any:
        if function not in (np.where, np.clip) or keywords:
            return NotImplemented
        return self._recording.apply(function.__name__, arguments)

    def __bool__(self) -> NoReturn:
        raise TypeError("a traced array has no truth value; use tosac.ops.where in place of `if`")

    def __repr__(self) -> str:
        return f"<tosac.Traced {self.dtype}>"

    __abs__ = _operator("abs")
    __neg__ = _operator("neg")
    __invert__ = _operator("bitwise_not")
    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("rsub")
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("rdiv")
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", reflected=True)
    __mod__, __rmod__ = _operator("remainder"), _operator("remainder", reflected=True)
    __pow__, __rpow__ = _operator("pow"), _operator("rpow")
    __and__ = __rand__ = _operator("bitwise_and")
    __or__ = __ror__ = _operator("bitwise_or")
    __xor__ = __rxor__ = _operator("bitwise_xor")
    __lshift__, __rlshift__ = _operator("left_shift"), _operator("left_shift", reflected=True)
    __rshift__, __rrshift__ = _operator("right_shift"), _operator("right_shift", reflected=True)
    __lt__, __le__ = _operator("lt"), _operator("le")
    __gt__, __ge__ = _operator("gt"), _operator("ge")
    __eq__, __ne__ = _operator("eq"), _operator("ne")  # type: ignore[assignment]
