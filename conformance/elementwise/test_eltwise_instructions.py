"""Reads `--emit asm`, and fails if a kernel calls a function or its inner loop is scalar."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pytest
from tosac._library import FUNCTIONS

MOST_EXCEPTIONS = 10
FLOATS = ("float32", "float16", "bfloat16")
INTEGERS = ("int32", "uint32", "uint16", "uint8", "int8")
# A whole number of any target's vectors, so that no kernel has a scalar tail.
SHAPE = "64x1024"
QUICK = [("gelu", "bfloat16"), ("pow", "float32"), ("lt", "float16"), ("add", "int8"), ("maximum", "uint32")]


@dataclass(frozen=True)
class Machine:
    """Patterns that each match a line of a target's assembly."""

    dtypes: tuple[str, ...]
    call: str
    branch: str
    """A line that may end a loop; its last group is the loop's label."""
    vector_store: str
    scalar: str
    """Work on one element: scalar floats, moves of single lanes, and loads and stores of other registers."""
    exceptions: dict[str, str] = field(default_factory=dict)
    """Functions that may be scalar, and why."""


X86 = Machine(
    FLOATS + INTEGERS,
    call=r"^(call|jmp\w*\s+[^.\s])",
    branch=r"^j\w+\s+(\S+)",
    vector_store=r"^v\w+\s.*%[xyz]mm\d+, \S*\(.*\)$",
    scalar=r"^(v(?!broadcast)\w+s[sd]|v?(pinsr|pextr|insertps|extractps|cvt\w*si)\w*|i?div\w?|set\w+)\s"
    r"|^mov\w*\s+(%\w+, \S*\((?!%r[sb]p)|\S*\((?!%r[sb]p|%rip))",
)

MACHINES = {"x86-avx2": X86, "x86-avx512": X86}


def inner_loops(lines: list[str], machine: Machine) -> list[list[str]]:
    labels = {line[:-1]: number for number, line in enumerate(lines) if line.endswith(":")}
    branches = [
        (found[1], end) for end, line in enumerate(lines) if (found := re.search(machine.branch, line))
    ]
    loops = [(labels[label], end) for label, end in branches if labels.get(label, end) < end]
    innermost = [a for a in loops if not any(b != a and a[0] <= b[0] and b[1] <= a[1] for b in loops)]
    return [lines[start : end + 1] for start, end in innermost]


def faults(assembly: str, machine: Machine) -> list[str]:
    lines = [re.sub(r"\s+(//|# ).*", "", line).strip() for line in assembly.splitlines()]
    loops = inner_loops(lines, machine)
    found = [line for line in lines if re.search(machine.call, line)]
    found += [line for loop in loops for line in loop if re.search(machine.scalar, line)]
    if not any(re.search(machine.vector_store, line) for loop in loops for line in loop):
        found.append("no loop stores a vector")
    return found


def assembly_of(tosac: Any, folder: Path, target: str, name: str, dtype: str) -> str:
    path = folder / "kernel.s"
    model = [f"op:{name}", "--dtype", dtype, "--shape", SHAPE, "--target", target]
    tosac("compile", *model, "--emit", "asm", "-o", path)
    return path.read_text()


def cases() -> list[Any]:
    return [
        pytest.param(target, name, dtype, marks=[] if (name, dtype) in QUICK else [pytest.mark.long])
        for target, machine in MACHINES.items()
        for name, function in FUNCTIONS.items()
        for dtype in machine.dtypes
        if dtype in function.dtypes and name not in machine.exceptions
    ]


@pytest.mark.parametrize(("target", "name", "dtype"), cases())
def test_the_inner_loop_is_vector_code(
    tosac: Any, tmp_path: Path, target: str, name: str, dtype: str
) -> None:
    assert faults(assembly_of(tosac, tmp_path, target, name, dtype), MACHINES[target]) == []


def test_exceptions_are_few_and_real() -> None:
    for machine in MACHINES.values():
        assert len(machine.exceptions) <= MOST_EXCEPTIONS
        assert set(machine.exceptions) <= set(FUNCTIONS)


def test_the_check_catches_scalar_code_and_calls(tosac: Any, tmp_path: Path) -> None:
    """`generic` is plain C, whose fused multiply-add is a call on x86-64."""
    found = faults(assembly_of(tosac, tmp_path, "generic", "exp", "float32"), X86)
    assert any(line.startswith("call") for line in found)
    assert "no loop stores a vector" in found or any(line.startswith("mulss") for line in found)
