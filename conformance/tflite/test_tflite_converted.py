"""Models from today's converters, and the conversions that tosac names for other formats.

Each converter is installed on first use, in an environment of its own under `$TOSAC_CONVERTERS`
(by default target/converters). Together they take about 10 GB.
"""

import os
import re
import subprocess
import sys
import venv
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pytest
from tflite_oracle import Runner, difference

pytestmark = pytest.mark.long

PACKAGES = {
    "keras": ["tensorflow-cpu==2.22.0", "keras==3.16.0"],
    "torch": ["litert-torch==0.10.0", "torchvision==0.29.2", "onnxscript"],
}
Converter = Callable[..., None]


@pytest.fixture
def converter(root: Path, tmp_path: Path) -> Converter:
    """Runs a command in the test's folder, with a converter's environment first on the path."""

    def run(name: str, *command: object) -> None:
        folder = Path(os.environ.get("TOSAC_CONVERTERS", root / "target/converters")).resolve() / name
        if not (folder / "installed").exists():
            venv.create(folder, with_pip=True)
            subprocess.run([folder / "bin/pip", "install", "-q", *PACKAGES[name]], check=True)
            (folder / "installed").touch()
        environment = os.environ | {"PATH": f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}"}
        subprocess.run([str(word) for word in command], cwd=tmp_path, env=environment, check=True)

    return run


def assert_matches_source(runner: Runner, model: Path, stem: Path) -> None:
    """Compares with the result that the model's own framework saved."""
    [got] = runner.run(model.read_bytes(), [np.load(f"{stem}.input.npy")], 1)
    assert difference(got, np.load(f"{stem}.output.npy")) is None


def test_keras_models_match_litert(
    runner: Runner, converter: Converter, root: Path, shared: Path, tmp_path: Path
) -> None:
    models = [
        f"{name}:{precision}"
        for name in ("transformer", "mobilenet_v3_small")
        for precision in ("int8", "dynamic")
    ]
    script = root / "conformance/converted/convert_keras.py"
    converter("keras", "python", script, ".", *models, "recurrent:float", "recurrent:dynamic")
    judge = [sys.executable, shared / "tools/race.py", "exact", "--tosac", runner.binary]
    subprocess.run([*judge, f"--flags=--target {runner.target}", tmp_path], check=True)


def test_torch_models_match_pytorch(runner: Runner, converter: Converter, root: Path, tmp_path: Path) -> None:
    names = ["resnet18", "attention"]
    converter("torch", "python", root / "conformance/converted/convert_torch.py", ".", *names)
    for name in names:
        assert_matches_source(runner, tmp_path / f"{name}.tflite", tmp_path / name)


def advice(runner: Runner, path: Path) -> str:
    """The code that tosac's refusal of a file quotes."""
    done = subprocess.run([runner.binary, "inspect", path], capture_output=True, text=True)
    assert done.returncode == 1
    [code] = re.findall("`(.*)`", done.stderr)
    return str(code)


SAMPLE = """
import numpy as np
rng = np.random.default_rng(0)
x = rng.normal(size=(1, 6)).astype(np.float32)
np.save("m.input.npy", x)
"""
KERAS_FILE = """
import keras, tensorflow as tf
model, path = keras.Sequential([keras.Input((6,)), keras.layers.Dense(4, activation="tanh")]), "m.keras"
model.save(path)
np.save("m.output.npy", model(x))
"""
TORCH_FILES = """
import torch
module, sample_inputs = torch.nn.Sequential(torch.nn.Linear(6, 4), torch.nn.Tanh()).eval(), (torch.tensor(x),)
path = "m.pt2"
torch.export.save(torch.export.export(module, sample_inputs), path)
np.save("m.output.npy", module(*sample_inputs).detach())
"""


def test_advice_for_keras(runner: Runner, converter: Converter, tmp_path: Path) -> None:
    (tmp_path / "m.keras").touch()
    code = f"open('model.tflite', 'wb').write({advice(runner, tmp_path / 'm.keras')})"
    converter("keras", "python", "-c", SAMPLE + KERAS_FILE + code)
    assert_matches_source(runner, tmp_path / "model.tflite", tmp_path / "m")


@pytest.mark.parametrize("name", ["m.pt", "m.pt2"])
def test_advice_for_pytorch(runner: Runner, converter: Converter, tmp_path: Path, name: str) -> None:
    (tmp_path / name).touch()
    converter("torch", "python", "-c", SAMPLE + TORCH_FILES + advice(runner, tmp_path / name))
    files = [tmp_path / "model.onnx", "--input", tmp_path / "m.input.npy", "--output", tmp_path / "got.npy"]
    subprocess.run([runner.binary, "run", *files], check=True)
    assert difference(np.load(tmp_path / "got.npy"), np.load(tmp_path / "m.output.npy")) is None
