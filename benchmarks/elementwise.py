"""Times the Python package beside NumPy, SciPy and PyTorch on one thread, and prints Markdown tables.

    python benchmarks/elementwise.py [cached] [bandwidth] [chain] [invoke] [--each]

It needs the tosac package and scipy; without torch, its columns are empty. Each figure is the fastest of
several batches of calls.
"""

import argparse
import functools
import importlib.util
import json
import math
import subprocess
import sys
import time
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import ml_dtypes
import numpy as np
import tosac
from elementwise_peers import PEERS, Peer
from tosac import ops

torch: Any = importlib.util.find_spec("torch") and importlib.import_module("torch")
RANDOM = np.random.default_rng(0)
FLOATS = ["float32", "float16", "bfloat16"]
DTYPES = [*FLOATS, "int32", "uint32", "uint16", "uint8", "int8"]
# Three f32 arrays of this length fit a 1 MiB L2 cache.
CACHED_ELEMENTS = 1 << 16
LARGE_BYTES = 256 << 20
ROOT = Path(__file__).resolve().parents[1]
# Nanoseconds an element for tosac, NumPy and PyTorch, which lacks some functions and types.
Times = tuple[float, float, float | None]


def seconds(function: Callable[..., Any], *arguments: Any, batches: int = 7, **keywords: Any) -> float:
    call = functools.partial(function, *arguments, **keywords)

    def batch(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            call()
        return (time.perf_counter() - start) / calls

    batch(1)
    calls = math.ceil(3e-4 / batch(1))
    return min(batch(calls) for _ in range(batches))


def table(header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    names = list(header)
    for row in [names, ["---"] * len(names), *rows]:
        print("|", " | ".join(f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in row), "|")
    print(flush=True)


def sample(dtype: str, peer: Peer, small: bool = False) -> Any:
    kind = np.dtype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)
    count = CACHED_ELEMENTS
    if dtype in FLOATS:
        return RANDOM.uniform(peer.low, peer.high, count).astype(kind)
    values = RANDOM.integers(np.iinfo(kind).min, np.iinfo(kind).max, count, endpoint=True)
    return (values % 7 + 1 if small else values).astype(kind)


def to_torch(array: Any) -> Any:
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def race(name: str, dtype: str) -> Times:
    function, peer = getattr(ops, name), PEERS[name]
    # Divisors, exponents and shift amounts are small and positive.
    small = name in ("pow", "fmod", "remainder") or "divide" in name or "shift" in name
    operands = [sample(dtype, peer, small and position > 0) for position in range(len(function.operands))]
    if name == "where":
        operands[0] = RANDOM.random(operands[0].size) < 0.5
    per_element = 1e9 / operands[0].size
    try:
        in_torch: Any = functools.reduce(getattr, peer.torch.split("."), torch)
        torch_ns = seconds(in_torch, *map(to_torch, operands)) * per_element
    except (AttributeError, NotImplementedError):
        torch_ns = None
    return seconds(function, *operands) * per_element, seconds(peer.numpy, *operands) * per_element, torch_ns


def cached(arguments: argparse.Namespace) -> None:
    def summary(label: str, times: Collection[Times]) -> list[object]:
        over_numpy = [theirs / ours for ours, theirs, _ in times]
        over_torch = [theirs / ours for ours, _, theirs in times if theirs]
        in_torch = f"{geometric_mean(over_torch):.2f} ({len(over_torch)})" if over_torch else ""
        return [label, len(times), geometric_mean(over_numpy), min(over_numpy), in_torch]

    rows, everything = [], list[Times]()
    for dtype in arguments.dtype or DTYPES:
        times = {name: race(name, dtype) for name in PEERS if dtype in getattr(ops, name).dtypes}
        if arguments.each:
            lines = [[name, *(f"{ns:.3f}" if ns else "" for ns in each)] for name, each in times.items()]
            table([f"{dtype}, ns an element", "tosac", "NumPy", "PyTorch"], lines)
        rows.append(summary(dtype, times.values()))
        everything += times.values()
    rows.append(summary("all", everything))
    table(["type", "functions", "speed over NumPy", "lowest", "over PyTorch (functions)"], rows)


def bandwidth(_: argparse.Namespace) -> None:
    """Bytes read and written, into memory that is already mapped."""
    memory = [np.full(LARGE_BYTES, 60, np.uint8) for _ in range(3)]
    copy = 2 * LARGE_BYTES / seconds(np.copyto, *memory[:2], batches=4) / 1e9
    rows: list[list[object]] = [["memcpy", copy, "100 %", "", ""]]
    for name, dtype in [("neg", "f4"), ("add", "f4"), ("mul", ml_dtypes.bfloat16), ("add", "i1")]:
        function, peer = getattr(ops, name), PEERS[name]
        out, *operands = (array.view(dtype) for array in memory[: 1 + len(function.operands)])
        gigabytes = (1 + len(operands)) * LARGE_BYTES / 1e9
        ours, numpy = (gigabytes / seconds(f, *operands, out=out, batches=4) for f in (function, peer.numpy))
        in_torch: float | str = ""
        if torch:
            call = functools.partial(getattr(torch, peer.torch), *map(to_torch, operands), out=to_torch(out))
            in_torch = gigabytes / seconds(call, batches=4)
        rows.append([f"{name}, {out.dtype}", ours, f"{100 * ours / copy:.0f} %", numpy, in_torch])
    table(["GB/s", "tosac", "of memcpy", "NumPy", "PyTorch"], rows)


def chain(_: argparse.Namespace) -> None:
    formulas: dict[str, Callable[[Any, Any, Any], Any]] = {
        "abs(x * y + x) * 0.5 - y": lambda _, x, y: abs(x * y + x) * 0.5 - y,
        "tanh(x * y + 1) * x - y": lambda library, x, y: library.tanh(x * y + 1) * x - y,
    }
    rows = []
    for text, formula in formulas.items():
        x, y = (sample("float32", PEERS["add"]) for _ in range(2))
        ours = seconds(tosac.fuse(functools.partial(formula, ops)), x, y)
        over_torch = seconds(formula, torch, to_torch(x), to_torch(y)) / ours if torch else ""
        rows.append([f"`{text}`", ours * 1e6, seconds(formula, np, x, y) / ours, over_torch])
    table(["f32 chain of five", "tosac, us", "speed over NumPy", "over PyTorch"], rows)


def invoke(arguments: argparse.Namespace) -> None:
    rows = []
    for path in arguments.model or [ROOT / "examples/digits/digits.tflite"]:
        command = [sys.executable, "-m", "tosac", "bench", str(path), "--seconds", "0.3", "--json"]
        bench = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["min_us"]
        interpreter = tosac.Interpreter(path)
        interpreter.allocate_tensors()
        python = seconds(interpreter.invoke, batches=500) * 1e6
        rows.append([Path(path).stem, float(bench), python, python - bench])
    table(["model", "`tosac bench`, us", "`invoke()`, us", "added"], rows)


def main() -> None:
    parts = {part.__name__: part for part in (cached, bandwidth, chain, invoke)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(parts)}; default all")
    parser.add_argument("--each", action="store_true", help="also list every function's times")
    parser.add_argument("--dtype", action="append", choices=DTYPES, help="time only this type")
    parser.add_argument("--model", action="append", help="a .tflite file for `invoke`")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"unknown parts: {', '.join(sorted(unknown))}")
    if torch:
        torch.set_num_threads(1)
    print(f"NumPy {np.__version__}, PyTorch {torch.__version__ if torch else 'not installed'}\n")
    with np.errstate(all="ignore"):
        for name in arguments.parts or parts:
            parts[name](arguments)


if __name__ == "__main__":
    main()
