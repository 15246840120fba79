"""Machine code without a C compiler, and compiled models in files."""

import json

import numpy as np
import pytest
from tflite_oracle import litert_steps


@pytest.fixture(autouse=True)
def bare_machine(monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("TOSAC_CACHE_MB", "0")
    monkeypatch.delenv("CC", raising=False)


@pytest.mark.parametrize("command", ["run", "check", "bench --seconds=0"])
def test_the_backend_decides_whether_a_compiler_is_needed(tosac, adder, command):
    command = [*command.split(), adder]
    tosac(*command)
    tosac(*command, "--backend=native")
    for flag in ("--backend=c", "--cflags=-O1"):
        assert "no C compiler" in tosac(*command, flag, status=1).stderr
    assert "no native backend" in tosac(*command, "--backend=native", "--target=generic", status=1).stderr


def test_the_lab_needs_no_compiler_either(tosac, adder, tmp_path):
    assert "ADD" in tosac("profile", adder, "--seconds=0").stdout
    tosac("trace", "add", adder, "--db", db := tmp_path / "lab.db")
    assert "1 of 1 cases passed" in tosac("sweep", "run", "--db", db).stdout
    assert "no C compiler" in tosac("sweep", "run", "--db", db, "--backend=c", status=1).stderr


def test_models_are_exact_with_an_empty_path(race):
    race(["int8/kws_ref_model.tflite", "float/ad01_fp32.tflite"], "")


def test_a_compiled_model_runs_as_its_source_does(tosac, shared, saved, tmp_path):
    source, shipped = shared / "models/wide/trained_lstm_int8.tflite", tmp_path / "lstm.compiled"
    steps = np.random.default_rng(0).integers(-128, 128, (3, 1, 28, 28), np.int8)
    tosac("compile", source, "--emit=model", "--threads=2", "-o", shipped)
    tosac("run", "--compiled", shipped, "-i", saved(steps), "--keep-state", "-o", tmp_path / "out.npy")
    expected = [outputs[0] for outputs in litert_steps(source.read_bytes(), [[step] for step in steps])]
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), expected)
    for command in (["bench", "--seconds=0"], ["inspect"]):
        assert json.loads(tosac(*command, "--compiled", shipped, "--json").stdout)["threads"] == 2
    tosac("run", "--compiled", shipped, "--threads=1", status=2)
    assert "needs the model's graph" in tosac("check", "--compiled", shipped, status=2).stderr


def test_a_compiled_model_is_refused_unless_it_is_asked_for_whole_and_for_here(tosac, digits, tmp_path):
    path = tmp_path / "model.tflite"
    assert "not a compiled model" in tosac("run", "--compiled", digits, status=1).stderr
    foreign = "aarch64-neon" if "x86" in tosac("inspect", "op:abs").stdout else "x86-avx2"
    tosac("compile", digits, "--emit=model", "--target", foreign, "-o", path)
    assert f"compiled for {foreign}, which" in tosac("run", "--compiled", path, status=1).stderr
    assert (
        "native backend"
        in tosac("compile", digits, "--emit=model", "--backend=c", "-o", path, status=1).stderr
    )

    tosac("compile", digits, "--emit=model", "-o", path)
    assert "if you trust it, run it with --compiled" in tosac("run", path, status=1).stderr
    whole = path.read_bytes()
    path.write_bytes(whole[:8] + b"9.9.9" + whole[13:])
    assert "compiled by tosac 9.9.9" in tosac("run", "--compiled", path, status=1).stderr
    places = [72, 79, 87, 95, *range(96, len(whole), len(whole) // 8), len(whole) - 1]
    flipped = [whole[:at] + bytes([whole[at] ^ 128]) + whole[at + 1 :] for at in places]
    for content in [*flipped, whole[:40], whole[:80], whole[:-1], whole + b"\0"]:
        path.write_bytes(content)
        assert "damaged" in tosac("run", "--compiled", path, status=1).stderr
