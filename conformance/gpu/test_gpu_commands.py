"""The commands and the Python package on the GPU targets, and the files of `--emit`."""

import json
import subprocess
import sys

import pytest

TARGETS = pytest.mark.parametrize("target", ["gpu", "opencl"])
ADD = ("op:add", "--shape", "100x101")


@pytest.fixture
def ask(tosac):
    return lambda *arguments: json.loads(tosac(*arguments, "--json").stdout)


@pytest.fixture
def emit(tosac, tmp_path):
    def plan(model, form):
        tosac("compile", model, "--emit", form, "-o", tmp_path)
        return json.loads((tmp_path / "plan.json").read_text())

    return plan


def test_mobilenet_takes_few_dispatches_and_no_copies(emit, shared):
    plan = emit(shared / "models/int8/tf2_mobilenet_v2_1.0_224_ptq.tflite", "wgsl")
    assert {step["step"] for step in plan["run"]} == {"dispatch"} and len(plan["run"]) <= 60
    maps = [step for step in plan["run"] if step["kernel"].startswith("map")]
    assert {source["operator"] for step in maps for source in step["operators"]} <= {"QUANTIZE", "SOFTMAX"}


@pytest.mark.parametrize("model", ["int8/kws_ref_model.tflite", "float/pretrainedResnet.tflite"])
def test_spirv_is_valid(emit, shared, tmp_path, model):
    files = {step["file"] for step in emit(shared / "models" / model, "spirv")["run"]}
    assert len(files) > 5
    for file in files:
        subprocess.run(["spirv-val", "--target-env", "vulkan1.3", tmp_path / file], check=True)


@pytest.mark.parametrize(
    ("form", "entry"), [("wgsl", "fn {}("), ("msl", "kernel void {}"), ("opencl", "void {}(")]
)
def test_each_form_has_its_kernels_and_a_plan_inside_the_buffers(emit, digits, tmp_path, form, entry):
    plan = emit(digits, form)
    sizes = {"arena": plan["arena_bytes"], "constants": (tmp_path / "constants.bin").stat().st_size}
    sizes |= {"input0": 28 * 28, "output0": 16}
    for step in plan["run"]:
        assert entry.format(step["kernel"]) in (tmp_path / step["file"]).read_text()
        for binding in step["bindings"]:
            assert binding["offset"] % 256 == 0
            assert binding["offset"] + binding["bytes"] <= sizes[binding["buffer"]]


def test_a_run_is_clean_under_the_validation_layers(tosac, shared, tmp_path, monkeypatch):
    """The layer's own greeting shows that its log works."""
    settings = {
        "debug_action": "VK_DBG_LAYER_ACTION_LOG_MSG",
        "log_filename": tmp_path / "log",
        "report_flags": "error,warn,info",
        "enables": "VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT",
    }
    lines = [f"khronos_validation.{name} = {value}\n" for name, value in settings.items()]
    (tmp_path / "vk_layer_settings.txt").write_text("".join(lines))
    monkeypatch.setenv("VK_LAYER_SETTINGS_PATH", str(tmp_path))
    monkeypatch.setenv("VK_INSTANCE_LAYERS", "VK_LAYER_KHRONOS_validation")
    flags = ("--target=gpu", "--gpu-limits=int64=0,fast_shared=1,busy_threads=1024", "--seconds=0")
    tosac("profile", shared / "models/int8/kws_ref_model.tflite", *flags)
    log = (tmp_path / "log").read_text()
    assert "Khronos Validation Layer Active" in log and "SYNCHRONIZATION_VALIDATION" in log
    assert "Validation Error" not in log and "Validation Warning" not in log, log


@TARGETS
def test_a_missing_driver_or_adapter_is_named(tosac, target, monkeypatch, tmp_path):
    refusal = tosac("run", *ADD, "--target", target, "--adapter", "Voodoo", status=1).stderr
    assert 'no adapter matches "Voodoo"' in refusal and "\n  0: " in refusal
    monkeypatch.setenv("VK_ICD_FILENAMES", str(tmp_path / "none.json"))
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path))
    assert "install the GPU's driver" in tosac("run", *ADD, "--target", target, status=1).stderr
    assert "limits that every adapter has" in tosac("inspect", *ADD, "--target", target).stderr


@TARGETS
def test_bench_and_profile_name_the_adapter(ask, target):
    timing, profile = (
        ask(command, *ADD, "--target", target, "--seconds=0") for command in ("bench", "profile")
    )
    assert profile["target"] == f"{target} on {timing['adapter']}"
    assert len(profile["ops"]) == 1 and profile["ops"][0]["duration_ns"] > 0


@TARGETS
def test_inspect_and_profile_say_what_runs_on_the_cpu(tosac, target):
    flags = (*ADD, "--target", target, "--gpu-limits=bindings=2")
    for command in (["inspect"], ["profile", "--seconds=0"]):
        done = tosac(*command, *flags)
        assert "on the CPU" in done.stdout + done.stderr and "it needs 3 buffers" in done.stdout + done.stderr
    assert "agrees" in tosac("check", *flags).stdout


@TARGETS
def test_a_sweep_runs(tosac, target, tmp_path):
    (tmp_path / "grid.toml").write_text('operators = ["add"]\ntypes = ["u8"]\nshapes = ["33x7"]\n')
    flags = ("--grid", tmp_path / "grid.toml", "--db", tmp_path / "lab.db", "--adapter=software")
    assert "1 of 1 cases passed" in tosac("sweep", "run", *flags, "--target", target).stdout


@TARGETS
def test_python_gives_the_hosts_bits(digits, target):
    """In a process of its own, since one that has opened a GPU must not fork."""
    script = f"""
import os, numpy as np, tosac
x = np.random.default_rng(0).normal(0, 3, (37, 11)).astype(np.float32)
assert np.array_equal(tosac.ops.gelu(x, target={target!r}), tosac.ops.gelu(x))
host = tosac.compile({str(digits)!r})
model = tosac.compile({str(digits)!r}, target={target!r}, adapter="software")
picture = np.random.default_rng(0).integers(-128, 127, (1, 28, 28, 1), np.int8)
assert model.target == {target!r} and np.array_equal(model(picture), host(picture))
if not os.fork():
    try:
        model(picture)
    except RuntimeError as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=300, check=False
    )
    assert done.returncode == 0 and "after a fork" in done.stdout, done.stderr
