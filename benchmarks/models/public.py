"""Fetches public models, and prints tosac's exactness and speed beside LiteRT and ONNX Runtime.

A .tflite model is timed beside LiteRT with XNNPACK, and judged by LiteRT's reference kernels. An .onnx model
is timed beside ONNX Runtime, and judged by it. A difference is the largest one: in steps for integers, and as
a part of the largest value for floats. Exits with 1 if a model cannot be fetched or run, or if a quantized
.tflite model is not exact. Needs Linux.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from fnmatch import fnmatchcase
from pathlib import Path
from statistics import geometric_mean

import catalog
import entrants
from cases import Result, make_case
from compare import processor
from report import TITLES, difference, figure, table

HEADER = ["model", "peer", "tosac, us", "peer, us", "lead", "tosac's difference", "peer's difference"]


def measure(name: str, peer: str, arguments: argparse.Namespace) -> tuple[bool, Result, Result]:
    """Whether the model is quantized, and the figures of tosac and of the peer."""
    with tempfile.TemporaryDirectory() as scratch:
        case = make_case(catalog.fetch(name), Path(scratch), catalog.MODELS[name].inputs)
        entries = {
            "tosac": entrants.tosac(case, arguments.tosac, f"--threads={arguments.threads}"),
            peer: entrants.peer(case, peer, arguments.threads),
        }
        results = entrants.race(entries, arguments.seconds)
    for entrant, figures in results.items():
        if "failed" in figures:
            raise entrants.Failed(f"{TITLES[entrant]}: {figures['failed']}")
    return case.quantized, results["tosac"], results[peer]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"models: {', '.join(catalog.MODELS)}")
    parser.add_argument("patterns", nargs="*", default=["*"], metavar="MODEL", help="a name, or as 'ocr_*'")
    parser.add_argument("--tosac", default=entrants.TOSAC)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=0.8, help="of timing, for each runtime and model")
    arguments = parser.parse_args()
    for pattern in arguments.patterns:
        if not any(fnmatchcase(name, pattern) for name in catalog.MODELS):
            parser.error(f"no model is called {pattern}; --help lists them")
    if not shutil.which(arguments.tosac):
        parser.error(
            f"{arguments.tosac} is missing; run `cargo build --release -p tosac-cli`, or give --tosac"
        )

    rows, faults, leads = [], [], defaultdict(list)
    for name in catalog.MODELS:
        if not any(fnmatchcase(name, pattern) for pattern in arguments.patterns):
            continue
        print(name, file=sys.stderr)
        peer = "onnxruntime" if name in catalog.ONNX else "xnnpack"
        try:
            quantized, ours, theirs = measure(name, peer, arguments)
        except (OSError, subprocess.CalledProcessError, entrants.Failed) as cause:
            faults.append(f"{name}: {cause}")
            continue
        if quantized and not ours["matches"]:
            faults.append(f"{name}: tosac differs from the reference")
        kind = ".onnx" if name in catalog.ONNX else "quantized .tflite" if quantized else "float .tflite"
        lead = theirs["us"] / ours["us"]
        leads[kind, peer].append(lead)
        times = [figure(ours["us"]), figure(theirs["us"]), f"{lead:.2f}x"]
        rows.append([name, TITLES[peer], *times, difference(ours["error"]), difference(theirs["error"])])
    for (kind, peer), ratios in leads.items():
        rows.append(
            [f"{kind}, geometric mean", TITLES[peer], "", "", f"{geometric_mean(ratios):.2f}x", "", ""]
        )
    print(f"{processor()}, with {arguments.threads} thread(s).\n\n{table(HEADER, rows)}")
    for fault in faults:
        print(f"error: {fault}", file=sys.stderr)
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
