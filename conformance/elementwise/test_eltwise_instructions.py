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
QUICK = [("gelu", "bfloat16"), ("pow", "float32"), ("add", "int8"), ("lt", "uint32")]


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
    scalar=r"^(v(?!broadcast|p)\w+s[sd]|v?(pinsr|pextr|insertps|extractps|cvt\w*si)\w*|i?div\w?|set\w+)\s"
    r"|^mov\w*\s+(%\w+, \S*\((?!%r[sb]p)|\S*\((?!%r[sb]p|%rip))",
)

NO_GATHER = "NEON has no gather, so the table for angles past 65,536 is read lane by lane"
AARCH64 = Machine(
    FLOATS + INTEGERS,
    call=r"^(blr?\s|b\s+[^.\s])",
    branch=r"^(?:b\.?\w{0,2}|[ct]bn?z)\s.*?(\.L\w+)$",
    # gcc moves a vector that is only copied through a pair of general registers.
    vector_store=r"^(stu?r|stp)\s+[qds]\d|^st1\s|^stp\s+x",
    scalar=r"^f(?!mov)\w+\s+[hs]\d|^(ins|[su]mov|[su]div|cset|(ld|st)u?rs?[bh])\s|^(ld|st)u?r\s+w\d+, \[x",
    exceptions=dict.fromkeys(["sin", "cos", "tan"], NO_GATHER),
)

NO_FLOATS = "it computes or gives floats, which HVX v66 lacks"
ROW_RELOADED = "the elements are vectors, but the scalar core loads the row's number again in each round"
HEXAGON = Machine(
    INTEGERS,
    call=r"\bcallr?\s",
    branch=r"jump\S*\s+(\.L\w+)",
    vector_store=r"vmemu?\(.*\)\S* = v",
    scalar=r"\bmemu?[bh]\(|\bmem[wd]\((?!r29|r30)|vextract|vinsert|\bsf\w+\(|convert_",
    exceptions=dict.fromkeys(
        ["divide", "rdiv", "floor_divide", "trunc_divide", "fmod", "remainder", "cast"], NO_FLOATS
    )
    | dict.fromkeys(["tril", "triu"], ROW_RELOADED),
)

MACHINES = {"x86-avx2": X86, "x86-avx512": X86, "aarch64": AARCH64, "hexagon": HEXAGON}


def kernels(assembly: str) -> list[list[str]]:
    """The lines of each function but the model's entry points. The end of a hardware loop becomes a jump."""
    found = []
    for name, text in re.findall(r"(?ms)^(\w[\w.]*):(.*?)^\s*\.size\s+\1,", assembly):
        if name.startswith(("model_", "constants")):
            continue
        lines, starts = [], {}
        for line in text.splitlines():
            line = re.sub(r"\s+(//|# ).*", "", line).strip()
            starts.update(re.findall(r"loop(\d)\((\.L\w+)", line))
            lines += [line, *(f"jump {starts[level]}" for level in re.findall(r"endloop(\d)", line))]
        found.append(lines)
    return found


def inner_loops(lines: list[str], machine: Machine) -> list[list[str]]:
    labels = {line[:-1]: number for number, line in enumerate(lines) if line.endswith(":")}
    branches = [
        (found[1], end) for end, line in enumerate(lines) if (found := re.search(machine.branch, line))
    ]
    loops = [(labels[label], end) for label, end in branches if labels.get(label, end) < end]
    innermost = [a for a in loops if not any(b != a and a[0] <= b[0] and b[1] <= a[1] for b in loops)]
    return [lines[start : end + 1] for start, end in innermost]


def faults(assembly: str, machine: Machine) -> list[str]:
    functions = kernels(assembly)
    found = [] if len(functions) == 1 else [f"{len(functions)} functions in place of one kernel"]
    for lines in functions:
        looped = [line for loop in inner_loops(lines, machine) for line in loop]
        found += [line for line in lines if re.search(machine.call, line)]
        found += [line for line in looped if re.search(machine.scalar, line)]
        if not any(re.search(machine.vector_store, line) for line in looped):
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


@pytest.mark.parametrize("target", MACHINES)
def test_exceptions_are_few_and_the_check_sees_them(tosac: Any, tmp_path: Path, target: str) -> None:
    machine = MACHINES[target]
    assert len(machine.exceptions) <= MOST_EXCEPTIONS
    assert set(machine.exceptions) <= set(FUNCTIONS)
    for name in list(machine.exceptions)[:1]:
        assert faults(assembly_of(tosac, tmp_path, target, name, machine.dtypes[0]), machine)


def test_the_check_catches_scalar_code_and_calls(tosac: Any, tmp_path: Path) -> None:
    """`generic` is plain C, whose fused multiply-add is a call on x86-64."""
    found = faults(assembly_of(tosac, tmp_path, "generic", "exp", "float32"), X86)
    assert any(line.startswith("call") for line in found)
    assert "no loop stores a vector" in found or any(line.startswith("mulss") for line in found)
