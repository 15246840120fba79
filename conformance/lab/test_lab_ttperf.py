"""`tosac ttperf` beside the real ttperf, both driving a stand-in for tt-metal's profiler."""

import contextlib
import csv
import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

STAND_IN = Path(__file__).parent / "stand_in"

TESTS = """
import os, time, pytest

def launch(name, device, nanoseconds):
    with open(os.environ["STAND_IN_KERNELS"], "a") as kernels:
        print(name, device, nanoseconds, sep=",", file=kernels)

@pytest.fixture
def broken():
    launch("Setup", 0, 9)
    raise RuntimeError

def test_passes():
    launch("Matmul", 0, 1200)
    launch("Add", 0, 34)

def test_fails():
    launch("Matmul", 0, 500)
    assert False

def test_errs(broken): ...

def test_launches_nothing(): ...

@pytest.mark.parametrize("size", [1, pytest.param(2, marks=pytest.mark.skip)])
def test_skips(size):
    launch("Add", 0, size)

@pytest.mark.parametrize("size", [32, 64])
def test_sizes(size):
    launch("Add", 0, size * 10)
    assert size < 64

@pytest.mark.parametrize("text", ["a (1, 2)", "'; touch leaked; $(touch leaked)"])
def test_odd_ids(text):
    launch("Add", 0, len(text))

def test_two_devices():
    launch("Matmul", 0, 100)
    launch("Matmul", 1, 130)

def test_slower_each_time():
    with open("runs", "a") as runs:
        runs.write("x")
        launch("Add", 0, 10 ** runs.tell())

def test_hangs():
    with open("pid", "w") as pid:
        pid.write(str(os.getpid()))
    time.sleep(600)
"""


@pytest.fixture
def outside(tmp_path, monkeypatch):
    """An empty working directory, in which `python3` is this interpreter."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    return tmp_path


@pytest.fixture
def checkout(outside, monkeypatch):
    root = outside / "tt-metal"
    shutil.copytree(STAND_IN / "tracy", root / "tools/tracy")
    (root / "test_ops.py").write_text(TESTS)
    monkeypatch.chdir(root)
    monkeypatch.setenv("PYTHONPATH", str(STAND_IN / "device"))
    return root


def scraped(output):
    """The lines that scripts read."""
    return re.findall(r"^ *(?:Status: .*|DEVICE KERNEL DURATION .*|\[\d+\] .*)$", output, re.MULTILINE)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("test_ops.py::test_passes", "DEVICE KERNEL DURATION [ns] total: 1234.00 ns"),
        ("mine pytest test_ops.py::test_fails --no-split", "Status: FAILED"),
        ("test_ops.py::test_errs --no-split", "Status: ERROR"),
        ("test_ops.py::test_sizes", "    DEVICE KERNEL DURATION [ns]: 640.00 ns"),
        ("test_ops.py::test_sizes --no-split", "DEVICE KERNEL DURATION [ns] total: 960.00 ns"),
        ("test_ops.py::test_sizes[32]", "Status: PASSED"),
    ],
)
def test_result_lines_and_status_are_those_of_ttperf(tosac, checkout, arguments, expected):
    real = subprocess.run(["ttperf", *arguments.split()], capture_output=True, text=True)
    ours = tosac("ttperf", *arguments.split(), status=real.returncode)
    assert expected in scraped(ours.stdout)
    assert scraped(ours.stdout) == scraped(real.stdout)
    assert "tt-metal's profiler" in ours.stderr


def test_a_checkout_on_the_python_path_with_only_the_script(tosac, checkout, monkeypatch):
    (checkout / "tools/tracy/__main__.py").rename(checkout / "tools/tracy/main.py")
    monkeypatch.chdir(checkout.parent)
    monkeypatch.setenv("PYTHONPATH", str(checkout))
    done = tosac("ttperf", "tt-metal/test_ops.py::test_two_devices", "--no-split", "--output-dir", "kept")
    assert "total: 230.00 ns\nWith 2 devices merged: 130.00 ns" in done.stdout
    assert [path.name for path in Path("kept").iterdir()] == ["ops_perf_results_test_two_devices.csv"]


def test_case_ids_stay_text_in_the_profilers_shell(tosac, checkout):
    report = json.loads(tosac("ttperf", "test_ops.py::test_odd_ids", "--json").stdout)
    assert [case["total_ns"] for case in report["cases"]] == [8, 32]
    assert report["total_ns"] is None and not (checkout / "leaked").exists()


def test_repeats_give_the_median_and_reach_the_database(tosac, checkout, stored):
    done = tosac(
        "ttperf", "test_ops.py::test_slower_each_time", "--no-split", "--repeat", 3, "--db", "lab.db"
    )
    assert scraped(done.stdout) == ["Status: PASSED", "DEVICE KERNEL DURATION [ns] total: 100.00 ns"]
    assert stored("lab.db") == {"test_ops.py::test_slower_each_time": 100}


def test_a_timeout_ends_the_test_in_its_own_session(tosac, checkout):
    done = tosac("ttperf", "test_ops.py::test_hangs", "--no-split", "--timeout", 4, status=1)
    assert scraped(done.stdout) == ["Status: TIMEOUT"]
    stat = Path("/proc", (checkout / "pid").read_text(), "stat")
    # A killed process takes a moment to go.
    deadline = time.monotonic() + 20
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        while ") Z " not in stat.read_text():
            assert time.monotonic() < deadline, "the test's process is still there"
            time.sleep(0.05)


def test_no_report_is_no_result(tosac, checkout):
    done = tosac("ttperf", "test_ops.py::test_launches_nothing", "--no-split", status=1)
    assert scraped(done.stdout) == ["Status: ERROR (no CSV)"]


def test_a_named_operator_takes_flags_over_the_defaults_file(tosac, checkout):
    (checkout.parent / ".ttperf.yaml").write_text("shape: 1,1,8,8\ndtype: int32\nlayout: rm\n")
    case = json.loads(tosac("ttperf", "add", "--dtype", "fp32", "--l1", "--json").stdout)["cases"][0]
    assert case["total_ns"] == 64
    assert "float32_row_major_l1" in Path(case["csv"]).read_text()
    assert "Status: FAILED" in tosac("ttperf", "wrong_neg", "--dtype", "bf16", status=1).stdout


@pytest.mark.parametrize("arguments", ["add -k x", "add --shape 1,x", "add --layout rows", "a.py b.py"])
def test_wrong_usage(tosac, outside, arguments):
    assert tosac("ttperf", *arguments.split(), status=2).stdout == ""


def test_elsewhere_a_named_operator_is_tosacs(tosac, outside):
    done = tosac("ttperf", "gelu", "--shape", "64,64", "--output-dir", "kept")
    assert "tosac's kernels" in done.stderr and "shape=(64, 64), dtype=bfloat16" in done.stdout
    total = float(re.search(r"DEVICE KERNEL DURATION \[ns\] total: ([\d.]+) ns", done.stdout)[1])
    saved = json.loads(tosac("profile", "kept/ops_perf_results_test_gelu.csv", "--json").stdout)
    assert 0 < total == pytest.approx(saved["total_ns"], abs=0.01)


def test_elsewhere_a_test_reports_the_kernels_that_it_ran(tosac, outside):
    Path("test_ours.py").write_text(
        "import numpy as np, pytest, tosac\n"
        "@pytest.mark.parametrize('calls', [0, 3])\n"
        "def test_add(calls):\n"
        "    x = np.ones(5000, np.float32)\n"
        "    assert all((tosac.ops.add(x, x) == 2).all() for _ in range(calls))\n"
    )
    none, three = json.loads(tosac("ttperf", "test_ours.py", "--json", "--output-dir", ".", status=1).stdout)[
        "cases"
    ]
    assert (none["status"], three["status"]) == ("ERROR (no CSV)", "PASSED")
    rows = list(csv.DictReader(Path(three["copied_to"]).read_text().splitlines()))
    assert [row["OP CODE"] for row in rows] == ["add"] * 3
    assert sum(float(row["DEVICE KERNEL DURATION [ns]"]) for row in rows) == three["total_ns"] > 0


def test_a_skipped_case_is_no_result_and_no_failure(tosac, checkout):
    printed = tosac("ttperf", "test_ops.py::test_skips", "--db", "lab.db", status=1).stdout
    assert "Status: SKIPPED" in printed
    [run] = json.loads(tosac("track", "export", "--db", "lab.db").stdout)["runs"]
    assert [result["benchmark"] for result in run["results"]] == ["test_ops.py::test_skips[1]"]
