"""The launcher: the same bits everywhere, counts, logs, and failures that name their layer."""

import functools
import json
import os
import signal
import subprocess
import time

import numpy as np
import pytest
from tflite_builder import Graph, Quant, options, serialize

EMULATED = {
    "aarch64": "instructions",
    "hexagon": "packets",
    "cortex-m4": "instructions",
    "cortex-m55": "instructions",
    "riscv32": "instructions",
}
SECOND_LAYER = 'in operator 1 (FULLY_CONNECTED "second")'
M4_BOARD = "exec:qemu-system-arm -M mps2-an386 -nodefaults -display none -nic none -semihosting -kernel"


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Three dense layers, which are quick to compile and cannot be fused."""
    graph, weights = Graph(), np.arange(16, dtype=np.int8).reshape(4, 4)
    value = graph.input(np.zeros((1, 4), np.int8), Quant())
    for name in ("first", "second", "third"):
        operands, value = (
            [value, graph.constant(weights, Quant(0.25)), -1],
            graph.tensor(np.int8, Quant(), name=name),
        )
        graph.operator("FULLY_CONNECTED", operands, [value], options("FullyConnected"))
    graph.output(value)
    path = tmp_path_factory.mktemp("models") / "tiny.tflite"
    path.write_bytes(serialize(graph))
    return path


@pytest.fixture(scope="session")
def planted(tosac, tiny):
    """Flags for a runner that executes a C statement as the second dense layer starts."""

    @functools.cache
    def layer(target):
        report = tosac("bench", tiny, "--target", target, "--instrument=ops", "--json", "--seconds=0").stdout
        names = [
            [source["name"] for source in probe["sources"][:1]] for probe in json.loads(report)["probes"]
        ]
        return names.index(["second"])

    def flags(statement, target="generic"):
        hook = f"-DTOSAC_LAYER_HOOK(layer)=if (layer == {layer(target)}) {{ {statement} }}"
        return ["--target", target, f"--cflags='{hook}'"]

    return flags


@pytest.fixture
def stack(tmp_path):
    """Three samples for the recurrent model."""
    np.save(tmp_path / "steps.npy", np.random.default_rng(0).integers(-128, 128, (3, 1, 28, 28), np.int8))
    return tmp_path / "steps.npy"


def test_doctor_finds_every_emulated_target(tosac):
    report = json.loads(tosac("doctor", "--json").stdout)
    gpus = {entry["target"] for entry in report["adapters"] if entry["class"] == "software"}
    assert gpus == {"gpu", "opencl"}
    assert EMULATED.keys() | gpus <= {entry["target"] for entry in report["targets"] if entry["works"]}


@pytest.mark.parametrize("target", EMULATED)
def test_an_emulator_gives_the_interpreters_bits(tosac, digits, target):
    assert f"{target} agrees" in tosac("check", digits, "--target", target).stdout


@pytest.mark.parametrize(("target", "unit"), EMULATED.items())
def test_an_emulator_reports_counts_and_probes_add_up_to_them(tosac, digits, target, unit):
    command = ["bench", digits, "--target", target, "--json"]
    plain, probed = (json.loads(tosac(*command, *flags).stdout) for flags in ([], ["--instrument=ops"]))
    assert not any(key.endswith("_us") for key in plain) and "probes" not in plain
    assert sum(probe[unit] for probe in probed["probes"]) == pytest.approx(plain[unit], rel=0.05)


@pytest.mark.parametrize(("target", "unit"), [("cortex-m4", "instructions"), ("host", "ns")])
def test_loops_are_measured_inside_their_layers(tosac, digits, target, unit):
    flags = ["--target", target, "--instrument=loops", "--seconds=0", "--json"]
    layers = json.loads(tosac("bench", digits, *flags).stdout)["probes"]
    loops = [(loop, layer) for layer in layers for loop in layer["loops"] if loop["entries"]]
    assert loops and all(0 < loop[unit] <= layer[unit] for loop, layer in loops)
    printed = tosac("compile", digits, "--target", target, "--emit=loops").stdout
    assert all(f"{loop['name'].replace('loop', 'for')} in" in printed for loop, _ in loops)


@pytest.mark.parametrize(("target", "unit"), EMULATED.items())
def test_the_counter_counts_what_it_claims(tosac, tiny, planted, target, unit):
    """A thousand more no-ops are a thousand more instructions, or packets."""
    counts = []
    for repeats in (100, 1100):
        flags = planted('__asm__ volatile("' + repeats * "nop\\n" + '");', target)
        counts.append(json.loads(tosac("bench", tiny, *flags, "--instrument=ops", "--json").stdout)[unit])
    assert counts[1] - counts[0] == pytest.approx(1000, abs=20)


@pytest.mark.parametrize("target", EMULATED)
def test_an_emulated_crash_names_its_layer(tosac, tiny, planted, target):
    message = tosac(
        "run", tiny, *planted("*(volatile int *)0xfffffff0u = *(volatile int *)4;", target), status=1
    ).stderr
    assert "crashed" in message and SECOND_LAYER in message


def test_an_emulated_hang_names_its_layer(tosac, tiny, planted):
    message = tosac("run", tiny, *planted("for (;;);", "cortex-m4"), "--timeout=1", status=1).stderr
    assert "hung" in message and SECOND_LAYER in message


@pytest.mark.parametrize(
    "flags",
    [
        ["--target=cortex-m4"],
        ["--target=cortex-m4", "--device", M4_BOARD],
        ["--target=aarch64", "--device=exec:qemu-aarch64"],
    ],
    ids=["emulator", "board script", "Linux program"],
)
def test_state_lasts_on_a_device(tosac, shared, stack, flags):
    model = shared / "models/wide/trained_lstm_int8.tflite"
    assert "on 3 of 3" in tosac("check", model, "-i", stack, "--keep-state", *flags).stdout


def test_a_hexagon_runner_works_through_a_script(tosac, tiny):
    flags = ["--target=hexagon", "--device=exec:qemu-hexagon"]
    assert "agrees" in tosac("check", tiny, *flags).stdout
    assert "min_cycles" in json.loads(tosac("bench", tiny, *flags, "--seconds=0", "--json").stdout)


def test_soft_floats_and_a_boards_own_addresses(tosac, tiny):
    flags = ["--target=cortex-m4", "--float-abi=soft", "--cflags=-Wl,--defsym=TOSAC_RAM=0x21000000"]
    assert "agrees" in tosac("check", tiny, *flags, "--device", M4_BOARD).stdout


def test_riscvs_own_fused_multiply_add_gives_the_hosts_bits(tosac, tmp_path):
    for target in ("host", "riscv32"):
        tosac("run", "op:erf", "--shape=4000", "--target", target, "--output", tmp_path / f"{target}.npy")
    assert (tmp_path / "riscv32.npy").read_bytes() == (tmp_path / "host.npy").read_bytes()


@pytest.mark.parametrize("target", ["hexagon", "riscv32"])
def test_the_launchers_own_arithmetic_is_correctly_rounded(tosac, tmp_path, target):
    """They have no C library here, so the launcher brings division, roots and rounding."""
    rng = np.random.default_rng(0)
    edges = np.float32([0, -0.0, np.inf, -np.inf, np.nan, 1e-45, 3e38, 0.5, -0.5, 1.5, -2.5, 8388607.5])
    x, y = rng.integers(0, 1 << 32, (2, 4000), np.uint32).view(np.float32)
    x = np.concatenate([x, np.repeat(edges, len(edges)), rng.normal(0, 9, 500)], dtype=np.float32)
    y = np.concatenate([y, np.tile(edges, len(edges)), rng.normal(0, 9, 500)], dtype=np.float32)
    graph = Graph()
    operands = [graph.input(x), graph.input(y)]
    with np.errstate(all="ignore"):
        expected = {
            "DIV": np.clip(x / y, np.finfo(np.float32).min, np.finfo(np.float32).max),  # As LiteRT limits it.
            "SQRT": np.sqrt(x),
            "FLOOR": np.floor(x),
            "CEIL": np.ceil(x),
            "ROUND": np.rint(x),
        }
    for name in expected:
        graph.output(graph.tensor(np.float32, name=name))
        table = options("Div") if name == "DIV" else None
        graph.operator(name, operands if table else operands[:1], graph.outputs[-1:], table)
    (tmp_path / "m.tflite").write_bytes(serialize(graph))
    np.save(tmp_path / "x.npy", x)
    np.save(tmp_path / "y.npy", y)
    inputs = ["-i", tmp_path / "x.npy", "-i", tmp_path / "y.npy"]
    tosac("run", tmp_path / "m.tflite", "--target", target, *inputs, "--output-dir", tmp_path)
    for name, values in expected.items():
        np.testing.assert_array_equal(np.load(tmp_path / f"{name}.npy"), values, err_msg=name)


def test_a_models_own_check_is_reported_from_a_device(tosac, shared):
    model = shared / "models/int16/transpose_conv3.tflite"
    here, there = (tosac("run", model, *flags, status=1).stderr for flags in ([], ["--device=exec:env"]))
    assert here == there


def test_the_log_has_levels_and_a_file(tosac, tiny, planted, tmp_path):
    flags = [*planted('tosac_log(1, "warm"); tosac_log(2, "fine");'), "--device=exec:env"]
    shown = tosac("run", tiny, *flags, "--log-file", tmp_path / "log").stderr
    assert "device warning: warm" in shown and "fine" not in shown
    assert "device info: fine" in (tmp_path / "log").read_text()
    assert "device info: fine" in tosac("run", tiny, *flags, "--log-level=info").stderr


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (["--target=hexagon", "--device=adb://phone"], "vendor's RPC"),
        (["--target=cortex-m4", "--device=adb://phone"], "has no shell"),
        (["--target=cortex-m4", "--device=local"], "lacks the instructions"),
        (["--target=cortex-m4", "--threads=2"], "allow one"),
        (["--target=generic", "--device=qemu"], "the emulator is for"),
        (["--target=generic", "--device=exec:false"], "ended with status 1 before the runner started"),
        (["--target=generic", "--device=adb://absent"], "device 'absent' not found"),
    ],
)
def test_an_unsuitable_device_is_refused_with_the_reason(tosac, tiny, adb, flags, reason):
    assert reason in tosac("run", tiny, *flags, status=1).stderr


def test_a_remote_device_runs_checks_and_times(tosac, tiny, remote):
    flags = ["--target=generic", "--device", remote.name]
    assert "agrees" in tosac("check", tiny, *flags).stdout
    report = json.loads(tosac("bench", tiny, *flags, "--seconds=0", "--json").stdout)
    assert report["min_us"] > 0 and report["device"] == remote.name
    assert not list(remote.storage.iterdir())


@pytest.mark.parametrize(
    ("statement", "complaint"),
    [("__builtin_trap();", "crashed (illegal instruction)"), ("for (;;);", "hung")],
)
def test_a_remote_failure_names_its_layer(tosac, tiny, planted, remote, statement, complaint):
    message = tosac("run", tiny, *planted(statement), "--device", remote.name, "--timeout=1", status=1).stderr
    assert complaint in message and SECOND_LAYER in message
    assert not list(remote.storage.iterdir())


def test_a_lost_connection_names_its_layer(tosac, tiny, planted, remote):
    flags = planted('tosac_log(1, "pull the cable"); sleep(3);')
    with subprocess.Popen(
        [tosac, "run", tiny, *flags, "--device", remote.name], stderr=subprocess.PIPE, text=True
    ) as run:
        assert any("pull the cable" in line for line in run.stderr)
        time.sleep(0.1)
        os.kill(int(remote.link.read_text()), signal.SIGKILL)
        message = run.stderr.read()
    assert run.returncode == 1 and f"lost its connection {SECOND_LAYER}" in message
    assert not list(remote.storage.iterdir())
