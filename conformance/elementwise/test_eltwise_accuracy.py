"""The library against NumPy and SciPy. `$TOSAC_TARGET` chooses the target."""

import os
from pathlib import Path
from typing import Any

import eltwise_table
import numpy as np
import pytest
import tosac
from eltwise_measure import FLOATS, INTEGERS, DType, functions_of, is_float, judge, measure, operands
from eltwise_references import f32_bound
from tosac import ops
from tosac._library import FUNCTIONS

TARGET = os.environ.get("TOSAC_TARGET", "host")
BOOL = np.dtype(bool)

# Columns of the tracker's history that are not element-wise functions of real numbers.
NOT_ELEMENTWISE = {
    "reductions and scans": "argmax cumprod cumsum max mean min prod std std_hw sum var var_hw",
    "complex tensors": "angle complex_recip conj polar",
    "not operators": "date commit source",
}


def bound(name: str, dtype: DType) -> float:
    if not is_float(dtype):
        return 0
    # A hair over half an ULP allows for the float64 reference's own rounding.
    return f32_bound(name) * 1.000001 if dtype.itemsize == 4 else min(2 * f32_bound(name), 1)


@pytest.mark.parametrize("dtype", [*FLOATS, *INTEGERS, BOOL], ids=str)
def test_every_function_meets_its_bound(dtype: DType) -> None:
    measurements = list(measure(functions_of(dtype), operands(dtype, 30_000), TARGET))
    assert len(measurements) > 15
    failures = [str(each) for each in measurements if each.error > bound(each.name, dtype)]
    assert not failures, "\n".join(failures)


@pytest.mark.long
@pytest.mark.parametrize("dtype", [*FLOATS, *INTEGERS, BOOL], ids=str)
def test_plain_c_gives_the_same_bits(dtype: DType) -> None:
    functions, inputs = functions_of(dtype), operands(dtype, 30_000)

    def call_all(*values: Any) -> list[Any]:
        return [function(*values[: len(function.operands)]) for function in functions]

    results = (tosac.fuse(call_all, target=target)(*inputs) for target in (TARGET, "generic"))
    for function, found, expected in zip(functions, *results, strict=True):
        same = (found.view(f"u{found.itemsize}") == expected.view(f"u{found.itemsize}")) | (
            expected != expected
        )
        assert same.all(), function


SETTINGS: list[tuple[str, dict[str, Any], float]] = [
    ("addalpha", {"alpha": -2.5}, 0.5),
    ("subalpha", {"alpha": 3}, 0.5),
    ("addcmul", {"value": -1}, 0.5),
    ("addcdiv", {"value": 0.5}, 0.5),
    ("round", {"decimals": 2}, 0),
    ("round", {"decimals": -1}, 0),
    ("isclose", {"rtol": 0.25, "atol": 1, "equal_nan": True}, 0),
    ("logit", {"eps": 1e-3}, 16),
    *[("polygamma", {"n": n}, 16) for n in (2, 3)],
    ("polygamma", {"n": 10}, 48),
    ("multigammaln", {"p": 7}, 16),
    ("relu_max", {"upper_limit": 2.5}, 0),
    ("relu_min", {"lower_limit": 2.5}, 0),
    ("leaky_relu", {"negative_slope": 3}, 0.5),
    ("threshold", {"threshold": 1.5, "value": -7}, 0),
    ("elu", {"alpha": 0.3}, 4),
    ("celu", {"alpha": 3}, 4),
    ("selu", {"scale": 2, "alpha": 0.7}, 4),
    ("xielu", {"alpha_p": 0.3, "alpha_n": 1.5, "beta": 0.25, "eps": 0}, 16),
    ("softplus", {"beta": 4, "threshold": 8}, 16),
    ("hardtanh", {"min_val": -3, "max_val": 0.5}, 0),
    ("hardshrink", {"lambd": 2}, 0),
    ("softshrink", {"lambd": 2}, 0.5),
    ("tril", {"diagonal": -3}, 0),
    ("triu", {"diagonal": 5}, 0),
]


def test_settings() -> None:
    inputs = operands(FLOATS[0], 30_000)

    def own(name: str, values: Any) -> Any:
        return values[: len(FUNCTIONS[name].operands)]

    def call_all(*values: Any) -> list[Any]:
        return [FUNCTIONS[name](*own(name, values), **settings) for name, settings, _ in SETTINGS]

    failures = []
    with np.errstate(all="ignore"):
        for (name, settings, most), found in zip(
            SETTINGS, tosac.fuse(call_all, target=TARGET)(*inputs), strict=True
        ):
            if (measured := judge(name, found, own(name, inputs), **settings)).error > most * 1.000001:
                failures.append(f"{measured} with {settings}")
    assert not failures, "\n".join(failures)


def test_casts_between_all_types() -> None:
    dtypes = [*FLOATS, *INTEGERS, BOOL]
    sources = [operands(dtype, 10_000)[0] for dtype in dtypes]
    cast_all = tosac.fuse(lambda *values: [ops.cast(x, to) for x in values for to in dtypes], target=TARGET)
    pairs = zip([(x, to) for x in sources for to in dtypes], cast_all(*sources), strict=True)
    with np.errstate(all="ignore"):
        measured = {f"{x.dtype} to {to}": judge("cast", found, [x], to=to) for (x, to), found in pairs}
    assert {pair: str(each) for pair, each in measured.items() if each.error} == {}


def test_the_trackers_forward_operators_are_all_here(shared: Path) -> None:
    with (shared / "data/eltwise-tracker/n150_small_history.csv").open() as history:
        columns = history.readline().strip().split(",")
    forward = {name for name in columns if not name.endswith("_bw")}
    assert forward - set(ops.__all__) == set(" ".join(NOT_ELEMENTWISE.values()).split())


def test_the_documented_table_is_current(root: Path) -> None:
    """All but the measured figures, which must be within their bounds."""
    documented = (root / eltwise_table.PAGE).read_text()
    errors = eltwise_table.documented_errors(documented)
    assert documented == eltwise_table.page(errors, TARGET)
    assert [name for name, error in errors.items() if error > f32_bound(name)] == []
