"""Measures tosac's peak memory beside LiteRT's, on dense models of 10 and of 500 MB of weights.

Exits with 1 if a peak is over 1.2 times the weights, plus 15 MB.
Needs Linux, and conformance/requirements.txt.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from scaling import MEASURE, ROOT, heavy
from tflite_builder import Graph, Quant, options, serialize

LAYERS = 10
BITS = {"f32": 32, "f16": 16, "int8 weights": 8, "int4 weights": 4}
LITERT = """import sys
from ai_edge_litert.interpreter import Interpreter
for path in sys.argv[1:]:
    interpreter = Interpreter(path, num_threads=1)
    interpreter.allocate_tensors()
    interpreter.invoke()"""


def dense(kind: str, megabytes: int) -> bytes:
    """Float layers, whose weights are stored as `kind` and dequantized."""
    width = round((megabytes * 8e6 / BITS[kind] / LAYERS) ** 0.5 / 2) * 2
    graph, random = Graph(), np.random.default_rng(0)
    last = graph.input(np.zeros((1, width), np.float32))
    for _ in range(LAYERS):
        values = random.integers(-7, 8, (width, width), np.int8)
        if kind.startswith("f"):
            weights = graph.constant(values.astype(f"float{BITS[kind]}"))
        else:
            weights = graph.constant(values, Quant(1 / width), "INT4" if BITS[kind] == 4 else "")
        if kind != "f32":
            stored, weights = weights, graph.tensor(np.float32, shape=values.shape)
            graph.operator("DEQUANTIZE", [stored], [weights])
        operands, last = [last, weights, -1], graph.tensor(np.float32, shape=(1, width))
        graph.operator("FULLY_CONNECTED", operands, [last], options("FullyConnected"))
    graph.output(last)
    return serialize(graph)


def peak(*command: object) -> float:
    """In MB. A child's peak starts at its parent's size, so a small process does the measuring."""
    measured = [sys.executable, "-I", "-S", "-c", MEASURE, *map(str, command)]
    return int(subprocess.check_output(measured, stderr=subprocess.DEVNULL).split()[-1]) * 1024 / 1e6


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tosac", type=Path, default=os.environ.get("TOSAC", ROOT / "target/release/tosac"))
    parser.add_argument("--megabytes", type=int, nargs="+", default=[10, 500])
    arguments, within = parser.parse_args(), True
    python = peak(sys.executable, "-c", LITERT)
    print("| model | weights, MB | tosac's peak, MB | LiteRT's |\n| --- | --: | --: | --: |")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.tflite")
        for kind in ["int8", *BITS]:
            for megabytes in arguments.megabytes:
                path.write_bytes(heavy(megabytes) if kind == "int8" else dense(kind, megabytes))
                ours = peak(arguments.tosac, "bench", path, "--seconds=0")
                theirs = peak(sys.executable, "-c", LITERT, path) - python
                print(f"| {kind} | {megabytes} | {ours:,.0f} | {theirs:,.0f} |", flush=True)
                within &= ours <= 1.2 * megabytes + 15
    return int(not within)


if __name__ == "__main__":
    sys.exit(main())
