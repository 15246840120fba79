"""How the library is reached: `tosac.ops`, `tosac.fuse` and `op:NAME`."""

import inspect
import json
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from ml_dtypes import bfloat16
from numpy.testing import assert_array_equal
from tosac import Traced, fuse, ops
from tosac._native import STREAMED_BYTES

RANDOM = np.random.default_rng(0)


def floats(*shape: int) -> Any:
    return RANDOM.standard_normal(shape, np.float32)


@pytest.mark.parametrize(
    "shape",
    [(0,), (3, 0), (1,), (4095,), (4096,), (4097,), (3, 5, 1001), (65536,), (65537,), (2, 70001)],
    ids=str,
)
def test_any_length(shape: tuple[int, ...]) -> None:
    a, b = floats(*shape), floats(*shape)
    guarded = np.full(a.size + 1, 7, np.float32)
    assert_array_equal(ops.sub(a, b), a - b, strict=True)
    ops.sub(a, b, out=guarded[:-1].reshape(shape))
    assert_array_equal(guarded, [*(a - b).ravel(), 7])


@pytest.mark.parametrize("dtype", [np.float32, bfloat16, np.int8])
def test_a_result_that_is_stored_past_the_cache(dtype: Any) -> None:
    count = STREAMED_BYTES // np.dtype(dtype).itemsize + 12_345
    a, b = (np.resize((floats(period) * 9).astype(dtype), count) for period in (1009, 1013))
    expected = (a * b).tobytes()
    # Only an address that is a multiple of 16 can be streamed to.
    for start in (16, 17):
        guarded = np.full(start + count + 1, 7, dtype)
        ops.mul(a, b, out=guarded[start:-1])
        assert guarded[start:-1].tobytes() == expected
        assert guarded[start - 1] == guarded[-1] == 7


def test_one_trace_serves_every_shape_and_scalar() -> None:
    traces = []

    @fuse
    def scaled(x: Traced, factor: Traced) -> Any:
        traces.append(x.dtype)
        return x * factor

    for shape, factor in [((5,), np.float32(2)), ((70, 100), np.float32(-3))]:
        x = floats(*shape)
        assert_array_equal(scaled(x, factor), x * factor, strict=True)
    assert traces == [np.float32]


@pytest.mark.parametrize("shapes", [((4, 1, 37), (5, 1)), ((9,), (3, 9)), ((), ())], ids=str)
def test_broadcasting(shapes: tuple[tuple[int, ...], ...]) -> None:
    a, b = (np.asarray(floats(*shape)) for shape in shapes)
    assert_array_equal(ops.sub(a, b), a - b, strict=True)


def test_numbers_take_the_type_of_the_arrays() -> None:
    x, bytes_ = floats(40).astype(bfloat16), np.arange(256, dtype=np.uint8)
    assert_array_equal(ops.sub(0.1, x), bfloat16(0.1) - x, strict=True)
    assert_array_equal(ops.add(bytes_, 200), bytes_ + np.uint8(200), strict=True)
    assert_array_equal(ops.clip(bytes_, max=9), np.minimum(bytes_, 9), strict=True)
    assert_array_equal(
        ops.where(bytes_ > 5, 1.5, -1), np.where(bytes_ > 5, 1.5, -1).astype("f4"), strict=True
    )
    assert_array_equal(ops.mul(x > 0, x), (x > 0) * x, strict=True)


def test_a_repeated_call_treats_numbers_as_the_first_did() -> None:
    x, small = floats(5000), np.arange(-100, 100, dtype=np.int8)
    for number in (2, 0.1, -0.0, 1e30, np.inf, 2**40):
        assert ops.mul(x, number).tobytes() == (x * np.float32(number)).tobytes()
    for number in (3, -128, 127, 2.0):
        assert_array_equal(ops.sub(number, small), np.int8(number) - small, strict=True)
    for number in (128, 0.5):
        with pytest.raises(ValueError, match="is not a value of i8"):
            ops.sub(number, small)
    assert ops.where(x > 0, np.int8(1), np.int8(2)).dtype == np.int8
    assert ops.where(x > 0, 1, 2).dtype == np.float32


def test_strided_swapped_and_overlapping_arrays() -> None:
    a, b = floats(90, 90), floats(90, 90)
    assert_array_equal(ops.sub(a.T, b[::-1].astype(">f4")), a.T - b[::-1])
    flat = a.ravel()
    expected = flat[:-1] - flat[1:]
    ops.sub(flat[:-1], flat[1:], out=flat[1:])
    assert_array_equal(flat[1:], expected)
    assert ops.sub(b, b, out=b) is b and not b.any()


def test_a_chain_has_the_bits_of_its_steps() -> None:
    def chain(x: Any, y: Any, *, slope: float) -> Any:
        gate = ops.leaky_relu(ops.mul(x, y), slope)
        return ops.sub(gate, 1), ops.gt(gate, x)

    x, y = floats(5000).astype(bfloat16), floats(5000).astype(bfloat16)
    for found, expected in zip(fuse(chain)(x, y, slope=0.3), chain(x, y, slope=0.3), strict=True):
        assert_array_equal(found, expected, strict=True)


def test_operators_and_numpy_functions_trace() -> None:
    offsets = np.arange(6, dtype=np.int32)

    def mixed(a: Any, b: Any) -> Any:
        bits = (~a & b | 3 ^ a) << 2 >> 1
        ring = 5 - a * b + -(a // 7) + 100 % b + abs(a) ** 2 + offsets
        halves = (a.astype(np.float32) / 2).astype(np.int32)
        return np.where((a < b) | (a == 3), np.maximum(bits, ring), np.clip(halves, -9, a.shape[0]))

    a, b = RANDOM.integers(1, 99, (2, 40, 6), np.int32)
    assert_array_equal(fuse(mixed, threads=2)(-a, b), mixed(-a, b), strict=True)


@pytest.mark.parametrize("name", [name for name in ops.__all__ if name.endswith("_")])
def test_names_with_an_underscore_work_in_place(name: str) -> None:
    operands = [np.float32([0, 1, 2, -3]), np.float32([1, 1, 0, 2])][: 1 if "not" in name else 2]
    expected = getattr(ops, name[:-1])(*operands, target="interp").astype(np.float32)
    assert getattr(ops, name)(*operands, target="interp") is operands[0]
    assert_array_equal(operands[0], expected, strict=True)


def test_in_place_functions_change_views_and_traced_values() -> None:
    x = np.arange(6, dtype=np.float32)
    ops.add_(x[::2], 10)
    assert x.tolist() == [10, 1, 12, 3, 14, 5]

    def steps(x: Any) -> Any:
        doubled = x * 2
        ops.add_(doubled, 1)
        return doubled

    assert_array_equal(fuse(steps)(x), 2 * x + 1)


def test_every_shape_sees_what_a_function_captures_now() -> None:
    offsets, gain = np.float32([1, 2, 3]), 2.0
    holder = {"bias": np.array(5, np.float32)}

    def with_arrays(x: Any) -> Any:
        return x * offsets + (offsets - 1) + holder["bias"]

    def with_a_number(x: Any) -> Any:
        return x * gain

    fused = {function: fuse(function) for function in (with_arrays, with_a_number)}
    for shapes in ([(3,)], [(3,), (2, 3)], [(2, 3), (3,)]):
        for x in (floats(*shape) for shape in shapes):
            for function, kernel in fused.items():
                assert_array_equal(kernel(x), function(x), strict=True)
        offsets *= 3
        holder["bias"], gain = np.array(-gain, np.float32), gain + 1
    # The block kernel that could not be, and one for each shape.
    assert len(fused[with_arrays]._kernels) == 3  # type: ignore[attr-defined]


def test_functions_describe_themselves() -> None:
    assert str(inspect.signature(ops.elu)) == "(x, alpha=1.0, *, out=None, target=None)"
    assert "expm1" in (ops.elu.__doc__ or "")
    assert ops.multiply is ops.mul is pickle.loads(pickle.dumps(ops.mul))
    assert pickle.loads(pickle.dumps(ops.mul_)) is ops.mul_


X = np.zeros(3, np.float32)
MISTAKES: list[tuple[type[Exception], str, Callable[[], Any]]] = [
    (TypeError, "float64 are not supported; convert with astype", lambda: ops.exp(np.zeros(3))),
    (TypeError, "object are not supported", lambda: ops.add(X, np.array([None] * 3))),
    (TypeError, "exp: i8 is not supported", lambda: ops.exp(X.astype("i1"))),
    (TypeError, "`a` is f32 but `b` is f16", lambda: ops.add(X, X.astype("f2"))),
    (TypeError, "add: missing a required argument: 'b'", lambda: ops.add(X)),
    (TypeError, "unexpected keyword argument 'beta'", lambda: ops.elu(X, beta=1)),
    (TypeError, "`alpha` must be a number", lambda: ops.elu(X, X)),
    (ValueError, "300 is not a value of u8", lambda: ops.add(X.astype("u1"), 300)),
    (ValueError, "0.5 is not a value of i32", lambda: ops.mul(X.astype("i4"), 0.5)),
    (ValueError, "extents 3 and 2 of axis 0 do not broadcast", lambda: ops.sub(X, X[:2])),
    (ValueError, r"`out` has the shape \(2,\)", lambda: ops.sub(X, X, out=X[:2])),
    (TypeError, "result is float32, but the first argument is int32", lambda: ops.div_(X.astype("i4"), 2)),
    (TypeError, "which must be a NumPy array", lambda: ops.add_(1, X)),
    (
        TypeError,
        "must be a value that the fused function computed",
        lambda: fuse(lambda x: ops.add_(x, 1))(X),
    ),
    (ValueError, r"result has the shape \(3,\)", lambda: ops.add_(X[:1].copy(), X)),
    (TypeError, "no truth value", lambda: fuse(lambda x: x if x > 0 else -x)(X)),
    (TypeError, "must return values made from its arrays", lambda: fuse(lambda x: 1)(X)),
    (TypeError, 'no element-wise function is called "matmul"', lambda: fuse(lambda x: np.matmul(x, x))(X)),
]


@pytest.mark.parametrize(("kind", "message", "action"), MISTAKES, ids=[case[1] for case in MISTAKES])
def test_mistakes_are_named(kind: type[Exception], message: str, action: Callable[[], Any]) -> None:
    with pytest.raises(kind, match=message):
        action()


def test_the_command_runs_a_function_on_files(tosac: Any, tmp_path: Path) -> None:
    x, low = RANDOM.integers(0, 65536, (3, 50), np.uint16), RANDOM.integers(0, 65536, 50, np.uint16)
    np.save(tmp_path / "x.npy", x)
    np.save(tmp_path / "low.npy", low)
    shapes = ["--dtype", "uint16", "--shape", "3x50", "--shape", "min=50"]
    files = ["--input", tmp_path / "x.npy", "--input", tmp_path / "low.npy", "--output", tmp_path / "y.npy"]
    tosac("run", "op:clip,max=50000", *shapes, *files)
    assert_array_equal(np.load(tmp_path / "y.npy"), np.minimum(np.maximum(x, low), 50000), strict=True)


def test_a_function_is_a_model_to_other_commands(tosac: Any) -> None:
    model = ["op:gelu", "--shape", "64x64", "--dtype", "bf16"]
    assert json.loads(tosac("bench", *model, "--seconds", "0", "--json").stdout)["min_us"] > 0
    assert "bf16[64,64]" in tosac("inspect", *model).stdout
    tosac("check", *model)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("op:gelo", "similar ones are gelu"),
        ("op:exp --dtype i8", "i8 is not supported"),
        ("op:exp --dtype f64", "unknown element type"),
        ("op:add --shape c=4", "the inputs are a, b"),
        ("op:exp --shape 4 --shape 4", "more shapes"),
        ("op:exp --shape 99999x99999x99999", "too large"),
        ("model.tflite --dtype f32", "--dtype is for op:NAME"),
    ],
)
def test_the_command_names_mistakes(tosac: Any, arguments: str, message: str) -> None:
    assert message in tosac("run", *arguments.split(), status=2).stderr
