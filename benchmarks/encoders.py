"""Prints a table of transformer encoders in tosac, ONNX Runtime and LiteRT with XNNPACK.

python3 benchmarks/encoders.py FOLDER

FOLDER is what encoders_export.py wrote. The runtimes take turns, and each one's fastest run counts. A cosine
compares a result with PyTorch's.
"""

import argparse
import importlib
import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from onnx_speed import ROOT, Run, Sample, fastest_us, onnxruntime


def xnnpack(model: Path, sample: Sample, threads: int) -> Run:
    runner = importlib.import_module("ai_edge_litert.interpreter").Interpreter(
        str(model), num_threads=threads
    )
    runner.allocate_tensors()
    for detail, value in zip(runner.get_input_details(), sample.values(), strict=True):
        runner.set_tensor(detail["index"], value)
    return lambda: runner.invoke() or runner.get_tensor(runner.get_output_details()[0]["index"])


def cosine(found: Any, expected: Any) -> str:
    found, expected = (np.ravel(it).astype(np.float64) for it in (found, expected))
    return f"{found @ expected / np.linalg.norm(found) / np.linalg.norm(expected):.4f}"


def row(arguments: argparse.Namespace, stem: Path, sample: Sample, scratch: Path) -> list[str]:
    expected, threads = sample.pop("expected"), arguments.threads
    files, flags = [stem.with_suffix(suffix) for suffix in (".onnx", ".tflite")], [f"--threads={threads}"]
    for name, value in sample.items():
        np.save(scratch / name, value)
        flags.append(f"--input={scratch / name}.npy")
    peers = [*filter(None, [onnxruntime(files[0], sample, threads)]), xnnpack(files[1], sample, threads)]
    cosines = []
    for file, peer in zip(files, peers, strict=True):
        subprocess.check_output([arguments.tosac, "run", file, *flags, f"--output={scratch}/result.npy"])
        cosines.append(f"{cosine(np.load(scratch / 'result.npy'), expected)}, {cosine(peer(), expected)}")
    turns = []
    for _ in range(arguments.turns):
        commands = [[arguments.tosac, "bench", file, *flags, "--seconds=1", "--json"] for file in files]
        ours = [json.loads(subprocess.check_output(command))["min_us"] for command in commands]
        turns.append([*ours, *(fastest_us(peer, 1) for peer in peers)])
    times = np.min(turns, axis=0) / 1000
    return [stem.name, *(f"{it:.1f}" for it in times), f"{min(times[2:]) / max(times[:2]):.2f}", *cosines]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tosac", type=Path, default=ROOT / "target/release/tosac")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--turns", type=int, default=3)
    arguments = parser.parse_args()
    print("| model | .onnx, ms | .tflite | ONNX Runtime | XNNPACK | least lead |", end="")
    print(" cosines: .onnx, ONNX Runtime | .tflite, XNNPACK |\n| --- |" + " --: |" * 7)
    for path in sorted(arguments.folder.glob("*.npz")):
        for stem in (path.with_suffix(""), path.with_name(f"{path.stem}_int8")):
            with tempfile.TemporaryDirectory() as scratch:
                cells = row(arguments, stem, dict(np.load(path)), Path(scratch))
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
