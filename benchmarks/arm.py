"""Prints the tables of docs/targets.md: instructions under QEMU, and memory, on the Arm targets."""

import argparse
import json
import re
import statistics
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TINY = ["kws_ref_model", "vww_96_int8", "pretrainedResnet_quant", "ad01_int8"]
AARCH64 = ["aarch64-neon", "aarch64-dotprod", "aarch64-i8mm"]

# Instructions of CMSIS-NN 99f736a6 at -Ofast, in the order of TINY, counted the same way.
CMSIS_NN = {
    "cortex-m4": [7_416_290, 23_420_336, 28_612_564, 570_451],
    "cortex-m55": [1_752_726, 6_254_032, 4_571_717, 61_894],
}


def row(cells: Iterable[object]) -> None:
    print("|", " | ".join(f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in cells), "|")


def heading(*names: str) -> None:
    print()
    row(names)
    print("|---" * len(names) + "|")


def output(tosac: Path, *arguments: object) -> str:
    command = [str(word) for word in (tosac, *arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def bench(tosac: Path, model: Path, target: str) -> dict[str, int]:
    report: dict[str, int] = json.loads(output(tosac, "bench", model, "--target", target, "--json"))
    return report


def microcontroller(tosac: Path, models: list[Path], target: str) -> None:
    heading(
        f"`{target}`", "instructions", "CMSIS-NN", "ratio", "arena", "stack", "code", "constants", ".tflite"
    )
    ratios = []
    for model, peer in zip(models, CMSIS_NN[target], strict=True):
        report = bench(tosac, model, target)
        with tempfile.TemporaryDirectory() as folder:
            printed = output(tosac, "compile", model, "--target", target, "--emit=lib", "-o", folder)
        [(code, constants)] = re.findall(r"(\S+) of code and (\S+) of constants", printed)
        ratios.append(report["instructions"] / peer)
        memory = [report["arena_bytes"], report["stack_bytes"], code, constants, model.stat().st_size]
        row([model.stem, report["instructions"], peer, f"{ratios[-1]:.2f}", *memory])
    row(["geometric mean", "", "", f"{statistics.geometric_mean(ratios):.2f}", *[""] * 5])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tosac", type=Path, default=ROOT / "target/release/tosac")
    parser.add_argument("--models", type=Path, default=ROOT.parent / "shared/models/int8")
    arguments = parser.parse_args()
    models = [arguments.models / f"{name}.tflite" for name in TINY]
    for target in CMSIS_NN:
        microcontroller(arguments.tosac, models, target)
    heading("instructions", *(f"`{target}`" for target in AARCH64))
    for model in models:
        row([model.stem, *(bench(arguments.tosac, model, target)["instructions"] for target in AARCH64)])


if __name__ == "__main__":
    main()
