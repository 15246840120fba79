"""The plain values that a function reads from outside itself, which a trace compiles in."""

import contextlib
import dis
import functools
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType
from typing import Any

import numpy as np

Reader = Callable[[], Any]

_PLAIN = (int, float, str, np.generic, np.dtype, type(None))


def plain_values(function: object) -> list[tuple[Reader, Any]]:
    """Each number or other plain value among its globals and cells, or those of functions that it names."""
    found: list[tuple[Reader, Any]] = []
    pending, seen = [function], set()
    while pending:
        outer = pending.pop()
        inner = getattr(outer, "__func__", None) or getattr(outer, "__wrapped__", outer)
        if isinstance(inner, FunctionType) and inner not in seen and not _is_ours(inner):
            seen.add(inner)
            for read in _readers(inner):
                # A name may be a built-in, and a cell empty.
                with contextlib.suppress(KeyError, ValueError):
                    if isinstance(value := read(), _PLAIN):
                        found.append((read, value))
                    elif callable(value):
                        pending.append(value)
    return found


def have_changed(values: list[tuple[Reader, Any]]) -> bool:
    """`repr` tells 0.0 from -0.0 and 1 from 1.0."""
    return any((now := read()) is not value and repr(now) != repr(value) for read, value in values)


def _is_ours(function: FunctionType) -> bool:
    return function.__globals__.get("__package__") == __package__


def _readers(function: FunctionType) -> Iterator[Reader]:
    for cell in function.__closure__ or ():
        yield functools.partial(getattr, cell, "cell_contents")
    for name in set(_names(function.__code__)):
        yield functools.partial(function.__globals__.__getitem__, name)


def _names(code: CodeType) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
