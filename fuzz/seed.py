"""Writes a first corpus for one reader: `seed.py tflite|onnx|tosa|mlir FOLDER`.

It needs the packages of conformance/requirements.txt. The TOSA and MLIR seeds come from the official
conformance tests, which `$TOSA_CASES` may name if they were generated before.
"""

import importlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
LARGEST = 30_000
PER_OPERATOR = 3
sys.path += [str(ROOT / "conformance/tflite"), str(ROOT / "conformance/tosa")]


def tflite() -> Iterator[bytes]:
    """One file for each operator and type that the conformance tests can build, and the small real models."""
    for cases in sorted((ROOT / "conformance/tflite").glob("tflite_cases_*.py")):
        importlib.import_module(cases.stem)
    serialize = importlib.import_module("tflite_builder").serialize
    for family in importlib.import_module("tflite_random").FAMILIES.values():
        for pair in family.pairs:
            yield serialize(family.graph(range(1), [pair]))
    for model in sorted((ROOT.parent / "shared/models").glob("*/*.tflite")):
        yield model.read_bytes()


def onnx() -> Iterator[bytes]:
    """The standard's node tests, with all inputs but the first made constants."""
    package = importlib.import_module("onnx")
    for folder in sorted(Path(package.__path__[0], "backend/test/data/node").iterdir()):
        model = package.load(folder / "model.onnx")
        for index, port in enumerate(model.graph.input):
            if index > 0 and port.type.HasField("tensor_type"):
                model.graph.initializer.append(
                    package.load_tensor(folder / f"test_data_set_0/input_{index}.pb")
                )
        yield model.SerializeToString()


def official_files() -> Iterator[Path]:
    """The smallest valid tests of each operator."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(os.environ.get("TOSA_CASES", scratch))
        if not any(folder.iterdir()):
            generate = [sys.executable, ROOT.parent / "shared/tools/tosa_cases.py", "generate", folder]
            extensions = ["int16", "int4", "bf16", "doubleround", "fft", "controlflow"]
            subprocess.run([*map(str, generate), "--extensions", *extensions], check=True)
        for operator in sorted(folder.iterdir()):
            files = [file for file in operator.glob("*/test.tosa") if "ERRORIF" not in file.parent.name]
            yield from sorted(files, key=lambda file: file.stat().st_size)[:PER_OPERATOR]


def stateful() -> bytes:
    return str(importlib.import_module("test_tosa_import").STATEFUL).encode()


def arm(tool: str, flag: str, content: bytes) -> bytes:
    """What one of Arm's tools makes of a file, which is nothing if it refuses."""
    program = importlib.import_module("tosa_oracle").TOOLS / tool
    return subprocess.run([program, flag], input=content, capture_output=True, check=False).stdout


def tosa() -> Iterator[bytes]:
    yield from (file.read_bytes() for file in official_files())
    yield arm("tosa-translate", "--serialize", stateful())


def mlir() -> Iterator[bytes]:
    custom = [arm("tosa-translate", "--deserialize", file.read_bytes()) for file in official_files()]
    for index, text in enumerate([stateful(), *custom]):
        yield text
        if index % PER_OPERATOR == 0:
            yield arm("tosa-opt", "--mlir-print-op-generic", text)


def main() -> None:
    reader, folder = sys.argv[1], Path(sys.argv[2])
    seeds = list({"tflite": tflite, "onnx": onnx, "tosa": tosa, "mlir": mlir}[reader]())
    folder.mkdir(parents=True)
    for index, content in enumerate(seeds):
        if 0 < len(content) <= LARGEST:
            (folder / f"seed{index}").write_bytes(content)


if __name__ == "__main__":
    main()
