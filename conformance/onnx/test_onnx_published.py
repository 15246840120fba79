"""Other people's models, packages and exporters. Each test installs what it needs under `target/clients`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.long

HERE = Path(__file__).parent
CLIENTS = {
    "rapidocr": ["rapidocr-onnxruntime==1.4.4"],
    "magika": ["magika==1.0.3"],
    "silero": ["silero-vad==6.3"],
    "piper": ["piper-tts==1.8.0", "huggingface_hub"],
    "fastembed": ["fastembed==0.10.0"],
}


@pytest.fixture
def python(root, tmp_path):
    """Runs a script with these packages on its path, and returns what it prints."""

    def run(packages: list[str], *arguments: object) -> str:
        # `$TOSAC_CLIENTS` names a folder that has them all.
        folder = Path(os.environ.get("TOSAC_CLIENTS", root / "target/clients" / packages[0]))
        if not folder.exists():
            subprocess.run(
                [sys.executable, "-m", "pip", "install", "-q", "-t", folder, *packages], check=True
            )
        path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(folder)]))
        command = [sys.executable, *map(str, arguments)]
        return subprocess.check_output(
            command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": path}, text=True
        )

    return run


def judge(tosac, shared: Path, folder: Path) -> None:
    race = shared / "tools/race_onnx.py"
    subprocess.run([sys.executable, race, "exact", f"--tosac={tosac}", folder], check=True)


def test_published_models(python, tosac, shared, tmp_path):
    python(["huggingface_hub"], shared / "tools/onnx_models.py", tmp_path)
    judge(tosac, shared, tmp_path)


@pytest.mark.parametrize("exporter", ["torchscript", "dynamo"])
def test_exports_from_pytorch(python, tosac, shared, tmp_path, exporter):
    python(["transformers", "torch", "onnxscript"], HERE / "onnx_exports.py", tmp_path, exporter)
    judge(tosac, shared, tmp_path)


def test_published_models_exported_from_pytorch(python, tosac, shared, tmp_path):
    packages = ["transformers", "torch", "onnxscript", "timm"]
    python(packages, HERE / "onnx_exports.py", tmp_path, "torchscript", "published")
    judge(tosac, shared, tmp_path)


@pytest.mark.parametrize("client", CLIENTS)
def test_a_client_gives_the_same_answers(python, client):
    mine, theirs = (
        json.loads(python(CLIENTS[client], HERE / "onnx_clients.py", client, runtime).splitlines()[-1])
        for runtime in ("tosac", "onnxruntime")
    )
    assert (mine["runtime"], theirs["runtime"]) == ("tosac", "onnxruntime")
    assert mine["words"] == theirs["words"] != []
    np.testing.assert_allclose(mine["numbers"], theirs["numbers"], atol=1e-3)
