"""Measures how tosac's compile time and memory grow with a model's layers and with its weights.

Exits with 1 if either grows faster than the model. Needs Linux, and conformance/requirements.txt.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "conformance/tflite"))

from tflite_builder import RELU, SAME, Graph, Quant, options, serialize  # noqa: E402

GROWTH = 10
# Processor time is not that steady.
SLACK = 1.2
WINDOW = {"padding": SAME, "strideH": 1, "strideW": 1, "fusedActivationFunction": RELU}


class Network:
    """A chain of int8 layers with seeded weights, each with scales of its own."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.graph, self.rng, self.scale = Graph(), np.random.default_rng(0), 0.05
        self.last = self.graph.input(np.zeros(shape, np.int8), Quant(self.scale, -128))

    def add(self, operator: str, operands: list[int], table: object) -> None:
        self.scale = self.rng.uniform(0.03, 0.07)
        result = self.graph.tensor(np.int8, Quant(self.scale, -128))
        self.graph.operator(operator, [self.last, *operands], [result], table)
        self.last = result

    def weighted(self, operator: str, shape: tuple[int, ...], axis: int, table: object) -> None:
        scales = self.rng.uniform(0.5, 1, shape[axis]) / 64 / np.sqrt(np.prod(shape) / shape[axis])
        weights = self.graph.constant(self.rng.integers(-127, 128, shape, np.int8), Quant(scales, 0, axis))
        bias = self.rng.integers(-99, 99, shape[axis], np.int32)
        self.add(operator, [weights, self.graph.constant(bias, Quant(scales * self.scale))], table)

    def file(self) -> bytes:
        self.graph.output(self.last)
        return serialize(self.graph)


def deep(layers: int) -> bytes:
    """Residual blocks of four layers."""
    network = Network((1, 8, 8, 16))
    for _ in range(layers // 4):
        skipped = network.last
        network.weighted("CONV_2D", (32, 1, 1, 16), 0, options("Conv2D", **WINDOW))
        network.weighted(
            "DEPTHWISE_CONV_2D", (1, 3, 3, 32), 3, options("DepthwiseConv2D", depthMultiplier=1, **WINDOW)
        )
        network.weighted("CONV_2D", (16, 1, 1, 32), 0, options("Conv2D", **WINDOW))
        network.add("ADD", [skipped], options("Add"))
    return network.file()


def heavy(megabytes: int) -> bytes:
    """Ten dense layers."""
    width = round((megabytes * 1e5) ** 0.5)
    network = Network((1, width))
    for _ in range(10):
        network.weighted("FULLY_CONNECTED", (width, width), 0, options("FullyConnected"))
    return network.file()


def compile_cold(tosac: Path, model: bytes) -> tuple[float, float]:
    """Processor seconds in all processes, and the megabytes of the largest."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.tflite")
        path.write_bytes(model)
        # A child's peak starts at its parent's size, so a small process does the measuring.
        command = [sys.executable, "-I", "-S", "-c", MEASURE, str(tosac), "bench", str(path), "--seconds=0"]
        environment = {**os.environ, "TOSAC_CACHE_DIR": f"{folder}/cache"}
        seconds, kilobytes = subprocess.check_output(command, env=environment).split()[-2:]
    return float(seconds), int(kilobytes) / 1024


MEASURE = """import os, sys
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
sys.exit(status != 0)"""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tosac", type=Path, default=os.environ.get("TOSAC", ROOT / "target/release/tosac"))
    tosac, linear = parser.parse_args().tosac, True
    print("| model | processor seconds | peak memory, MB |\n| --- | --: | --: |")
    for build, size, unit in [(deep, 100, "layers"), (heavy, 10, "MB of weights")]:
        small, large = (compile_cold(tosac, build(size * factor)) for factor in (1, GROWTH))
        print(f"| {size:,} {unit} | {small[0]:.2f} | {small[1]:,.0f} |")
        growth = [after / before for before, after in zip(small, large, strict=True)]
        cells = f"{large[0]:.2f} ({growth[0]:.1f}x) | {large[1]:,.0f} ({growth[1]:.1f}x)"
        print(f"| {size * GROWTH:,} {unit} | {cells} |")
        linear &= max(growth) <= SLACK * GROWTH
    return int(not linear)


if __name__ == "__main__":
    sys.exit(main())
