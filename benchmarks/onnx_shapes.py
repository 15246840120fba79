"""Times streams of changing shapes from a cold start, in tosac and in ONNX Runtime.

python3 benchmarks/onnx_shapes.py FOLDER [--threads N...]

FOLDER is what ../shared/tools/onnx_models.py has filled. Each turn is a new process, and its time runs from
opening the model to the last result. Exits with 1 if tosac's best turn is not the sooner. Needs Linux.
"""

import argparse
import importlib
import json
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

RUNTIMES = ["tosac.onnxruntime", "onnxruntime"]


def sentences() -> Iterator[dict[str, Any]]:
    random = np.random.default_rng(0)
    for length in random.integers(5, 201, 1000):
        ids = random.integers(1000, 20000, (1, length))
        yield {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def lines() -> Iterator[dict[str, Any]]:
    """No two have one width. RapidOCR pads a line to at least 320 columns."""
    random = np.random.default_rng(0)
    for width in random.choice(np.arange(320, 1281), 300, replace=False):
        yield {"x": random.uniform(-1, 1, (1, 3, 48, width)).astype(np.float32)}


STREAMS = {
    "1,000 sentences of 5 to 200 tokens": ("float/minilm.onnx", sentences),
    "300 lines of 320 to 1,280 columns": ("float/ocr_read.onnx", lines),
}


def resident_mb() -> float:
    return int(Path("/proc/self/status").read_text().split("VmRSS:")[1].split()[0]) * 1024 / 1e6


def turn(folder: Path, stream: str, runtime: str, threads: int) -> dict[str, float]:
    """Its seconds, and the memory that it has taken after a first and a second pass."""
    (model, make), ort = STREAMS[stream], importlib.import_module(runtime)
    feeds, options = list(make()), ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    before, start = resident_mb(), time.perf_counter()
    session = ort.InferenceSession(str(folder / model), options)
    for feed in feeds:
        session.run(None, feed)
    seconds, first = time.perf_counter() - start, resident_mb() - before
    for feed in feeds[: len(feeds) // 4]:
        session.run(None, feed)
    return {"seconds": seconds, "first": first, "later": resident_mb() - before}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--turns", type=int, default=2)
    parser.add_argument("--turn", nargs=2, help=argparse.SUPPRESS)
    arguments, ahead = parser.parse_args(), True
    if arguments.turn:
        print(json.dumps(turn(arguments.folder, arguments.turn[0], arguments.turn[1], arguments.threads[0])))
        return 0
    print("| stream | threads | tosac, s | ONNX Runtime, s | tosac, MB | later, MB | ONNX Runtime, MB |")
    print("| --- | --: | --: | --: | --: | --: | --: |")
    for stream in STREAMS:
        for threads in arguments.threads:
            command = [sys.executable, __file__, arguments.folder, f"--threads={threads}", "--turn", stream]
            turns = [json.loads(subprocess.check_output([*command, it])) for it in RUNTIMES * arguments.turns]
            ours, theirs = (min(turns[at::2], key=lambda it: it["seconds"]) for at in (0, 1))
            print(
                f"| {stream} | {threads} | {ours['seconds']:.1f} | {theirs['seconds']:.1f}"
                f" | {ours['first']:.0f} | {ours['later']:.0f} | {theirs['later']:.0f} |",
                flush=True,
            )
            ahead &= ours["seconds"] < theirs["seconds"]
    return int(not ahead)


if __name__ == "__main__":
    sys.exit(main())
