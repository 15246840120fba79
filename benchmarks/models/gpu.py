"""Measures `--target gpu` beside IREE's Vulkan back end, both on the default adapter, and prints a table."""

import argparse
import json
import os
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from compare import HERE, ROOT, Case, Failed, Result, agreement, call, make_case


def measure_tosac(case: Case, command: str, seconds: float) -> Result:
    common = [str(case.model), "--target=gpu"]
    for number, value in enumerate(case.inputs):
        np.save(case.scratch / f"in{number}.npy", value[:1])
        common.append(f"--input={case.scratch}/in{number}.npy")
    figures = json.loads(call(command, "bench", *common, "--json", f"--seconds={seconds}"))
    call(command, "run", *common, "--output-dir", case.scratch / "out")
    outputs = [np.load(path) for path in (case.scratch / "out").iterdir()]
    return {"us": figures["min_us"], **agreement(case, outputs)}


def measure_iree(case: Case, seconds: float) -> Result:
    """Through its commands, since its Python package cannot read a result from lavapipe."""
    tools, source, binary = Path(sys.executable).parent, case.scratch / "m.mlirbc", case.scratch / "m.vmfb"
    call(sys.executable, HERE / "convert.py", case.model, source)
    flags = ["--iree-input-type=tosa", "--iree-hal-target-device=vulkan", "--iree-opt-level=O3"]
    call(tools / "iree-compile", source, *flags, "-o", binary)
    common = ["--device=vulkan", f"--module={binary}", "--function=main"]
    for number, value in enumerate(case.inputs):
        # Its integers have no sign.
        np.save(case.scratch / f"in{number}.npy", value[0].view(np.int8) if value.itemsize == 1 else value[0])
        common.append(f"--input=@{case.scratch}/in{number}.npy")
    files = [case.scratch / f"out{number}.npy" for number in range(len(case.expected))]
    call(tools / "iree-run-module", *common, *(f"--output=@{file}" for file in files))
    timing = [f"--benchmark_min_time={seconds / 3}s", "--benchmark_repetitions=3", "--benchmark_format=json"]
    runs = json.loads(call(tools / "iree-benchmark-module", *common, *timing, "--time_unit=us"))["benchmarks"]
    fastest = min(run["real_time"] for run in runs if run["run_type"] == "iteration")
    return {"us": fastest, **agreement(case, [np.load(file) for file in files])}


def cells(measure: partial[Result]) -> str:
    try:
        result = measure()
    except Failed as failure:
        return f"{failure} | "
    return f"{result['us'] / 1000:,.1f} | {'yes' if result['matches'] else 'no'}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--tosac", default=os.environ.get("TOSAC", ROOT / "target/release/tosac"))
    parser.add_argument("--seconds", type=float, default=1, help="of timing, for each peer and model")
    arguments = parser.parse_args()
    print("| model | tosac, ms | matches | IREE, ms | matches |\n|---|--:|---|--:|---|")
    for model in arguments.models:
        with tempfile.TemporaryDirectory() as scratch:
            whole = make_case(model, Path(scratch))
            case = Case(
                model, whole.inputs, [it[:1] for it in whole.expected], whole.quantized, whole.scratch
            )
            ours = cells(partial(measure_tosac, case, arguments.tosac, arguments.seconds))
            print(
                f"| {model.stem} | {ours} | {cells(partial(measure_iree, case, arguments.seconds))} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
