"""A model with inputs and the reference's outputs, and how near a peer comes to them."""

import importlib
from collections.abc import Iterable, Mapping, Sequence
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
    flags: Sequence[str]
    """What tosac needs to be told about the model."""


@dataclass(frozen=True)
class Input:
    shape: tuple[int, ...]
    dtype: str = "float32"
    span: tuple[int, int] | None = None


def model_files(paths: Iterable[Path]) -> list[Path]:
    return [file for path in paths for file in (sorted(path.glob("*.tflite")) or [path])]


def make_input(
    shape: Sequence[int], dtype: np.dtype[Any], rng: np.random.Generator, span: tuple[int, int] | None = None
) -> NDArray[Any]:
    """A wave with some noise, since a classifier gives the same saturated answer to all pure noise."""
    wave = np.sin(np.tensordot(rng.uniform(0, 0.3, len(shape)), np.indices(shape), 1))
    unit = rng.uniform(0.1, 0.4) * (1 + wave) + rng.uniform(0, 0.2) * rng.random(shape)
    low, high = span or ((np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else (-1, 1))
    return np.asarray(low + unit * (high - low)).astype(dtype)


def make_case(model: Path, scratch: Path, named: Mapping[str, Input] | None = None) -> Case:
    """An ONNX file needs its inputs `named`, in its own order, and ONNX Runtime is its reference."""
    if named:
        ports, quantized = list(named.values()), False
        reference = PEERS["onnxruntime"].load(model, [], 1, importlib.import_module("onnxruntime"))
    else:
        described = interpreter.Interpreter(str(model))
        ports = [Input(tuple(d["shape"]), np.dtype(d["dtype"]).name) for d in described.get_input_details()]
        quantized = any(detail["quantization"][0] for detail in described.get_tensor_details())
        reference = PEERS["reference"].load(model, [], 1, interpreter)
    rng = np.random.default_rng(0)
    inputs = [
        np.stack([make_input(port.shape, np.dtype(port.dtype), rng, port.span) for _ in range(SAMPLES)])
        for port in ports
    ]
    run_all(reference, inputs, scratch / "expected.npz")
    shapes = [f"--shape={name}={'x'.join(map(str, port.shape))}" for name, port in (named or {}).items()]
    return Case(model, inputs, list(np.load(scratch / "expected.npz").values()), quantized, scratch, shapes)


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
