"""Whole models against LiteRT's reference kernels, judged by race.py, and under the sanitizers."""

import json
import subprocess
import sys

import pytest

SMALL = [
    "int8/ad01_int8.tflite",
    "int8/kws_ref_model.tflite",
    "int8/micro_speech_quantized.tflite",
    "float/pretrainedResnet.tflite",
]
LARGER = ["int8/mobilenet_v1_0.25_128_quant.tflite", "int8/pretrainedResnet_quant.tflite"]
SPEED_SETS = ["int8", "float"]
SANITIZERS = "-O1 -fsanitize=address,undefined -fno-sanitize-recover=all"


@pytest.mark.parametrize(
    ("flags", "threads", "models"),
    [
        ("--target host", 1, SMALL + LARGER),
        ("--target host", 2, SMALL + LARGER),
        ("--target generic", 1, SMALL),
        ("--target interp", 1, SMALL),
        ("--target host --cc clang-19", 1, SMALL[1:2]),
        *(
            pytest.param(flags, threads, SPEED_SETS, marks=pytest.mark.long)
            for flags, threads in [
                ("--target host", 1),
                ("--target host", 2),
                ("--target generic", 1),
                ("--target interp", 1),
                ("--target host --cc clang-19", 1),
            ]
        ),
    ],
    ids=lambda value: (
        "+".join(model.split("/")[0] for model in value[:1]) if isinstance(value, list) else value
    ),
)
def test_outputs_equal_the_reference(race, flags, threads, models):
    race(models, flags, threads)


@pytest.mark.parametrize("models", [SMALL[1:3], pytest.param(SPEED_SETS, marks=pytest.mark.long)])
def test_avx512_runs_as_real_instructions(race, tosac, shared, tmp_path, models):
    """On the processor if it has them. Else Bochs runs the small models, as large ones take it too long."""
    if json.loads(tosac("inspect", "op:abs", "--json").stdout)["target"] == "x86-avx512":
        race(models, "--target x86-avx512")
        models = SMALL[2:3]
    # Bochs 2.7 gets gathers wrong that are indexed by the upper sixteen registers.
    cflags = ["-fno-stack-protector", *(f"-ffixed-xmm{register}" for register in range(16, 32))]
    flags = ["--target=x86-avx512", "--emit=lib", "--self-test", "--cc=gcc", "--cflags", " ".join(cflags)]
    for model in SMALL if models == SPEED_SETS else models:
        tosac("compile", shared / "models" / model, *flags, "-o", tmp_path)
        command = [shared / "tools/avx512/run.sh", tmp_path / "model_test.c", tmp_path / "libmodel.a"]
        assert "model: passed" in subprocess.check_output(command, text=True)


@pytest.mark.parametrize("compiler", ["gcc", "clang-19"])
def test_avx512_compiles_to_vnni(tosac, shared, tmp_path, compiler):
    model, assembly = shared / "models/int8/kws_ref_model.tflite", tmp_path / "model.s"
    tosac("compile", model, "--target=x86-avx512", "--cc", compiler, "--emit=asm", "-o", assembly)
    assert all(word in assembly.read_text() for word in ("vpdpbusd", "%zmm"))


@pytest.mark.parametrize("target", ["host", "generic"])
@pytest.mark.parametrize("models", ["int8/kws_*", pytest.param("[if]*[8t]/*", marks=pytest.mark.long)])
def test_generated_c_is_clean_under_the_sanitizers(tosac, shared, target, models):
    """`exec:env` runs the model as a program of its own, with each input, output and the arena apart."""
    paths = sorted(shared.glob(f"models/{models}.tflite"))
    assert paths
    for path in paths:
        done = tosac(
            "check", path, "--target", target, "--device", "exec:env", "--cc=gcc", "--cflags", SANITIZERS
        )
        assert "device" not in done.stderr


def test_the_sanitizers_do_catch_a_stray_write(tosac, root):
    stray = "'-DTOSAC_LAYER_HOOK(layer)=((volatile char *)arena)[sizeof arena + layer] = 1'"
    model = root / "examples/digits/digits.tflite"
    done = tosac(
        "run", model, "--device", "exec:env", "--cc=gcc", "--cflags", f"{SANITIZERS} {stray}", status=1
    )
    assert "runtime error" in done.stderr or "AddressSanitizer" in done.stderr


@pytest.mark.parametrize(("picture", "label"), [("cat.bmp", "cat"), ("parrot.jpg", "macaw")])
def test_mobilenet_names_the_animal(tosac, shared, picture, label):
    model, images = shared / "models/int8/tf2_mobilenet_v2_1.0_224_ptq.tflite", shared / "images"
    done = tosac(
        "run", model, "--input", images / picture, "--labels", images / "imagenet_labels.txt", "--top=1"
    )
    assert done.stdout.split()[-1] == label


def test_the_benchmark_writes_its_page(tosac, root, tmp_path):
    page = tmp_path / "page.md"
    page.write_text("Before.\n\n")
    command = [sys.executable, root / "benchmarks/models/compare.py", root / "examples/digits/digits.tflite"]
    command += ["--tosac", tosac, "--seconds=0", "--results", tmp_path / "results.json", "--page", page]
    for peer in ("xnnpack", "tosac"):
        printed = subprocess.check_output([*map(str, command), "--details", "--peers", peer], text=True)
    text = page.read_text()
    assert text.startswith("Before.") and text.count("| model | tosac | XNNPACK |") == 1
    assert "| digits | equal |" in printed
    assert "<svg" in page.with_suffix(".svg").read_text()
