"""Measures tosac beside its peers, and writes the tables and the chart of docs/performance.md.

Results are kept in results.json. A run replaces the figures of the peers that it measures, and keeps the
others if they are from the same processor and number of threads. Needs Linux.
"""

import argparse
import contextlib
import json
import os
import sys
import tempfile
from pathlib import Path

import catalog
import entrants
import report
from cases import Case, Result, make_case, model_files
from entrants import CONVERSIONS, HERE, ROOT, TOSAC
from peers import ON_CPU

LIGHT = ["tosac", "xnnpack", "reference", "openvino"]


def processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    fields = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    flags = fields.get("flags", fields.get("Features", "")).split()
    notable = [
        flag for flag in ("avx2", "avx512f", "avx512_vnni", "amx_int8", "asimddp", "i8mm") if flag in flags
    ]
    family = f"family {fields.get('cpu family', '?')}, model {fields.get('model', '?')}"
    name = fields.get("model name", os.uname().machine)
    return f"{name} ({family}; {', '.join(notable)}), {os.cpu_count()} cores"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, help="default: the .tflite models of catalog.py")
    choices = ["tosac", *ON_CPU, "all", "none"]
    parser.add_argument(
        "--peers", nargs="+", choices=choices, default=LIGHT, help=f"default: {' '.join(LIGHT)}"
    )
    parser.add_argument("--tosac", default=TOSAC)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=2, help="of timing, for each peer and model")
    parser.add_argument("--results", type=Path, default=HERE / "results.json")
    parser.add_argument(
        "--page", type=Path, default=ROOT / "docs/performance.md", help="the chart goes beside it"
    )
    parser.add_argument("--details", action="store_true", help="print each peer's errors, loading and memory")
    parser.add_argument("--conversions", type=Path, default=CONVERSIONS, help="kept between runs")
    return parser.parse_args()


def entry(name: str, case: Case, arguments: argparse.Namespace) -> entrants.Entry:
    if name == "tosac":
        return entrants.tosac(case, arguments.tosac, f"--threads={arguments.threads}")
    return entrants.peer(case, name, arguments.threads, arguments.conversions)


def main() -> int:
    arguments = parse_arguments()
    chosen = (
        ["tosac", *ON_CPU]
        if "all" in arguments.peers
        else [name for name in arguments.peers if name != "none"]
    )
    results: Result = {"processor": processor(), "threads": arguments.threads, "models": {}}
    with contextlib.suppress(FileNotFoundError):
        earlier = json.loads(arguments.results.read_text())
        if not chosen or all(earlier[key] == results[key] for key in ("processor", "threads")):
            results = earlier

    models = model_files(arguments.models) if arguments.models else map(catalog.fetch, catalog.TFLITE)
    for model in models if chosen else []:
        with tempfile.TemporaryDirectory() as scratch:
            case = make_case(model, Path(scratch))
            row = results["models"].setdefault(model.stem, {"quantized": case.quantized, "peers": {}})[
                "peers"
            ]
            entries = {name: entry(name, case, arguments) for name in chosen}
            for name, figures in entrants.race(entries, arguments.seconds).items():
                row[name] = {
                    key: float(f"{v:.5g}") if isinstance(v, float) else v for key, v in figures.items()
                }
                print(f"{model.stem} {name} {row[name]}", file=sys.stderr, flush=True)
        arguments.results.write_text(json.dumps(results, indent=1) + "\n")
    print(report.write(results, arguments.page))
    if arguments.details:
        print(report.Report(results).details())
    return int(any("failed" in model["peers"].get("tosac", {}) for model in results["models"].values()))


if __name__ == "__main__":
    sys.exit(main())
