"""Real models, GenAI's model builder and the examples. What they need is installed under `target/clients`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from generate_builds import ARCHITECTURES
from generate_decoders import reference_logits
from tosac import Generator

pytestmark = pytest.mark.long

PACKAGES = ["onnxruntime-genai==0.18.0", "onnx-ir", "torch", "transformers", "soundfile"]
PRECISIONS = ["fp32", "int4"]


@pytest.fixture(scope="module")
def python(root, tmp_path_factory):
    """Runs Python with the packages on its path, and returns what it prints."""
    # `$TOSAC_CLIENTS` names a folder that has them all.
    packages = Path(os.environ.get("TOSAC_CLIENTS", root / "target/clients/genai"))
    if not packages.exists():
        subprocess.run([sys.executable, "-m", "pip", "install", "-q", "-t", packages, *PACKAGES], check=True)
    env = os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(packages)]))
    }
    folder = tmp_path_factory.mktemp("work")
    return lambda *words: subprocess.check_output(
        [sys.executable, *map(str, words)], cwd=folder, env=env, text=True
    )


def check_the_bytes(folder: Path, tokens: list[int]) -> np.ndarray:
    """Gives a row of logits for each token."""
    alone, shared = Generator(folder), Generator(folder, threads=2)
    logits = np.array([alone.logits(tokens[: length + 1]) for length in range(len(tokens))])
    assert shared.logits(tokens).tobytes() == logits[-1].tobytes()
    return logits


@pytest.mark.parametrize("precision", PRECISIONS)
def test_smollm2(python, tosac, shared, tmp_path, precision):
    flags = ["-m", "HuggingFaceTB/SmolLM2-135M-Instruct", "-e", "cpu", "-p", precision, "-o", tmp_path]
    python("-m", "onnxruntime_genai.models.builder", *flags, "--extra_options", "hf_token=false")
    python(shared / "tools/race_llm.py", "exact", tmp_path, "--tosac", tosac)
    check_the_bytes(tmp_path, list(range(1000, 1150)))


def test_gpt2(python, tosac, root, tmp_path):
    python(root / "examples/language/export_decoder.py", "openai-community/gpt2", tmp_path)
    prompt = "The river froze early that year, and the ferry stayed on the far bank. " * 15
    reply = json.loads(tosac("generate", tmp_path, "--prompt", prompt, "--max-tokens=40", "--json").stdout)
    tokens = reply["prompt_tokens"] + reply["tokens"][:-1]
    expected = reference_logits(tmp_path, tokens)
    assert reply["tokens"] == expected[-40:].argmax(axis=1).tolist()
    np.testing.assert_allclose(check_the_bytes(tmp_path, tokens), expected, atol=2e-3)


@pytest.fixture(scope="module", params=PRECISIONS)
def built(request, python, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    python(Path(__file__).with_name("generate_builds.py"), folder, request.param, *ARCHITECTURES)
    return folder


def set_attribute(folder: Path, name: str, value: int) -> None:
    model = onnx.load(folder / "model.onnx")
    for attribute in (it for node in model.graph.node for it in node.attribute if it.name == name):
        attribute.i = value
    onnx.save(model, folder / "model.onnx")


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_an_architecture_of_the_builder(built, name):
    folder, tokens = built / name, np.random.default_rng(0).integers(256, size=150).tolist()
    logits = check_the_bytes(folder, tokens)
    # The oracle is given an empty cache, which cannot slide.
    set_attribute(folder, "sliding_window_cache", 0)
    as_written = reference_logits(folder, tokens)
    # Where the file lets activations be rounded to 8 bits, the oracle's own rounding is the measure.
    set_attribute(folder, "accuracy_level", 1)
    exact = reference_logits(folder, tokens)
    assert np.abs(logits - exact).mean() <= 1e-5 + 1.5 * np.abs(as_written - exact).mean()


def test_the_search_example(python, root, tmp_path):
    lines = ["Taxes are due in April.", "The kitten sleeps on the sofa.", "Trains leave every hour."]
    (tmp_path / "lines.txt").write_text("\n\n".join(lines))
    found = python(root / "examples/language/search.py", "Where is my cat?", tmp_path / "lines.txt")
    assert found.splitlines()[0].endswith(lines[1])


def test_the_transcription_example(python, root, shared):
    for word in ("yes", "no"):
        said = python(root / "examples/language/transcribe.py", shared / f"audio/{word}_1000ms.wav")
        assert said.strip(".!\n").lower() == word
