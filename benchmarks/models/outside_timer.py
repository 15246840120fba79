"""Checks `tosac bench` against a timer outside it: the example `time`, which uses only the public Rust API.

Build that with `cargo build --release -p tosac --example time`.
Exits with 1 if the two differ by more than 10 % on any model.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

ROUNDS = 5
SECONDS = "0.2"
ALLOWED = 0.1


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, help=".tflite files, or folders of them")
    parser.add_argument(
        "--build", type=Path, default=Path("target/release"), help="holds tosac and examples/time"
    )
    arguments = parser.parse_args()

    worst = 0.0
    print(f"{'model':40}{'bench us':>12}{'outside us':>12}")
    for model in [file for path in arguments.models for file in (sorted(path.glob("*.tflite")) or [path])]:
        inside = outside = float("inf")
        for _ in range(ROUNDS):
            bench = [arguments.build / "tosac", "bench", model, "--json", "--seconds", SECONDS]
            inside = min(
                inside, json.loads(subprocess.check_output(bench, stderr=subprocess.DEVNULL))["min_us"]
            )
            timer = [arguments.build / "examples/time", model, SECONDS]
            outside = min(outside, float(subprocess.check_output(timer).split()[0]))
        worst = max(worst, abs(inside / outside - 1))
        print(f"{model.stem:40}{inside:12.1f}{outside:12.1f}", flush=True)
    print(f"they differ by at most {worst:.1%}")
    return int(worst > ALLOWED)


if __name__ == "__main__":
    sys.exit(main())
