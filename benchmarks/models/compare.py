"""Measures tosac beside its peers, and writes the tables and the chart of docs/performance.md.

Results are kept in results.json. A run replaces the figures of the peers that it measures, and keeps the
others if they are from the same processor and number of threads. Needs Linux.
"""

import argparse
import contextlib
import hashlib
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import report
from ai_edge_litert import interpreter
from numpy.typing import NDArray
from peers import PEERS, Arrays, megabytes, processor_s, run_all

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
LIGHT = ["tosac", "xnnpack", "reference", "openvino"]
PATIENCE_S = 300
SAMPLES = 8

Result = dict[str, Any]


class Failed(Exception):
    """A peer cannot run a model."""


@dataclass(frozen=True)
class Case:
    """A model, and its inputs and outputs with samples along their first axis."""

    model: Path
    inputs: Arrays
    expected: Arrays
    quantized: bool
    scratch: Path


def make_input(shape: Sequence[int], dtype: np.dtype[Any], rng: np.random.Generator) -> NDArray[Any]:
    """A wave with some noise, since a classifier gives the same saturated answer to all pure noise."""
    wave = np.sin(np.tensordot(rng.uniform(0, 0.3, len(shape)), np.indices(shape), 1))
    unit = rng.uniform(0.1, 0.4) * (1 + wave) + rng.uniform(0, 0.2) * rng.random(shape)
    low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else (-1, 1)
    return np.asarray(low + unit * (high - low)).astype(dtype)


def make_case(model: Path, scratch: Path) -> Case:
    described, rng = interpreter.Interpreter(str(model)), np.random.default_rng(0)
    inputs = [
        np.stack([make_input(detail["shape"], np.dtype(detail["dtype"]), rng) for _ in range(SAMPLES)])
        for detail in described.get_input_details()
    ]
    run_all(PEERS["reference"].load(model, [], 1, interpreter), inputs, scratch / "expected.npz")
    quantized = any(detail["quantization"][0] for detail in described.get_tensor_details())
    return Case(model, inputs, list(np.load(scratch / "expected.npz").values()), quantized, scratch)


def agreement(case: Case, outputs: Arrays) -> Result:
    """The largest error: in steps for integers, else as a part of the largest value."""
    errors = []
    for want in case.expected:
        # Peers reorder outputs and drop signs, so each is compared with the nearest of its size.
        candidates = [
            got.view(want.dtype) if got.itemsize == 1 else got for got in outputs if got.size == want.size
        ]
        gaps = [np.abs(got.ravel().astype(np.float64) - want.ravel()).max() for got in candidates]
        scale = np.abs(want).max() if want.dtype.kind == "f" else 1
        errors.append(float(min(gaps, default=np.inf) / scale))
    return {"error": max(errors), "matches": max(errors) <= (0 if case.quantized else 1e-4)}


def call(*command: object, environment: dict[str, str] | None = None) -> str:
    words = [str(word) for word in command]
    try:
        done = subprocess.run(words, capture_output=True, text=True, timeout=PATIENCE_S, env=environment)
    except subprocess.TimeoutExpired:
        raise Failed(f"no result in {PATIENCE_S} s") from None
    if done.returncode < 0:
        raise Failed(f"ended by signal {-done.returncode}")
    if done.returncode:
        complaints = [line for line in done.stderr.splitlines() if "rror" in line or "xception" in line]
        named = next((line for line in complaints if not line.startswith(" ")), "failed")
        raise Failed(" ".join(word for word in named.split() if "/" not in word)[:120])
    return done.stdout


def measure_tosac(case: Case, arguments: argparse.Namespace) -> Result:
    environment = {**os.environ, "TOSAC_CACHE_DIR": str(case.scratch / "cache")}
    common = [str(case.model), f"--threads={arguments.threads}"]
    for number, value in enumerate(case.inputs):
        np.save(case.scratch / f"in{number}.npy", value)
        common.append(f"--input={case.scratch}/in{number}.npy")
    command = [arguments.tosac, "bench", *common, "--json"]
    start = processor_s(resource.RUSAGE_CHILDREN)
    with subprocess.Popen([*command, "--seconds=0"], stdout=subprocess.DEVNULL, env=environment) as cold:
        peak_mb = 0.0
        while cold.poll() is None:
            peak_mb = max(peak_mb, megabytes(cold.pid, "VmHWM"))
            time.sleep(0.002)
    compile_s = processor_s(resource.RUSAGE_CHILDREN) - start
    figures = json.loads(call(*command, f"--seconds={arguments.seconds}", environment=environment))
    call(arguments.tosac, "run", *common, "--output-dir", case.scratch / "out", environment=environment)
    return {
        "us": figures["min_us"],
        "compile_s": compile_s,
        "peak_mb": peak_mb,
        "version": f"{call(arguments.tosac, '--version').split()[-1]} ({figures['target']})",
        **agreement(case, [np.load(path) for path in (case.scratch / "out").iterdir()]),
    }


def measure_peer(name: str, case: Case, arguments: argparse.Namespace) -> Result:
    model, form = case.model, PEERS[name].form
    if form != "tflite":
        model = arguments.conversions / f"{hashlib.sha256(model.read_bytes()).hexdigest()[:16]}.{form}"
        model.parent.mkdir(parents=True, exist_ok=True)
        if not model.exists():
            try:
                call(sys.executable, HERE / "convert.py", case.model, model)
            except Failed as failure:
                raise Failed(f"conversion: {failure}") from None
    inputs, outputs = case.scratch / "inputs.npz", case.scratch / "outputs.npz"
    np.savez(inputs, *case.inputs)
    printed = call(
        sys.executable, HERE / "peers.py", name, model, inputs, outputs, arguments.threads, arguments.seconds
    )
    return {**json.loads(printed.splitlines()[-1]), **agreement(case, list(np.load(outputs).values()))}


def processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    fields = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    flags = fields.get("flags", fields.get("Features", "")).split()
    notable = [flag for flag in ("avx2", "avx512f", "avx512_vnni", "asimddp", "i8mm") if flag in flags]
    family = f"family {fields.get('cpu family', '?')}, model {fields.get('model', '?')}"
    name = fields.get("model name", os.uname().machine)
    return f"{name} ({family}; {', '.join(notable)}), {os.cpu_count()} cores"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    shared = ROOT.parent / "shared/models"
    parser.add_argument("models", nargs="*", type=Path, default=[shared / "int8", shared / "float"])
    choices = ["tosac", *PEERS, "all", "none"]
    parser.add_argument(
        "--peers", nargs="+", choices=choices, default=LIGHT, help=f"default: {' '.join(LIGHT)}"
    )
    parser.add_argument("--tosac", default=os.environ.get("TOSAC", ROOT / "target/release/tosac"))
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=1, help="of timing, for each peer and model")
    parser.add_argument("--results", type=Path, default=HERE / "results.json")
    parser.add_argument(
        "--page", type=Path, default=ROOT / "docs/performance.md", help="the chart goes beside it"
    )
    parser.add_argument(
        "--conversions", type=Path, default=ROOT / "target/peer-models", help="kept between runs"
    )
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    chosen = (
        ["tosac", *PEERS]
        if "all" in arguments.peers
        else [name for name in arguments.peers if name != "none"]
    )
    results: Result = {"processor": processor(), "threads": arguments.threads, "models": {}}
    with contextlib.suppress(FileNotFoundError):
        earlier = json.loads(arguments.results.read_text())
        if not chosen or all(earlier[key] == results[key] for key in ("processor", "threads")):
            results = earlier

    files = [file for path in arguments.models for file in (sorted(path.glob("*.tflite")) or [path])]
    for model in files if chosen else []:
        with tempfile.TemporaryDirectory() as scratch:
            case = make_case(model, Path(scratch))
            row = results["models"].setdefault(model.stem, {"quantized": case.quantized, "peers": {}})[
                "peers"
            ]
            for name in chosen:
                try:
                    figures = (
                        measure_tosac(case, arguments)
                        if name == "tosac"
                        else measure_peer(name, case, arguments)
                    )
                    row[name] = {
                        key: float(f"{v:.5g}") if isinstance(v, float) else v for key, v in figures.items()
                    }
                except Failed as failure:
                    row[name] = {"failed": str(failure)}
                print(f"{model.stem} {name} {row[name]}", file=sys.stderr, flush=True)
        arguments.results.write_text(json.dumps(results, indent=1) + "\n")
    print(report.write(results, arguments.page))
    return int(any("failed" in model["peers"].get("tosac", {}) for model in results["models"].values()))


if __name__ == "__main__":
    sys.exit(main())
