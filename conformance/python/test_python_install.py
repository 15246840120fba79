"""Installs the package into clean environments outside the checkout. These need a package index."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

pytestmark = pytest.mark.long

CLASSIFY = """
import sys, numpy, tosac
interpreter = tosac.Interpreter("digits.tflite", backend=sys.argv[1])
interpreter.allocate_tensors()
interpreter.invoke()
print(interpreter.get_tensor(interpreter.get_output_details()[0]["index"]).shape)
print(tosac.fuse(tosac.ops.exp2, backend=sys.argv[1])(numpy.float32([3]))[0])
"""
PEAKS = """
<ir_version: 10, opset_import: ["" : 21]>
main (float[n, 2, h, w] x) => (float[n, 2, 1, 1] y) { y = GlobalMaxPool(x) }
"""
FIND_PEAKS = """
import numpy, tosac.onnxruntime
session = tosac.onnxruntime.InferenceSession("peaks.onnx")
print(session.run(None, {"x": numpy.load("x.npy")})[0].ravel().tolist())
"""


def run(*command: object, cwd: Path, env: dict[str, str] | None = None) -> str:
    done = subprocess.run(
        list(map(str, command)), cwd=cwd, env=env, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(root: Path, tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "maturin", "build", "--release", "--out", folder, cwd=root)
    (built,) = folder.glob("tosac-*-abi3-*.whl")
    return built


@pytest.mark.parametrize("source", ["wheel", "checkout", "git"])
def test_an_install_classifies_the_example(
    source: str, root: Path, tmp_path: Path, request: pytest.FixtureRequest
) -> None:
    sources = {"checkout": root, "git": f"git+{root.as_uri()}"}
    package = sources.get(source) or request.getfixturevalue("wheel")
    scripts, work = tmp_path / "clean environment/bin", tmp_path / "work"
    shutil.copytree(root / "examples/digits", work)
    onnx.save(onnx.parser.parse_model(PEAKS), work / "peaks.onnx")
    np.save(work / "x.npy", np.arange(18, dtype=np.float32).reshape(1, 2, 3, 3))
    inherited = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "CC")}

    def classify(backend: str) -> None:
        env = inherited | {
            "PATH": "",
            "TOSAC_CACHE_DIR": str(tmp_path / "cache"),
            "XDG_CACHE_HOME": str(tmp_path),
        }
        arguments = ["digits.tflite", "--input", "seven.png", "--labels", "labels.txt", "--backend", backend]
        assert "seven" in run(scripts / "tosac", "run", *arguments, cwd=work, env=env).splitlines()[1]
        assert run(scripts / "python", "-c", CLASSIFY, backend, cwd=work, env=env).splitlines() == [
            "(1, 10)",
            "8.0",
        ]
        arguments = ["peaks.onnx", "--input", "x.npy", "--output", f"{backend}.npy", "--backend", backend]
        run(scripts / "tosac", "run", *arguments, cwd=work, env=env)
        assert np.load(work / f"{backend}.npy").ravel().tolist() == [8, 17]
        assert run(scripts / "python", "-c", FIND_PEAKS, cwd=work, env=env) == "[8.0, 17.0]\n"

    run(sys.executable, "-m", "venv", scripts.parent, cwd=work)
    run(scripts / "python", "-m", "pip", "install", package, cwd=work, env=inherited)
    classify("native")

    # The installed package satisfies `tosac`, so only its extra is fetched.
    with_extra = "tosac[cc]" if source == "git" else f"{package}[cc]"
    run(scripts / "python", "-m", "pip", "install", with_extra, cwd=work, env=inherited)
    classify("c")
