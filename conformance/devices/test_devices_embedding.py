"""Emitted C and libraries inside other people's programs."""

import json
import os
import re
import subprocess

import pytest

STRICT = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-O1"]


def output_of(*command, **options):
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("compiler", ["gcc", "clang-19"])
@pytest.mark.parametrize("model", ["int8/micro_speech_quantized", "wide/trained_lstm"])
def test_a_self_test_builds_without_warnings_and_passes(tosac, shared, tmp_path, compiler, model):
    flags = ["--target=generic", "--emit=c", "--name=m", "--self-test", "-o", tmp_path]
    tosac("compile", shared / f"models/{model}.tflite", *flags)
    output_of(compiler, *STRICT, "m.c", "m_test.c", "-lm", "-o", "test", cwd=tmp_path)
    assert output_of(tmp_path / "test").endswith("m: passed\n")


def test_a_self_test_notices_a_wrong_output_through_the_boards_hooks(tosac, digits, tmp_path):
    tosac("compile", digits, "--target=generic", "--emit=lib", "--name=digits", "--self-test", "-o", tmp_path)
    harness = tmp_path / "digits_test.c"
    harness.write_text(re.sub(r"(expected0_0\[\] = \{\s+)", r"\g<1>1 ^ ", harness.read_text()))
    hooks = ["-include", "stdio.h", "-DTOSAC_LOG(text)=fputs(text, stderr)", "-DTOSAC_CLOCK()=7"]
    output_of("cc", *STRICT, *hooks, harness, "-L.", "-ldigits", "-o", "test", cwd=tmp_path)
    done = subprocess.run(tmp_path / "test", capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr == "digits: ran in 0 ticks\ndigits: output 0 is wrong at element 0\ndigits: FAILED\n"


def test_two_models_link_into_one_cpp_program(tosac, digits, tmp_path):
    for name in ("first", "second"):
        tosac("compile", digits, "--target=generic", "--emit=lib", "--name", name, "-o", tmp_path)
    (tmp_path / "main.cpp").write_text("""
        #include <algorithm>
        #include "first.h"
        #include "second.h"
        alignas(FIRST_ARENA_ALIGNMENT) char arena[FIRST_ARENA_BYTES];
        int8_t picture[FIRST_INPUT0_ELEMENTS], a[10], b[10] = {1};
        int main() {
            first_reset(arena);
            if (first_run(arena, picture, a) != 0) return 1;
            second_reset(arena);
            return second_run(arena, picture, b) != 0 || !std::equal(a, a + 10, b);
        }
    """)
    output_of("g++", "-Wall", "-Wextra", "-Werror", "main.cpp", "-L.", "-lfirst", "-lsecond", cwd=tmp_path)
    output_of(tmp_path / "a.out")


def test_flash_and_ram_are_what_the_toolchain_measures(tosac, digits, tmp_path):
    printed = tosac("compile", digits, "--target=cortex-m4", "--emit=lib", "-o", tmp_path).stdout.replace(
        ",", ""
    )
    text, data, bss = output_of("arm-none-eabi-size", tmp_path / "libmodel.a").splitlines()[1].split()[:3]
    arena = re.search(r"MODEL_ARENA_BYTES (\d+)", (tmp_path / "model.h").read_text())[1]
    assert (data, bss) == ("0", "0")
    assert f"flash  {text} bytes" in printed and f"RAM    {arena} bytes" in printed


@pytest.mark.parametrize(
    ("target", "compiler", "level"),
    [
        ("cortex-m4", "arm-none-eabi-gcc", "-O0"),
        ("riscv32", "riscv64-unknown-elf-gcc", "-O0"),
        ("cortex-m4", "arm-none-eabi-gcc", "-Og"),
    ],
)
def test_kernels_stay_fast_in_a_firmware_that_is_not_optimized(
    tosac, digits, tmp_path, target, compiler, level
):
    script = tmp_path / "cc"
    script.write_text(f'#!/bin/sh\nexec {compiler} "$@" -UTOSAC_OWN_FLAGS {level}\n')
    script.chmod(0o755)
    usual, debugged = (
        json.loads(tosac("bench", digits, "--target", target, "--json", *flags).stdout)["instructions"]
        for flags in ([], ["--cc", script])
    )
    assert debugged < 1.1 * usual


def test_hexagon_code_links_into_a_shared_library(tosac, digits, tmp_path):
    tosac("compile", digits, "--target=hexagon", "--emit=lib", "-o", tmp_path)
    output_of(
        "ld.lld-19", "-shared", "-z", "text", "--whole-archive", "libmodel.a", "-o", "model.so", cwd=tmp_path
    )


def test_probes_are_there_only_on_request(tosac, digits, tmp_path):
    for flags, expected in [([], False), (["--instrument=ops"], True)]:
        tosac("compile", digits, "--target=generic", "--emit=c", "-o", tmp_path, *flags)
        assert ("TOSAC_ENTER" in (tmp_path / "model.c").read_text()) == expected


def test_the_cmake_example_classifies_its_digit(tosac, root, tmp_path):
    output_of("cmake", "-S", root / "examples/cmake", "-B", tmp_path, f"-DTOSAC={tosac}")
    output_of("cmake", "--build", tmp_path)
    assert output_of(tmp_path / "classify") == "it is a 1\n"


def test_the_build_script_example_classifies_its_digit(tosac, root, tmp_path):
    environment = {**os.environ, "TOSAC": str(tosac), "CARGO_TARGET_DIR": str(tmp_path)}
    assert output_of("cargo", "run", "-q", cwd=root / "examples/rust-build", env=environment) == "it is a 1\n"
