"""Runs a .tflite file in LiteRT's reference kernels, in TFLite Micro and in tosac, and compares results.

The oracles can abort their process, so each call runs in a child.
"""

import multiprocessing
import os
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from tflite_builder import Array, Graph, serialize
from tflite_micro import runtime

T = TypeVar("T")

FLOAT_TOLERANCE = 1e-5
"""How far a float result may be off, as a part of the largest value in its tensor."""


class OracleError(Exception):
    """The oracle refused the model, or died on it."""


def in_child(work: Callable[[], T]) -> T:
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def main() -> None:
        try:
            sender.send(work())
        except Exception as error:
            sender.send(OracleError(str(error)))

    child = context.Process(target=main)
    child.start()
    sender.close()
    try:
        result: T | OracleError = receiver.recv()
    except EOFError:
        result = OracleError("the oracle aborted")
    child.join()
    if isinstance(result, OracleError):
        raise result
    return result


def litert_steps(
    model: bytes, steps: Sequence[Sequence[Array]], kernels: OpResolverType = OpResolverType.BUILTIN_REF
) -> list[list[Array]]:
    """The outputs of consecutive runs, with state kept between them. Inputs are resized to fit."""

    def work() -> list[list[Array]]:
        interpreter = Interpreter(model_content=model, experimental_op_resolver_type=kernels)
        for detail, value in zip(interpreter.get_input_details(), steps[0], strict=True):
            if tuple(detail["shape"]) != value.shape:
                interpreter.resize_tensor_input(detail["index"], value.shape)
        interpreter.allocate_tensors()
        results = []
        for inputs in steps:
            for detail, value in zip(interpreter.get_input_details(), inputs, strict=True):
                interpreter.set_tensor(detail["index"], value)
            interpreter.invoke()
            results.append([interpreter.get_tensor(d["index"]) for d in interpreter.get_output_details()])
        return results

    return in_child(work)


def litert(model: bytes, inputs: Sequence[Array]) -> list[Array]:
    return litert_steps(model, [inputs])[0]


def micro_steps(model: bytes, steps: Sequence[Sequence[Array]], outputs: int) -> list[list[Array]]:
    """As `litert_steps`. TFLite Micro infers no shapes, so the file must declare them."""

    def work() -> list[list[Array]]:
        interpreter = runtime.Interpreter.from_bytes(model, arena_size=16 << 20)
        results = []
        for inputs in steps:
            for index, value in enumerate(inputs):
                interpreter.set_input(value, index)
            interpreter.invoke()
            results.append([np.array(interpreter.get_output(index)) for index in range(outputs)])
        return results

    return in_child(work)


def difference(got: Array, want: Array, tolerance: float = FLOAT_TOLERANCE) -> str | None:
    """How `got` differs from `want`, or None. `tolerance` applies to floats alone."""
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"got {got.dtype}{list(got.shape)}, expected {want.dtype}{list(want.shape)}"
    if want.dtype.kind == "f":
        largest = float(np.abs(want[np.isfinite(want)]).max(initial=0))
        wrong = ~np.isclose(got, want, rtol=0, atol=tolerance * largest, equal_nan=True)
    else:
        wrong = got != want
    if not wrong.any():
        return None
    first = tuple(np.argwhere(wrong)[0].tolist())
    return f"{wrong.sum()} of {wrong.size} values differ; at {first} got {got[first]}, expected {want[first]}"


@dataclass(frozen=True)
class Runner:
    """`tosac run` on one target."""

    binary: os.PathLike[str]
    target: str

    def attempt(
        self, model: bytes, inputs: Sequence[Array], outputs: int, *flags: str
    ) -> tuple[subprocess.CompletedProcess[str], list[Array]]:
        """The finished process, and its outputs if it succeeded."""
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            (folder / "model.tflite").write_bytes(model)
            command = [os.fspath(self.binary), "run", "model.tflite", "--target", self.target, *flags]
            for index, value in enumerate(inputs):
                np.save(folder / f"in{index}.npy", value)
                command += ["--input", f"in{index}.npy"]
            for index in range(outputs):
                command += ["--output", f"out{index}.npy"]
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600)
            written = range(outputs if done.returncode == 0 else 0)
            return done, [np.load(folder / f"out{index}.npy") for index in written]

    def run(self, model: bytes, inputs: Sequence[Array], outputs: int, *flags: str) -> list[Array]:
        done, results = self.attempt(model, inputs, outputs, *flags)
        assert done.returncode == 0, done.stderr
        return results

    def error(self, model: bytes, inputs: Sequence[Array] = (), *flags: str) -> str:
        """The message for a model that must be refused."""
        done, _ = self.attempt(model, inputs, 0, *flags)
        assert done.returncode == 1, f"exit {done.returncode}: {done.stdout}{done.stderr}"
        assert "panicked" not in done.stderr
        return done.stderr

    def check(
        self,
        *graphs: Graph,
        tolerance: float = FLOAT_TOLERANCE,
        kernels: OpResolverType = OpResolverType.BUILTIN_REF,
    ) -> list[Array]:
        """Asserts that tosac matches LiteRT on the first graph's samples, and returns the outputs."""
        model, main = serialize(*graphs), graphs[0]
        [expected] = litert_steps(model, [main.samples], kernels)
        return self.compare(model, main, expected, tolerance)

    def check_micro(self, graph: Graph) -> list[Array]:
        """As `check`, for `--match micro` against TFLite Micro. LiteRT supplies the shapes of the outputs."""
        for tensor, value in zip(graph.outputs, litert(serialize(graph), graph.samples), strict=True):
            graph.tensors[tensor].shape = list(value.shape)
        model = serialize(graph)
        [expected] = micro_steps(model, [graph.samples], len(graph.outputs))
        return self.compare(model, graph, expected, FLOAT_TOLERANCE, "--match", "micro")

    def compare(
        self, model: bytes, main: Graph, expected: Sequence[Array], tolerance: float, *flags: str
    ) -> list[Array]:
        results = self.run(model, main.samples, len(expected), *flags)
        faults = [
            f"{main.tensors[tensor].name}: {fault}"
            for tensor, got, want in zip(main.outputs, results, expected, strict=True)
            if (fault := difference(got, want, tolerance))
        ]
        assert not faults, "\n".join(faults)
        return results
