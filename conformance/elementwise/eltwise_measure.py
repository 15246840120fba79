"""Runs the library on edge and random values, and measures how far it is from the references."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import eltwise_references as references
import ml_dtypes
import numpy as np
import tosac
from eltwise_references import Array
from tosac._library import FUNCTIONS, Function

DType = np.dtype[Any]
FLOATS = [np.dtype(kind) for kind in (np.float32, np.float16, ml_dtypes.bfloat16)]
INTEGERS = [np.dtype(kind) for kind in ("i4", "u4", "i2", "u2", "i1", "u1")]
ROW = 256


def is_float(dtype: DType) -> bool:
    return dtype in FLOATS


def functions_of(dtype: DType) -> list[Function]:
    return [function for function in FUNCTIONS.values() if dtype.name in function.dtypes]


def edge_values(dtype: DType) -> Array:
    if not is_float(dtype):
        powers = [2**bit + step for bit in (7, 8, 15, 16, 24, 31) for step in (-1, 0, 1)]
        magnitudes = np.array([0, 1, 2, 3, 7, 8, 15, 16, 31, 32, 33, *powers])
        return np.unique(np.concatenate([magnitudes, -magnitudes]).astype(dtype))
    limits = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    ends = [float(limits.smallest_subnormal), float(limits.smallest_normal), float(limits.max)]
    sizes = np.array([0, 0.5, 1, 1.5, 2, 2.5, 3, 6, 20, *ends, np.inf, np.nan])
    return np.concatenate([sizes, -sizes]).astype(dtype)


def random_values(dtype: DType, count: int, random: np.random.Generator) -> Array:
    """Half are any bit pattern; the rest lie where functions change regime, or quotients are large."""
    patterns = random.integers(0, 256, count * dtype.itemsize, np.uint8).view(dtype)
    if dtype.kind == "b":
        return np.asarray(patterns.view(np.uint8) > 127)
    if is_float(dtype):
        ordinary = random.uniform(-1, 1, count) * random.choice([1, 2, 4, 12, 110, 6e4], count)
        near_one = 1 + random.uniform(-1, 1, count) * 2.0 ** random.integers(-24, 0, count)
        others = np.where(random.random(count) < 0.15, near_one, ordinary).astype(dtype)
    else:
        others = patterns >> random.integers(0, 8 * dtype.itemsize, count).astype(dtype)
    return np.where(random.random(count) < 0.5, patterns, others)


def operands(dtype: DType, count: int, seed: int = 0) -> list[Array]:
    """Three matrices: all triples of edge values, all 16-bit values or 8-bit pairs, and random ones."""
    random = np.random.default_rng(seed)
    edges = edge_values(dtype)
    columns = [[grid.ravel()] for grid in np.meshgrid(edges, edges, edges)]
    if dtype.itemsize < 4 and dtype.kind != "b":
        every = np.arange(65536, dtype=np.uint16).view(dtype).reshape(65536, -1).T
        for column, values in zip(columns, every, strict=False):
            column.append(values)
    length = -(-(sum(map(len, columns[0])) + count) // ROW) * ROW
    for column in columns:
        column.append(random_values(dtype, length - sum(map(len, column)), random))
    return [np.concatenate(column).reshape(-1, ROW) for column in columns]


def ulp_errors(found: Array, expected: Array, floor: Any = 0.0) -> Array:
    """Distances in ULP of the larger of `expected` and `floor`. A wrong NaN or zero is infinitely far."""
    limits = ml_dtypes.finfo(found.dtype)  # type: ignore[no-untyped-call]
    # Infinity counts as the first power of two that the type cannot hold.
    beyond = 2.0**limits.maxexp
    got, want = (np.clip(array.astype(np.float64), -beyond, beyond) for array in (found, expected))
    size = np.clip(np.fmax(np.abs(want), np.abs(floor)), float(limits.smallest_normal), float(limits.max))
    errors = np.abs(got - want) / np.ldexp(1.0, np.frexp(size)[1] - 1 - limits.nmant)
    wrong_zero = (want == 0) & (got == 0) & (np.signbit(got) != np.signbit(want))
    wrong_infinity = np.isinf(expected) & np.isfinite(found)
    errors[wrong_zero | wrong_infinity | np.isnan(errors)] = np.inf
    errors[np.isnan(got) & np.isnan(want)] = 0
    return np.asarray(errors)


@dataclass(frozen=True)
class Measurement:
    """The worst error of one function. Where results must be equal, any difference is infinite."""

    name: str
    error: float
    where: str

    def __str__(self) -> str:
        return f"{self.name}: {self.error:.3g} ULP at {self.where}"


def judge(name: str, found: Array, inputs: Sequence[Array], **settings: Any) -> Measurement:
    dtype = inputs[-1].dtype
    widen = is_float(dtype) and name not in references.STORED
    table = references.STORED | (references.FLOAT if is_float(dtype) else references.INTEGER)
    # Multiplying makes signalling NaNs quiet, which C's pow and hypot would tell apart.
    arguments = [array.astype(np.float64) * 1.0 if widen else array for array in inputs]
    expected = np.asarray(table[name](*arguments, **settings))
    expected_dtype = dtype if widen and expected.dtype.kind != "b" else expected.dtype
    assert (found.shape, found.dtype) == (expected.shape, expected_dtype), name
    if is_float(found.dtype):
        cancellation = references.cancellation(name, **settings)
        # Unary functions of 16-bit floats get no allowance.
        allowed = cancellation and (dtype.itemsize == 4 or len(inputs) > 1 or found.shape != inputs[0].shape)
        errors = ulp_errors(found, expected, cancellation.size(*arguments) if cancellation and allowed else 0)
    else:
        errors = np.where(found == expected, 0.0, np.inf)
    worst = np.unravel_index(errors.argmax(), errors.shape)
    given = [np.broadcast_to(array, found.shape)[worst] for array in inputs if array.size <= found.size]
    where = f"{[float(value) for value in given]}: {float(found[worst])!r}, not {float(expected[worst])!r}"
    return Measurement(name, float(errors[worst]), where)


def measure(
    functions: Sequence[Function], inputs: Sequence[Array], target: str = "host"
) -> Iterator[Measurement]:
    """Compiles the functions together, which saves starting the C compiler for each."""

    def call_all(*values: Any) -> tuple[Any, ...]:
        return tuple(function(*values[: len(function.operands)]) for function in functions)

    results = tosac.fuse(call_all, target=target)(*inputs)
    with np.errstate(all="ignore"):
        for function, found in zip(functions, results, strict=True):
            yield judge(function.__name__, found, inputs[: len(function.operands)])


def worst_errors(dtype: DType, rounds: int, count: int) -> dict[str, float]:
    """For each function, its largest error over several rounds of random values."""
    worst: dict[str, float] = {}
    batches = (measure(functions_of(dtype), operands(dtype, count, seed)) for seed in range(rounds))
    for measurement in itertools.chain.from_iterable(batches):
        worst[measurement.name] = max(measurement.error, worst.get(measurement.name, 0))
    return worst
