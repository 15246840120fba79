"""Tensors that ONNX Runtime would own. Here each is a NumPy array."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

from .._arrays import Array, DType, dense
from . import _errors

# ONNX's element types, by their codes.
_ELEMENTS = {
    1: np.float32,
    2: np.uint8,
    3: np.int8,
    4: np.uint16,
    5: np.int16,
    6: np.int32,
    7: np.int64,
    9: np.bool_,
    10: np.float16,
    11: np.float64,
    12: np.uint32,
    13: np.uint64,
    16: ml_dtypes.bfloat16,
}


def numpy_type(element: Any) -> DType:
    return np.dtype(_ELEMENTS[element] if isinstance(element, int) else element)


def require_cpu(device_type: str) -> None:
    if device_type != "cpu":
        raise _errors.NotImplemented(f"tosac's values are on the device 'cpu', not {device_type!r}")


def at_address(address: int, element: Any, shape: Sequence[int]) -> Array:
    """The caller's own memory, which it must keep alive."""
    dtype = numpy_type(element)
    memory = (ctypes.c_byte * (math.prod(shape) * dtype.itemsize)).from_address(address)
    return np.frombuffer(memoryview(memory), dtype).reshape(shape)


class OrtValue:
    """A tensor, which shares the memory of the array that it was made from."""

    def __init__(self, array: Array) -> None:
        self._array = array

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        require_cpu(device_type)
        return cls(dense(numpy_obj))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        require_cpu(device_type)
        return cls(np.zeros(shape, numpy_type(element_type)))

    def numpy(self) -> Array:
        return self._array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._array, dtype) if copy else np.asarray(self._array, dtype)

    def update_inplace(self, data: "Array | OrtValue") -> None:
        np.copyto(self._array, np.asarray(data).reshape(self._array.shape), casting="no")

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_type(self) -> str:
        name = self._array.dtype.name
        return f"tensor({ {'float32': 'float', 'float64': 'double'}.get(name, name) })"

    def element_type(self) -> int:
        return next(code for code, element in _ELEMENTS.items() if self._array.dtype == element)

    def data_ptr(self) -> int:
        return self._array.ctypes.data

    def tensor_size_in_bytes(self) -> int:
        return self._array.nbytes

    def device_name(self) -> str:
        return "cpu"

    def has_value(self) -> bool:
        return True

    def is_tensor(self) -> bool:
        return True

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return False
