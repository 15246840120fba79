"""Times every TFLite operator beside LiteRT's default kernels, on one thread, at two sizes.

    python benchmarks/operators.py [PATTERN...] [--again] [--slow] [--each]

A pattern such as 'TOPK*' or '* i8' picks cases by name. Times are kept in the results file. A case that is in
it is timed only with --again, or with --slow if it was over the limit. The exit status is 1 if any case is.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
sys.path.append(str(ROOT / "conformance/tflite"))

from ai_edge_litert.interpreter import Interpreter  # noqa: E402
from operator_cases import CASES, GROWTH, Sized  # noqa: E402
from tflite_builder import Graph, serialize  # noqa: E402
from tflite_oracle import OracleError, in_child  # noqa: E402

LIMIT = 1.5
"""How many times LiteRT's time an operator may take."""

# By case: microseconds for tosac and for LiteRT, at each of the two sizes.
Results = dict[str, list[list[float]]]


def litert_us(model: bytes, graph: Graph, seconds: float) -> float:
    def work() -> float:
        # LiteRT announces its delegate.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        litert = Interpreter(model_content=model, num_threads=1)
        litert.allocate_tensors()
        times, end = list[float](), time.perf_counter() + seconds
        while time.perf_counter() < end or len(times) < 3:
            # LiteRT may reuse an input's memory once it has been read.
            for detail, value in zip(litert.get_input_details(), graph.samples, strict=True):
                litert.set_tensor(detail["index"], value)
            start = time.perf_counter()
            litert.invoke()
            times.append(time.perf_counter() - start)
        return min(times) * 1e6

    return in_child(work)


def tosac_us(model: bytes, graph: Graph, arguments: argparse.Namespace) -> float:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "model.tflite").write_bytes(model)
        command = [arguments.tosac, "bench", folder / "model.tflite", "--threads", "1", "--json"]
        command += ["--seconds", str(arguments.seconds), *arguments.flags.split()]
        for number, value in enumerate(graph.samples):
            np.save(folder / f"{number}.npy", value)
            command += ["--input", folder / f"{number}.npy"]
        done = subprocess.run(command, stdout=subprocess.PIPE, check=True)
        return float(json.loads(done.stdout)["min_us"])


def build(name: str, scale: int) -> Graph:
    operator, kind, *variant = name.split()
    case = Sized(operator, kind, " ".join(variant), scale)
    CASES[name](case)
    return case.graph


def race(name: str, scale: int, arguments: argparse.Namespace) -> list[float]:
    graph = build(name, scale)
    model = serialize(graph)
    theirs = litert_us(model, graph, arguments.seconds)
    return [tosac_us(model, graph, arguments), theirs]


def ratios(times: list[list[float]]) -> list[float]:
    return [ours / theirs for ours, theirs in times]


def line(name: str, times: list[list[float]]) -> str:
    cells = (f"{ours:,.1f} | {theirs:,.1f} | {ours / theirs:.2f}" for ours, theirs in times)
    return f"| `{name}` | {' | '.join(cells)} |"


def summary(results: Results) -> list[str]:
    """Each operator once, under the worst ratio of all its cases at either size."""
    worst: dict[str, float] = defaultdict(float)
    for name, times in results.items():
        worst[name.split()[0]] = max(worst[name.split()[0]], *ratios(times))
    lines, low = ["| tosac's time over LiteRT's, at worst | operators |", "|---|---|"], 0.0
    for high in (0.1, 0.25, 0.5, 0.75, 1.0, 1.25, LIMIT, float("inf")):
        if names := sorted(name for name, ratio in worst.items() if low < ratio <= high):
            label = f"over {low}" if high > LIMIT else f"up to {high}"
            lines.append(f"| {label} | {', '.join(names)} |")
        low = high
    return lines


def untimed() -> list[str]:
    """The operators that both tosac and LiteRT run, and that no case holds."""
    listed = re.findall(r"^\| `(\w+)` \|", (ROOT / "docs/operators.md").read_text(), re.MULTILINE)
    held = {name.split()[0] for name in CASES} | {"ASSIGN_VARIABLE", "CALL_ONCE", "VAR_HANDLE"}
    return [name for name in listed if name not in held and not name.startswith("Signal")]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("patterns", nargs="*", default=["*"], metavar="PATTERN")
    parser.add_argument("--tosac", default=os.environ.get("TOSAC", ROOT / "target/release/tosac"))
    parser.add_argument("--flags", default="", help="more flags for tosac, as --flags='--target x86-avx2'")
    parser.add_argument("--results", type=Path, default=ROOT / "target/operators.json")
    parser.add_argument("--seconds", type=float, default=0.1, help="how long to time each side")
    parser.add_argument("--again", action="store_true", help="time the cases that have results too")
    parser.add_argument("--slow", action="store_true", help="time the cases that were over the limit again")
    parser.add_argument("--each", action="store_true", help="print every case, not only the slow ones")
    arguments = parser.parse_args()

    kept: Results = json.loads(arguments.results.read_text()) if arguments.results.exists() else {}
    names = [name for name in CASES if any(fnmatchcase(name, pattern) for pattern in arguments.patterns)]
    if not names:
        parser.error("no case has such a name")
    faults = [f"{name}: no case times it" for name in untimed()]
    for name in names:
        if name not in kept or arguments.again or (arguments.slow and max(ratios(kept[name])) > LIMIT):
            try:
                kept[name] = [race(name, scale, arguments) for scale in (1, GROWTH)]
            except (OracleError, subprocess.CalledProcessError) as error:
                faults.append(f"{name}: {error}")
                kept.pop(name, None)
                continue
            arguments.results.write_text(json.dumps(kept))
            print(line(name, kept[name]), file=sys.stderr)

    results = {name: kept[name] for name in names if name in kept}
    slow = {name: times for name, times in results.items() if max(ratios(times)) > LIMIT}
    print("\n".join(summary(results)))
    if shown := results if arguments.each else slow:
        print(
            f"\n| case | tosac, us | LiteRT | ratio | {GROWTH} times: tosac | LiteRT | ratio |\n{'|---' * 7}|"
        )
        print("\n".join(line(name, times) for name, times in shown.items()))
    mean = np.exp(np.log([ratios(times) for times in results.values()]).mean()) if results else np.nan
    print(
        f"\n{len(slow)} of {len(results)} cases are over {LIMIT}; the geometric mean is {mean:.2f}",
        *faults,
        sep="\n",
    )
    return int(bool(slow or faults))


if __name__ == "__main__":
    sys.exit(main())
