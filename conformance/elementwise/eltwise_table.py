"""Measures the library on this machine and writes its table.

python conformance/elementwise/eltwise_table.py
"""

import itertools
import math
import re
from pathlib import Path

import numpy as np
import tosac
from eltwise_measure import FLOATS, functions_of, worst_errors
from eltwise_references import CANCELLATIONS
from tosac._library import FUNCTIONS, Function

PAGE = "docs/elementwise-functions.md"
ROUNDS, COUNT = 4, 1 << 18
SPECIAL = np.float32([np.nan, -np.inf, -0.0, 0.0, np.inf])
TYPE_NAMES = {3: "float", 6: "integer", 7: "integer, bool", 9: "number", 10: "any"}

INTRODUCTION = f"""\
# Element-wise functions

Written by `python conformance/elementwise/eltwise_table.py`. [elementwise.md](elementwise.md) has the rules
that all of them share.

- **Types**: float is f32, f16 and bf16; integer is i32, u32, i16, u16, i8 and u8; number is both, and any
  adds bool.
- **ULP**: the largest f32 error against NumPy or SciPy in float64, with default settings, over edge values
  and {ROUNDS * COUNT:,} random ones. "Of" gives the absolute bound next to a zero of the function: where the
  result is smaller than that size, the size's ULP is the unit.
- **Edges**: the results of a function of one float for NaN, -inf, -0, 0 and inf.
"""


def is_unary(function: Function) -> bool:
    return len(function.operands) == 1 and not {"dim", "diagonal"} & set(function.kinds)


def edge_results(target: str) -> dict[str, str]:
    unary = [function for function in functions_of(FLOATS[0]) if is_unary(function)]
    results = tosac.fuse(lambda x: [function(x) for function in unary], target=target)(SPECIAL)

    def text(value: float | bool) -> str:
        return str(value).lower() if isinstance(value, bool) else f"{value:.4g}".replace("nan", "NaN")

    return {f.__name__: ", ".join(map(text, row.tolist())) for f, row in zip(unary, results, strict=True)}


def row(function: Function, error: float | None, edges: str) -> str:
    name = function.__name__
    parameters = [
        parameter
        for parameter in function.__signature__.parameters.values()
        if parameter.kind != parameter.KEYWORD_ONLY
    ]
    call = f"`{name}({', '.join(map(str, parameters))})`"
    aliases = "".join(f", `{alias}`" for alias in function.aliases)
    accuracy = "" if error is None else f"{math.ceil(round(error * 10, 3)) / 10:g}"
    if name in CANCELLATIONS:
        accuracy += f" of {CANCELLATIONS[name].text}"
    cells = [call + aliases, TYPE_NAMES[len(function.dtypes)], str(function.__doc__), accuracy, edges]
    return f"| {' | '.join(cells)} |"


def page(errors: dict[str, float], target: str = "host") -> str:
    edges = edge_results(target)
    lines = [INTRODUCTION]
    for family, functions in itertools.groupby(FUNCTIONS.values(), lambda function: function.family):
        lines += [f"## {family}", "", "| function | types | result | ULP | edges |", "|---|---|---|---|---|"]
        for function in functions:
            error = errors[function.__name__] if "float32" in function.dtypes else None
            lines.append(row(function, error, edges.get(function.__name__, "")))
        lines.append("")
    return "\n".join(lines)


def documented_errors(text: str) -> dict[str, float]:
    rows = re.findall(r"^\| `(\w+)\(.*\| ([\d.]+)[^|]*\|[^|]*\|$", text, re.MULTILINE)
    return {name: float(error) for name, error in rows}


if __name__ == "__main__":
    (Path(__file__).resolve().parents[2] / PAGE).write_text(page(worst_errors(FLOATS[0], ROUNDS, COUNT)))
