"""Both GPU targets against LiteRT's reference kernels and the official TOSA tests."""

import json
import shlex

import pytest
from tosa_oracle import EXTENSIONS, official

SETTINGS = {
    "gpu": "--target gpu",
    "gpu without int64": "--target gpu --gpu-limits int64=0",
    # What a real GPU gets: operands staged in shared memory, and sums split between threads.
    "gpu as if discrete": "--target gpu --gpu-limits int64=0,fast_shared=1,busy_threads=1024",
    "opencl": "--target opencl",
}


@pytest.mark.parametrize(
    ("setting", "model"),
    [
        ("gpu as if discrete", "int8/kws_ref_model.tflite"),
        ("gpu", "float/ad01_fp32.tflite"),
        ("opencl", "int8/micro_speech_quantized.tflite"),
    ],
)
def test_a_small_model_is_exact(race, setting, model):
    race([model], SETTINGS[setting])


@pytest.mark.long
@pytest.mark.parametrize("folder", ["int8", "float"])
@pytest.mark.parametrize("setting", SETTINGS)
def test_every_model_is_exact(race, setting, folder):
    race([folder], SETTINGS[setting])


@pytest.mark.parametrize("setting", ["gpu without int64", "opencl"])
@pytest.mark.parametrize("pattern", ["vww*", pytest.param("*", marks=pytest.mark.long)])
def test_every_operator_is_on_the_device(tosac, shared, setting, pattern):
    models = [
        path for kind in ("int8", "float") for path in (shared / "models" / kind).glob(f"{pattern}.tflite")
    ]
    assert models
    for model in models:
        done = tosac("inspect", model, "--json", *SETTINGS[setting].split())
        assert (json.loads(done.stdout)["cpu_layers"], done.stderr) == ([], ""), model


@pytest.mark.long
@pytest.mark.parametrize("setting", ["gpu without int64", "opencl"])
def test_official_sample(tosac, shared, tmp_path, setting):
    official(shared, "generate", tmp_path, "--per-op", 1, "--extensions", *EXTENSIONS)
    command = f"{shlex.quote(str(tosac))} run {SETTINGS[setting]} {{model}} {{inputs}} --output-dir {{out}}"
    official(shared, "judge", tmp_path, "--command", command)
