"""Measures tosac's GPU targets beside LiteRT's and IREE's, all on the default adapter, and prints a table."""

import argparse
import contextlib
import dataclasses
import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import entrants
import numpy as np
from cases import Case, Result, agreement, make_case, model_files
from entrants import CONVERSIONS, TOSAC, Entrant, call, converted
from report import figure, table

TITLES = {"gpu": "tosac, gpu", "opencl": "tosac, opencl", "litert-gpu": "LiteRT", "iree": "IREE"}


@contextlib.contextmanager
def iree(case: Case) -> Iterator[Entrant]:
    """On one sample, through its commands: its Python package cannot read a result from lavapipe."""
    tools, binary = Path(sys.executable).parent, case.scratch / "m.vmfb"
    flags = ["--iree-input-type=tosa", "--iree-hal-target-device=vulkan", "--iree-opt-level=O3"]
    call(tools / "iree-compile", converted(case.model, "mlirbc", CONVERSIONS), *flags, "-o", binary)
    common = ["--device=vulkan", f"--module={binary}", "--function=main"]
    for number, value in enumerate(case.inputs):
        # Its integers have no sign.
        path = case.scratch / f"iree-in{number}.npy"
        np.save(path, value[0].view(np.int8) if value.itemsize == 1 else value[0])
        common.append(f"--input=@{path}")
    files = [case.scratch / f"iree-out{number}.npy" for number in range(len(case.expected))]
    call(tools / "iree-run-module", *common, *(f"--output=@{file}" for file in files))

    def turn(seconds: float) -> float:
        timing = [f"--benchmark_min_time={seconds}s", "--benchmark_format=json", "--time_unit=us"]
        runs = json.loads(call(tools / "iree-benchmark-module", *common, *timing))["benchmarks"]
        return float(runs[0]["real_time"])

    first = dataclasses.replace(case, expected=[stack[:1] for stack in case.expected])
    yield Entrant(agreement(first, [np.load(file) for file in files]), turn)


def entry(name: str, case: Case, program: str) -> entrants.Entry:
    if name in ("gpu", "opencl"):
        return entrants.tosac(case, program, f"--target={name}")
    return iree(case) if name == "iree" else entrants.peer(case, name)


def cell(result: Result) -> str:
    if "failed" in result:
        return str(result["failed"])
    return figure(result["us"]) + ("" if result["matches"] else f" (off by {result['error']:.3g})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, help="files or folders")
    parser.add_argument("--peers", nargs="+", choices=TITLES, default=["gpu", "opencl", "litert-gpu"])
    parser.add_argument("--tosac", default=TOSAC)
    parser.add_argument("--seconds", type=float, default=1, help="of timing, for each peer and model")
    arguments = parser.parse_args()
    rows = []
    for model in model_files(arguments.models):
        with tempfile.TemporaryDirectory() as scratch:
            case = make_case(model, Path(scratch))
            entries = {name: entry(name, case, arguments.tosac) for name in arguments.peers}
            rows.append([model.stem, *map(cell, entrants.race(entries, arguments.seconds).values())])
        print(*rows[-1], file=sys.stderr, flush=True)
    print(table(["model", *(TITLES[name] for name in arguments.peers)], rows))


if __name__ == "__main__":
    main()
