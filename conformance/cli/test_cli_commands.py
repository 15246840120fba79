"""Each command as a user meets it, and the compiler and cache when things go wrong."""

import json
import os
import re
import select
import signal
import subprocess
import time

import numpy as np
import pytest
from tflite_builder import Graph, options, serialize

THROUGH_C = "--backend=c"


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TOSAC_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def classify(tosac, digits):
    """The README's first command."""
    flags = ["--input", digits.with_name("seven.png"), "--labels", digits.with_name("labels.txt"), "--top=1"]
    return [str(word) for word in (tosac, "run", digits, *flags)]


def answer(command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout.split()[-1]


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def test_the_commands_of_the_readme_run(tosac, root, tmp_path):
    (tmp_path / "examples").symlink_to(root / "examples")
    commands = re.findall(r"^tosac .*examples/digits.*$", (root / "README.md").read_text(), re.MULTILINE)
    assert len(commands) >= 3
    environment = {**os.environ, "PATH": f"{tosac.path.parent}:{os.environ['PATH']}"}
    printed = [subprocess.check_output(line, shell=True, cwd=tmp_path, env=environment) for line in commands]
    assert printed[0].splitlines()[1].endswith(b"seven")


def test_inspect_counts_what_the_training_script_built(tosac, digits):
    report = json.loads(tosac("inspect", digits, "--json").stdout)
    assert [(end["name"], end["dtype"], end["shape"]) for end in report["inputs"]] == [
        ("picture", "i8", [1, 28, 28, 1])
    ]
    assert report["operators"]["CONV_2D"]["count"] == 3
    assert report["macs"] == 13 * 13 * 16 * 16 + 6 * 6 * 32 * 144 + 3 * 3 * 48 * 128 + 432 * 10
    assert report["arena_bytes"] >= 13 * 13 * 16
    batch = json.loads(tosac("inspect", digits, "--json", "--shape", "picture=3x28x28x1").stdout)
    assert (batch["outputs"][0]["shape"], batch["macs"]) == ([3, 10], 3 * report["macs"])


def test_bench_reports_times_and_whether_it_compiled(tosac, adder, cache):
    bench = ["bench", adder, "--seconds=0", "--json", THROUGH_C]
    cold, warm = (json.loads(tosac(*bench).stdout) for _ in range(2))
    assert (cold["cached"], warm["cached"]) == (False, True)
    assert 0 < warm["min_us"] <= warm["median_us"] and warm["runs"] >= 3
    assert {"compile_s", "arena_bytes"} <= warm.keys()


@pytest.mark.parametrize("stage", ["kernels", "loops", "plan", "asm"])
def test_every_stage_prints(tosac, adder, stage):
    assert tosac("compile", adder, "--emit", stage).stdout.strip()


def test_check_names_the_layer_that_a_compiler_gets_wrong(tosac, tmp_path):
    """This C compiler turns each exclusive or into an inclusive one."""

    graph, sample = Graph(), np.zeros(8, np.int32)
    x, y = graph.input(sample), graph.input(sample)
    total, gap, product = (graph.tensor(np.int32, name=name) for name in ("total", "gap", "product"))
    graph.operator("ADD", [x, y], [total], options("Add"))
    graph.operator("BITWISE_XOR", [total, y], [gap])
    graph.operator("MUL", [gap, x], [product], options("Mul"))
    graph.output(product)
    (model := tmp_path / "model.tflite").write_bytes(serialize(graph))
    assert "all 3 layers agree" in tosac("check", model, "--layers").stdout

    faulty = script(
        tmp_path / "cc", 'for f; do case $f in *.c) sed -i "s/\\^/|/" "$f";; esac; done; exec cc "$@"'
    )
    done = tosac("check", model, "--target=generic", "--cc", faulty, status=1)
    assert 'the first layer that differs is operator 1 (BITWISE_XOR "gap")' in done.stdout
    assert "agrees with the interpreter on 0 of 1" in done.stdout


@pytest.mark.parametrize(
    ("name", "content", "complaint"),
    [
        ("m.tflite", b"", "the file is empty"),
        ("m.tflite", b"\x00\x01" * 50, "not a .tflite"),
        ("m.onnx", b"\x08\x07", "has no graph"),
        ("m.pt2", b"PK", "PyTorch"),
        ("m.keras", b"PK", "Keras model"),
    ],
)
def test_other_files_are_refused_by_name(tosac, tmp_path, name, content, complaint):
    (tmp_path / name).write_bytes(content)
    message = tosac("run", tmp_path / name, status=1).stderr
    assert f"{name}: " in message and complaint in message


@pytest.mark.parametrize(
    "flag", ["--target=z80", "--threads=0", "--shape=1xx", "--seconds=-1", "--device=ssh://-oX", "--unknown"]
)
def test_wrong_usage_exits_with_2(tosac, digits, flag):
    assert tosac("bench", digits, flag, status=2).stderr.startswith("error: ")


def test_a_closed_pipe_ends_the_command_quietly(tosac):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([tosac, "completions", "bash"], stdout=writer, stderr=subprocess.PIPE, check=True)
    os.close(writer)
    assert done.stderr == b""


def test_completions_know_the_flags(tosac):
    assert "--keep-state" in tosac("completions", "zsh").stdout


def test_machine_code_needs_no_compiler_and_no_cache(tosac, digits, classify, cache, monkeypatch):
    monkeypatch.setenv("PATH", "/nonexistent")
    monkeypatch.delenv("CC", raising=False)
    done = tosac(*classify[1:])
    assert done.stdout.endswith("seven\n") and not list(cache.glob("*/*"))
    assert json.loads(tosac("bench", digits, "--seconds=0", "--json").stdout)["target"] != "interp"
    assert "no C compiler" in tosac("run", digits, "--target=generic", status=1).stderr
    assert "cannot use the C compiler `nope`" in tosac("run", digits, "--cc=nope", status=1).stderr
    report = json.loads(tosac("doctor", "--json").stdout)
    details = {entry["target"]: entry["detail"] for entry in report["targets"] if not entry["works"]}
    assert "install gcc or clang" in details["generic"] and "gcc-arm-none-eabi" in details["cortex-m4"]
    assert report["host"] not in details


def test_processes_share_a_cold_cache_and_survive_its_damage(classify, cache):
    classify.append(THROUGH_C)
    racing = [subprocess.Popen(classify, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    assert [process.communicate()[0].split()[-1] for process in racing] == ["seven"] * 3
    entries = sorted(cache.glob("*/*"))
    assert len(entries) == 1
    for entry in entries:
        damaged = bytearray(entry.read_bytes())
        damaged[len(damaged) // 2] ^= 0xFF
        entry.write_bytes(damaged)
        assert answer(classify) == "seven"
        assert entry.read_bytes() != damaged


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_killed_compile_leaves_no_compiler_and_no_folder(tosac, adder, cache, tmp_path, kill, how):
    (temporary := tmp_path / "tmp").mkdir()
    os.mkfifo(alive := tmp_path / "alive")
    stall = f'[ "$1" = --version ] && exec cc "$@"; mktemp; (echo started; sleep 60) > {alive}'
    command = [tosac, "run", adder, "--cc", script(tmp_path / "slow", stall)]
    with (
        subprocess.Popen(
            command,
            env={**os.environ, "TMPDIR": str(temporary)},
            start_new_session=True,
            # A shell starts its background jobs with this signal ignored.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as process,
        open(alive) as compiler,
    ):
        assert compiler.readline() == "started\n" and any(temporary.iterdir())
        kill(process.pid, how)
        assert select.select([compiler], [], [], 30)[0] and compiler.read() == ""
    deadline = time.monotonic() + 30
    while any(temporary.iterdir()):
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_an_old_gcc_is_told_the_least_version(tosac, adder, tmp_path):
    banner = 'echo "gcc (Debian 8.3.0-6) 8.3.0"; echo "Copyright (C) 2018 Free Software Foundation, Inc."'
    old = script(tmp_path / "old", f'[ "$1" = --version ] || exec cc "$@"; {banner}')
    assert "needs gcc 9 or later" in tosac("run", adder, "--cc", old, status=1).stderr
    tosac("run", adder, "--cc", old, "--target=generic")


@pytest.mark.parametrize(
    ("target", "processor"),
    [("generic", "baseline"), ("x86-avx512", "x86_64_v4"), ("aarch64-i8mm", "generic+v8_2a+dotprod+i8mm")],
)
def test_zig_is_given_a_processor_by_its_own_name(tosac, adder, tmp_path, target, processor):
    """conformance/python installs the real one, with `--long`."""
    answers = 'case $2 in --version | -dumpmachine) echo clang version;; *) echo "$@" >&2; exit 1;; esac'
    flags = [
        "--emit=lib",
        "-o",
        tmp_path,
        "--target",
        target,
        "--cc",
        f"{script(tmp_path / 'zig', answers)} cc",
    ]
    words = tosac("compile", adder, *flags, status=1).stderr.split()
    assert [word for word in words if word.startswith(("-mcpu", "-march"))] == [f"-mcpu={processor}"]


@pytest.mark.parametrize("flags", ["lib --threads=2", "c --threads=2", "tosa --tune", "c --input=x.npy"])
def test_a_flag_that_a_form_would_ignore_is_refused(tosac, adder, tmp_path, flags):
    done = tosac("compile", adder, "-o", tmp_path / "out", "--emit", *flags.split(), status=2)
    assert flags.split()[1].split("=")[0] in done.stderr


def test_check_allows_for_rounding_that_a_model_magnifies(tosac, tmp_path):
    """Large products that nearly cancel, before a sigmoid."""
    random, graph = np.random.default_rng(0), Graph()
    weights = np.float32(random.normal(size=(8, 256)) * 100)
    x = np.float32(random.normal(size=(1, 256)))
    bias = np.float32(-5 - np.float64(weights) @ x[0])
    operands = [graph.input(x), graph.constant(weights), graph.constant(bias)]
    graph.operator(
        "FULLY_CONNECTED", operands, [logits := graph.tensor(np.float32)], options("FullyConnected")
    )
    (model := tmp_path / "model.tflite").write_bytes(
        serialize(graph.ending_in("LOGISTIC", [logits], np.float32))
    )
    np.save(tmp_path / "x.npy", x)
    tosac("check", model, "-i", tmp_path / "x.npy", "--tolerance=1e-4", status=1)
    tosac("check", model, "-i", tmp_path / "x.npy")


@pytest.mark.long
def test_check_passes_a_published_mask(tosac, shared):
    tosac("check", shared / "models/odd/selfie_segmentation.tflite")


@pytest.mark.parametrize("target", ["host", "interp"])
def test_a_stop_names_its_operator_once(tosac, saved, tmp_path, target):
    graph = Graph()
    graph.ending_in("GATHER", [graph.constant(np.float32([1, 2])), graph.input(np.int32([0]))], np.float32)
    (model := tmp_path / "model.tflite").write_bytes(serialize(graph))
    message = tosac("run", model, "--target", target, "-i", saved(np.int32([9])), status=1).stderr
    assert message.count("operator 0") == 1


def test_a_model_with_open_extents_asks_for_its_shape(tosac, tmp_path):
    graph = Graph()
    x = graph.input(np.zeros((1, 1, 1, 3), np.float32), name="image")
    graph.tensors[x].shapeSignature = [-1, -1, -1, 3]
    operands = [x, graph.constant(np.ones((2, 3, 3, 3), np.float32)), graph.constant(np.float32([0, 0]))]
    graph.ending_in("CONV_2D", operands, np.float32, table=options("Conv2D", padding=1, strideW=1, strideH=1))
    (model := tmp_path / "model.tflite").write_bytes(serialize(graph))
    message = tosac("inspect", model, status=1).stderr
    assert message.endswith('input "image" is f32[1,?,?,3]; give the shape with --shape\n')
    tosac("inspect", model, "--shape=1x8x8x3")


@pytest.mark.parametrize(
    "operation",
    [
        "tosa.reshape %x {new_shape = array<i64: 4>}",
        '"tosa.clamp"(%x) <{max_fp = 1.0 : f32, max_int = 1 : i64, min_fp = 0.0 : f32, min_int = 0 : i64}>',
        "tosa.negate %x {quantization_info = #tosa.unary_quant<input_zp = 0, output_zp = 0>}",
    ],
)
def test_text_of_tosa_0_is_called_that(tosac, tmp_path, operation):
    ty = "tensor<4xf32>"
    text = f"func.func @main(%x: {ty}) -> {ty} {{\n%y = {operation} : ({ty}) -> {ty}\nreturn %y : {ty}\n}}"
    (tmp_path / "old.mlir").write_text(text)
    assert "TOSA 0.x (line 2" in tosac("run", tmp_path / "old.mlir", status=1).stderr


def test_a_cache_that_cannot_be_made_only_costs_time(classify):
    assert answer([*classify, THROUGH_C], env={**os.environ, "TOSAC_CACHE_DIR": "/dev/null/cache"}) == "seven"


def test_the_interpreter_refuses_huge_tensors_unless_its_limit_is_raised(tosac, monkeypatch):
    run = ("run", "op:abs", "--dtype=i8", "--target=interp", "--shape")
    assert "i8[4097,4096] is past the interpreter's limit" in tosac(*run, "4097x4096", status=1).stderr
    for limit, status in [("99", 1), ("many", 1), ("100", 0)]:
        monkeypatch.setenv("TOSAC_INTERP_ELEMENTS", limit)
        tosac(*run, "100", status=status)


WHILE_POSITIVE = """
!t = tensor<i32>
func.func @main(%x: !t) -> !t {
  %result = "tosa.while_loop"(%x) ({
  ^bb0(%a: !t):
    %zero = "tosa.const"() <{values = dense<0> : !t}> : () -> !t
    %positive = tosa.greater %a, %zero : (!t, !t) -> tensor<i1>
    tosa.yield %positive : tensor<i1>
  }, {
  ^bb0(%a: !t):
    tosa.yield %a : !t
  }) : (!t) -> !t
  return %result : !t
}
"""


@pytest.mark.parametrize("target", ["host", "interp"])
def test_a_timeout_stops_an_endless_loop(tosac, tmp_path, target):
    model, samples, result = tmp_path / "loop.mlir", tmp_path / "samples.npy", tmp_path / "result.npy"
    model.write_text(WHILE_POSITIVE)
    command = [tosac, "run", model, "--target", target, "--input", samples, "--output", result]
    np.save(samples, np.int32([-3, 1]))
    stopped = subprocess.run([*command, "--timeout=1"], capture_output=True, text=True, timeout=60)
    assert (stopped.returncode, stopped.stderr) == (
        1,
        "error: sample 1 took longer than the timeout of 1 s\n",
    )
    assert not result.exists()
    np.save(samples, np.int32([-3, 0]))
    subprocess.run([*command, "--timeout=60"], check=True)
    assert np.load(result).tolist() == [-3, 0]
