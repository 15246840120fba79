"""Runs TOSA files in Arm's reference model and in tosac, and checks MLIR text with Arm's validator."""

import json
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import tosa_tools.generator.tosa_utils
from numpy.typing import NDArray

Array = NDArray[Any]
TOOLS = Path(tosa_tools.generator.tosa_utils.__file__).parents[1] / "bin"
STORAGE: dict[str, Any] = {
    "bool": np.bool_,
    "i4": np.int8,
    "i48": np.int64,
    "bf16": ml_dtypes.bfloat16,
    **{
        name: np.dtype(f"{name[0]}{int(name[1:]) // 8}")
        for name in "i8 u8 i16 u16 i32 u32 i64 f16 f32".split()
    },
}


def tool(name: str, *arguments: object) -> str:
    """Run one of Arm's programs, which must succeed."""
    done = subprocess.run([TOOLS / name, *map(str, arguments)], capture_output=True, text=True, check=False)
    assert done.returncode == 0, f"{name}: {done.stderr[:2000]}{done.stdout[:500]}"
    return done.stdout + done.stderr


def random_array(end: dict[str, Any], rng: np.random.Generator) -> Array:
    """Data for an input as `tosac inspect --json` describes it."""
    dtype, shape = np.dtype(STORAGE[end["dtype"]]), end["shape"]
    if dtype.kind not in "iub":
        return np.asarray(rng.uniform(-1, 1, shape)).astype(dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    low, high = (-7, 7) if end["dtype"] == "i4" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.asarray(rng.integers(max(low, -40000), min(high, 40000) + 1, shape)).astype(dtype)


@dataclass
class Bench:
    """The command under test, a target, and a folder to work in."""

    tosac: Callable[..., subprocess.CompletedProcess[str]]
    target: str
    folder: Path

    def inspect(self, model: Path) -> Any:
        return json.loads(self.tosac("inspect", "--json", "--target", "interp", model).stdout)

    def inputs(self, model: Path, seed: int = 0) -> list[Array]:
        rng = np.random.default_rng(seed)
        return [random_array(end, rng) for end in self.inspect(model)["inputs"]]

    def export(self, model: Path, kind: str, allow: str = "") -> tuple[Path, str]:
        """The exported file, and the notes. `allow` names the changes to accept."""
        path = self.folder / f"exported.{kind}"
        flags = ["--allow", allow] if allow else []
        return path, self.tosac("compile", model, "--emit", kind, "-o", path, *flags).stderr

    def _files(self, ends: Any, inputs: Sequence[Array]) -> tuple[list[Path], list[Path]]:
        """Save the inputs, wrapping each into the model's type, and name files for the outputs."""
        given = [self.folder / f"in{position}.npy" for position in range(len(inputs))]
        for path, array, end in zip(given, inputs, ends["inputs"], strict=True):
            np.save(path, array.astype(STORAGE[end["dtype"]]))
        results = [self.folder / f"out{position}.npy" for position in range(len(ends["outputs"]))]
        for path in results:
            path.unlink(missing_ok=True)
        return given, results

    def run(self, model: Path, inputs: Sequence[Array]) -> list[Array]:
        ends = self.inspect(model)
        given, results = self._files(ends, inputs)
        flags = [f"--input={path}" for path in given] + [f"--output={path}" for path in results]
        self.tosac("run", "--target", self.target, model, *flags)
        return load(results, ends)

    def reference(self, model: Path, inputs: Sequence[Array], state: Sequence[str] = ()) -> list[Array]:
        """The reference model's outputs. The variables in `state` carry on from the last call."""
        ends = self.inspect(model)
        given, results = self._files(ends, inputs)
        description = {
            "tosa_file": str(model),
            "ifm_name": [end["name"] for end in ends["inputs"]],
            "ifm_file": [path.name for path in given],
            "ofm_name": [end["name"] for end in ends["outputs"]],
            "ofm_file": [path.name for path in results],
            "variable_name": list(state),
            "variable_file": [f"state{position}.npy" for position in range(len(state))],
        }
        path = self.folder / "description.json"
        path.write_text(json.dumps(description))
        resumes = int(bool(state) and (self.folder / "state0.npy").exists())
        flags = ["--tosa_level", "NONE", "--initialize_variable_tensor_from_numpy", resumes]
        log = tool("tosa_reference_model", "--test_desc", path, *flags)
        assert "REQUIRE" not in log and "UNPREDICTABLE" not in log, log[:2000]
        return load(results, ends)

    def validate(self, text: Path) -> None:
        """Arm's validator must pass the file for just the target that `inspect` says it needs."""
        needs = self.inspect(text)["tosa"]
        profiles = ",".join(name.lower().replace("-", "_") for name in needs["profiles"])
        extensions = ",".join(name.lower().removeprefix("ext-") for name in needs["extensions"])
        target = f"specification_version=1.0 level={needs['level'].lower()} profiles={profiles}"
        passes = [f"--tosa-attach-target={target}" + (f" extensions={extensions}" if extensions else "")]
        tool(
            "tosa-opt", text, *passes, "--tosa-validate=strict-op-spec-alignment", "-o", self.folder / "valid"
        )


def load(paths: Sequence[Path], ends: Any) -> list[Array]:
    return [
        np.load(path).view(STORAGE[end["dtype"]]) for path, end in zip(paths, ends["outputs"], strict=True)
    ]


EXTENSIONS = ["int16", "int4", "bf16", "doubleround", "fft", "controlflow", "variable"]


def official(shared: Path, *arguments: object) -> None:
    """Generates or judges a sample of the official conformance tests."""
    command = [sys.executable, shared / "tools/tosa_cases.py", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def official_operators() -> list[str]:
    """Those that have tests for TOSA 1.0."""
    entries = json.loads((TOOLS.parent / "conformance/cts-config_v1.0.json").read_text())
    return [name for name, entry in entries.items() if name != "$comment" and "from_version" not in entry]
