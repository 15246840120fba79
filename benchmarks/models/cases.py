"""A model with inputs and the reference's outputs, and how near a peer comes to them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import interpreter
from numpy.typing import NDArray
from peers import PEERS, Arrays, run_all

SAMPLES = 8

Result = dict[str, Any]


@dataclass(frozen=True)
class Case:
    """A model, and its inputs and outputs with samples along their first axis."""

    model: Path
    inputs: Arrays
    expected: Arrays
    quantized: bool
    scratch: Path


def model_files(paths: Iterable[Path]) -> list[Path]:
    return [file for path in paths for file in (sorted(path.glob("*.tflite")) or [path])]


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
