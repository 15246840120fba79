"""The slow path of a call: arrays that a kernel cannot use are copied, or refused with a reason."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Backend = Literal["native", "c"]
DType = np.dtype[Any]
Shape = tuple[int, ...]
Out = Array | Sequence[Array] | None


def dense(value: object) -> Array:
    """`value` as an aligned row-major array in this machine's byte order, copied only if need be."""
    array = np.asarray(value)
    if array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative:
        return array
    return np.array(array, array.dtype.newbyteorder("="), order="C")


def call(run: Callable[[tuple[Array, ...], Out], Any], inputs: tuple[Array, ...], out: Out) -> Any:
    """Runs a kernel on dense inputs of the right types. `out` may have any layout, and overlap them."""
    if (results := run(inputs, out)) is not None:
        return results
    results = run(inputs, None)
    several = isinstance(results, tuple)
    arrays = results if several else (results,)
    targets = tuple(out) if isinstance(out, tuple | list) else (out,)
    if len(targets) != len(arrays):
        raise ValueError(f"`out` holds {len(targets)} arrays, but there are {len(arrays)} results")
    for target, array in zip(targets, arrays, strict=True):
        if not isinstance(target, np.ndarray):
            raise TypeError(f"`out` must hold NumPy arrays, not {type(target).__name__}")
        if target.dtype.name != array.dtype.name:
            raise TypeError(f"`out` is {target.dtype}, but the result is {array.dtype}")
        if target.shape != array.shape:
            raise ValueError(f"`out` has the shape {target.shape}, but the result has {array.shape}")
        np.copyto(target, array)
    return targets if several else targets[0]
