"""Prints a table of ONNX models' speed in tosac, ONNX Runtime and OpenVINO.

python3 benchmarks/onnx_speed.py FOLDER... [--threads N...]

A FOLDER holds models and samples, as each set of ../shared/tools/onnx_models.py does. The runtimes take turns
on sample 0, and each one's fastest run counts. OpenVINO is told the shapes, and computes floats in f32.
"""

import argparse
import importlib
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
Sample = dict[str, Any]
Run = Callable[[], object]


def onnxruntime(model: Path, sample: Sample, threads: int) -> Run | None:
    ort = importlib.import_module("onnxruntime")
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = ort.InferenceSession(model, options, ["CPUExecutionProvider"])
    return lambda: session.run(None, sample)


def openvino(model: Path, sample: Sample, threads: int) -> Run | None:
    """None if it cannot run the model."""
    # A benchmark reports to nobody.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    core = importlib.import_module("openvino").Core()
    settings = {"INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY"}
    try:
        graph = core.read_model(model)
        graph.reshape({name: list(value.shape) for name, value in sample.items()})
        compiled = core.compile_model(graph, "CPU", settings | {"INFERENCE_PRECISION_HINT": "f32"})
        request = compiled.create_infer_request()
        request.infer(sample)
    except RuntimeError as error:
        print(f"OpenVINO on {model.name}: {' '.join(str(error).split())[:200]}", file=sys.stderr)
        return None
    return lambda: request.infer(share_outputs=True)


def fastest_us(run: Run, seconds: float) -> float:
    times: list[float] = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or len(times) < 3:
        run()
        times.append(time.perf_counter() - start)
    time.sleep(0.2)  # Its workers spin for a moment after a run.
    return min(times) * 1e6


def measure(arguments: argparse.Namespace, model: Path, threads: int) -> list[float | None]:
    sample = dict(np.load(model.with_suffix(".0.npz")))
    peers = [peer(model, sample, threads) for peer in (onnxruntime, openvino)]
    command = [arguments.tosac, "bench", model, f"--threads={threads}", f"--seconds={arguments.seconds}"]
    turns = []
    with tempfile.TemporaryDirectory() as folder:
        for number, (name, value) in enumerate(sample.items()):
            np.save(path := Path(folder, f"{number}.npy"), value)
            command.append(f"--input={name}={path}")
        for _ in range(arguments.turns):
            ours = json.loads(subprocess.check_output([*command, "--json"]))["min_us"]
            turns.append([ours, *(run and fastest_us(run, arguments.seconds) for run in peers)])
    return [times[0] and min(times) for times in zip(*turns, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--tosac", type=Path, default=ROOT / "target/release/tosac")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.4)
    arguments = parser.parse_args()
    print("| model | threads | tosac, us | lead over ONNX Runtime | over OpenVINO |")
    print("| --- | --: | --: | --: | --: |")
    for threads in arguments.threads:
        for folder in arguments.folders:
            leads = []
            for model in sorted(folder.glob("*.onnx")):
                ours, *theirs = measure(arguments, model, threads)
                leads.append([time / ours if time and ours else None for time in theirs])
                cells = " | ".join(f"{lead:.2f}" if lead else "fails" for lead in leads[-1])
                print(f"| {model.stem} | {threads} | {ours:,.0f} | {cells} |", flush=True)
            columns = [list(filter(None, column)) for column in zip(*leads, strict=True)]
            cells = " | ".join(f"{geometric_mean(column):.2f}" if column else "" for column in columns)
            print(f"| {folder.name}, geometric mean | {threads} | | {cells} |")


if __name__ == "__main__":
    main()
