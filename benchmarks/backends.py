"""Prints a table of the native backend beside a C compiler: the time of a run, and of a cold compilation.

python3 benchmarks/backends.py [--target NAME] [--cc COMMAND] MODEL...
"""

import argparse
import json
import os
import subprocess
import tempfile
from pathlib import Path
from statistics import geometric_mean

ROOT = Path(__file__).resolve().parents[1]


def measure(arguments: argparse.Namespace, model: Path) -> list[tuple[float, float]]:
    """For each backend, its least microseconds for a run and its milliseconds to compile. They take turns."""
    command = [arguments.tosac, "bench", model, "--json", "--target", arguments.target, "--seconds=0.1"]
    turns = []
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"TOSAC_CACHE_DIR": cache}
        for _ in range(arguments.turns):
            for flags in ["--backend=native"], ["--cc", arguments.cc]:
                done = subprocess.run(command + flags, env=environment, capture_output=True, check=True)
                turns.append(json.loads(done.stdout))
    return [(min(turn["min_us"] for turn in turns[at::2]), 1e3 * turns[at]["compile_s"]) for at in (0, 1)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--tosac", type=Path, default=ROOT / "target/release/tosac")
    parser.add_argument("--target", default="host")
    parser.add_argument("--cc", default="gcc")
    parser.add_argument("--turns", type=int, default=4)
    arguments = parser.parse_args()
    print("| model | native, us | C, us | ratio | native compiles, ms | C compiles, ms |")
    print("| --- | --: | --: | --: | --: | --: |")
    ratios = []
    for model in arguments.models:
        (native, written), (c, built) = measure(arguments, model)
        ratios.append(native / c)
        print(
            f"| {model.stem} | {native:,.1f} | {c:,.1f} | {native / c:.2f} | {written:,.1f} | {built:,.0f} |",
            flush=True,
        )
    print(f"| geometric mean | | | {geometric_mean(ratios):.2f} | | |")


if __name__ == "__main__":
    main()
