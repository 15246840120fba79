"""The Arm targets under QEMU: outside references, footprints, instruction counts and strict C."""

import json
import re
import statistics
import subprocess

import numpy as np
import pytest
from tflite_oracle import Runner
from tflite_steps import assert_steps

AARCH64 = ["aarch64-neon", "aarch64-dotprod", "aarch64-i8mm"]
CORTEX_M = ["cortex-m4", "cortex-m55"]
KWS, VWW, RESNET, AD = TINY = ["kws_ref_model", "vww_96_int8", "pretrainedResnet_quant", "ad01_int8"]

# Instructions of CMSIS-NN 99f736a6, with gcc 12 on the M4 and clang 19 on the M55.
CMSIS_NN = {
    "cortex-m4": {KWS: 7_416_290, VWW: 23_420_336, RESNET: 28_612_564, AD: 570_451},
    "cortex-m55": {KWS: 1_752_726, VWW: 6_254_032, RESNET: 4_571_717, AD: 61_894},
}
STRICT = "-std=c99 -Wall -Wextra -Werror"


def long(*values):
    return pytest.param(*values, marks=pytest.mark.long)


def output_of(*command):
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def int8(shared):
    return lambda name: shared / f"models/int8/{name}.tflite"


@pytest.mark.parametrize(
    ("flags", "models"),
    [
        *((f"--target {target}", [f"int8/{KWS}.tflite"]) for target in AARCH64 + CORTEX_M),
        ("--target riscv32", [f"int8/{KWS}.tflite"]),
        ("--target aarch64", ["float/pretrainedResnet.tflite"]),
        ("--target host --optimize size", [f"int8/{RESNET}.tflite"]),
        *(long(f"--target {target}", ["int8"]) for target in AARCH64),
        long("--target aarch64", ["float"]),
        long("--target host --optimize size", ["int8", "float"]),
        *(
            long(f"--target {target} --optimize {goal}", [f"int8/{name}.tflite" for name in TINY])
            for target in [*CORTEX_M, "riscv32"]
            for goal in ("size", "speed")
        ),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else value,
)
def test_outputs_equal_the_reference(race, flags, models):
    race(models, flags)


@pytest.mark.parametrize("target", CORTEX_M)
@pytest.mark.parametrize(
    ("model", "shape", "micro"),
    [
        ("wide/trained_lstm_int8", (1, 28, 28), False),
        ("wide/trained_lstm_int8", (1, 28, 28), True),
        ("int8/micro_speech_quantized", (1, 1960), True),
    ],
)
def test_twenty_steps_equal_either_reference(tosac, shared, target, model, shape, micro):
    steps = np.random.default_rng(0).integers(-128, 128, (20, 1, *shape), np.int8)
    content = (shared / f"models/{model}.tflite").read_bytes()
    assert_steps(Runner(tosac, target), content, [list(step) for step in steps], ["scores"], micro)


@pytest.mark.parametrize("target", CORTEX_M)
def test_mlperf_tiny_takes_fewer_instructions_than_cmsis_nn_and_little_stack(tosac, int8, target):
    reports = {
        name: json.loads(tosac("bench", int8(name), "--target", target, "--json").stdout) for name in TINY
    }
    ratios = [reports[name]["instructions"] / CMSIS_NN[target][name] for name in TINY]
    assert statistics.geometric_mean(ratios) <= 0.85 and max(ratios) < 1
    assert all(0 < report["stack_bytes"] < 1024 for report in reports.values())


@pytest.mark.parametrize(("name", "arena"), [(KWS, 17_000), (VWW, 56_000), (RESNET, 36_000), (AD, 2_000)])
def test_a_cortex_m4_library_is_small_and_stands_alone(tosac, int8, tmp_path, name, arena):
    tosac("compile", int8(name), "--target=cortex-m4", "--emit=lib", "-o", tmp_path)
    library = tmp_path / "libmodel.a"
    sections = re.findall(r"^\.(\w+)\S* +(\d+)", output_of("arm-none-eabi-size", "-A", library), re.MULTILINE)
    code, constants, data, zeroed = (
        sum(int(size) for section, size in sections if section == wanted)
        for wanted in ("text", "rodata", "data", "bss")
    )
    assert int(re.search(r"MODEL_ARENA_BYTES (\d+)", (tmp_path / "model.h").read_text())[1]) <= arena
    assert 0 < code < 24_000 and 0 < constants <= int8(name).stat().st_size and data == zeroed == 0
    assert set(re.findall(r" U (\w+)", output_of("arm-none-eabi-nm", library))) <= {"memcpy", "memset"}


def test_emitting_c_prints_the_whole_flash(tosac, digits, tmp_path):
    c, library = (
        tosac("compile", digits, "--target=cortex-m4", "--emit", form, "-o", tmp_path).stdout
        for form in ("c", "lib")
    )
    assert "of code" in c and c.splitlines()[1:] == library.splitlines()[1:]


@pytest.mark.parametrize(
    ("target", "instruction"),
    [
        ("aarch64", "sdot"),
        ("aarch64-neon", "smlal"),
        ("aarch64-i8mm", "smmla"),
        ("cortex-m4", "smlad"),
        ("cortex-m55", "vmlava"),
    ],
)
def test_each_target_multiplies_with_its_own_instruction(tosac, digits, target, instruction):
    assert instruction in tosac("compile", digits, "--target", target, "--emit=asm").stdout


@pytest.mark.parametrize(
    ("target", "compiler"),
    [
        *((target, "aarch64-linux-gnu-gcc") for target in AARCH64[::2]),
        *((target, "arm-none-eabi-gcc") for target in CORTEX_M),
        *((target, "clang-19") for target in [*AARCH64[::2], *CORTEX_M]),
    ],
)
def test_either_compiler_builds_strict_c_that_is_right(tosac, digits, target, compiler):
    assert (
        "agrees" in tosac("check", digits, "--target", target, "--cc", compiler, f"--cflags={STRICT}").stdout
    )


@pytest.mark.parametrize("target", CORTEX_M)
def test_firmware_c_also_runs_on_a_desktop_under_the_sanitizers(tosac, int8, tmp_path, target):
    tosac("compile", int8(KWS), "--target", target, "--emit=c", "--self-test", "-o", tmp_path)
    flags = [*STRICT.split(), "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    output_of("gcc", *flags, tmp_path / "model.c", tmp_path / "model_test.c", "-lm", "-o", tmp_path / "test")
    assert output_of(tmp_path / "test").endswith("passed\n")
