"""From sound to keyword: TFLite Micro's two models, on each target and in the example firmware."""

import re
import subprocess
import wave

import numpy as np
import pytest
from tflite_oracle import Runner, micro_steps
from tflite_steps import assert_steps

RECORDINGS = ["yes", "no", "silence", "noise"]
KEYWORDS = ["silence", "unknown", "yes", "no"]
BOARDS = ["cortex-m4", "riscv32"]
ROWS = 49


@pytest.fixture(scope="module")
def models(shared):
    return (
        shared / "audio/audio_preprocessor_int8.tflite",
        shared / "models/int8/micro_speech_quantized.tflite",
    )


def sound(shared, *names):
    """The recordings, one after the other."""
    parts = []
    for name in names:
        with wave.open(str(shared / f"audio/{name}_1000ms.wav")) as file:
            parts.append(np.frombuffer(file.readframes(file.getnframes()), np.int16))
    return np.concatenate(parts)


def windows(samples):
    return [[samples[None, start : start + 480]] for start in range(0, len(samples) - 479, 320)]


def save(path, samples, rate=16_000):
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes(samples.tobytes())
    return path


@pytest.mark.parametrize("target", ["host", *BOARDS])
def test_features_and_scores_are_tflite_micros(tosac, shared, models, target):
    runner, (front_end, classifier) = Runner(tosac, target), (path.read_bytes() for path in models)
    [rows] = assert_steps(runner, front_end, windows(sound(shared, *RECORDINGS)), ["features"], micro=True)
    seconds = [[rows[start : start + ROWS].reshape(1, -1)] for start in range(0, 200, 50)]
    [scores] = assert_steps(runner, classifier, seconds, ["scores"], micro=True)
    assert [KEYWORDS[best] for best in scores.argmax(-1).ravel()[:2]] == ["yes", "no"]


def test_float_features_are_tflite_micros(tosac, shared):
    model = (shared / "audio/audio_preprocessor_float.tflite").read_bytes()
    steps = windows(sound(shared, *RECORDINGS))
    assert_steps(Runner(tosac, "host"), model, steps, ["features"], micro=True, tolerance=0)


@pytest.fixture
def firmware(tosac, root, models):
    def run(target, path, *options):
        command = [root / "examples/keyword/run", target, *models, path, f"-DTOSAC={tosac}", *options]
        return subprocess.run(command, capture_output=True, text=True, timeout=600)

    return run


@pytest.mark.parametrize("target", BOARDS)
def test_the_firmware_hears_what_tflite_micro_hears(firmware, shared, models, tmp_path, target):
    samples, (front_end, classifier) = sound(shared, *RECORDINGS), (path.read_bytes() for path in models)
    rows = np.stack([row for [row] in micro_steps(front_end, windows(samples), 1)])
    seconds = [[rows[start : start + ROWS].reshape(1, -1)] for start in range(0, len(rows) - ROWS + 1, 25)]
    expected = [
        (KEYWORDS[x.argmax()], str(int(x.max()) + 128)) for [x] in micro_steps(classifier, seconds, 1)
    ]

    # CMake's Debug builds are not optimized.
    done = firmware(target, save(tmp_path / "all, in turn.wav", samples), "-DCMAKE_BUILD_TYPE=Debug")
    assert (done.returncode, done.stderr) == (0, "")
    assert re.findall(r"heard +(\w+) \((\d+) of 256\)", done.stdout) == expected
    figures = {name: int(value) for name, value in re.findall(r"^(\w[\w ]*?)  +(\d+) ", done.stdout, re.M)}
    limits = {"front end": 150_000, "classifier": 1_500_000, "flash": 56 << 10, "RAM": 22 << 10}
    assert figures.keys() == limits.keys() and all(1000 < figures[name] < limits[name] for name in limits)


def test_the_firmware_refuses_sound_at_another_rate(firmware, shared, tmp_path):
    done = firmware("riscv32", save(tmp_path / "fast.wav", sound(shared, "yes"), 44_100))
    assert done.returncode == 1 and "one 16-bit channel at 16 kHz" in done.stderr
