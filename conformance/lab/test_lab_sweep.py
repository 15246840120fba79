"""Traces, sweeps and coverage, from the command line."""

import json
import shlex
import sqlite3
import subprocess
import sys
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from tflite_builder import RELU6, Graph, options, serialize


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Each test has a working directory, and so a database, of its own."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TOSAC_DB", raising=False)
    monkeypatch.setenv("TOSAC_COMMIT", "c0ffee")


@pytest.fixture
def ask(tosac):
    return lambda *arguments, status=0: json.loads(tosac(*arguments, "--json", status=status).stdout)


def counts(coverage):
    return tuple(coverage[key] for key in ("configurations", "exact", "exercised", "differing", "missing"))


def write(name, text):
    Path(name).write_text(text)
    return name


@pytest.fixture
def model():
    """Seven distinct configurations, the first of them twice."""
    graph = Graph()
    for operator, dtype, shapes, table in [
        ("ADD", np.float32, [(4, 8), (4, 8)], options("Add")),
        ("ADD", np.float32, [(4, 8), (4, 8)], options("Add")),
        ("MUL", np.float32, [(4, 8), (4, 8)], options("Mul")),
        ("ADD", np.float32, [(2, 5), (2, 5)], options("Add")),
        ("ADD", np.float32, [(4, 8), (4, 8)], options("Add", fusedActivationFunction=RELU6)),
        ("MUL", np.float32, [(4, 8), (1, 8)], options("Mul")),
        ("ADD", np.int32, [(4, 8), (4, 8)], options("Add")),
        ("TANH", np.float32, [(4, 8)], None),
    ]:
        result = graph.tensor(dtype)
        graph.operator(operator, [graph.input(np.zeros(shape, dtype)) for shape in shapes], [result], table)
        graph.output(result)
    Path("small.tflite").write_bytes(serialize(graph))
    return "small.tflite"


def test_a_trace_counts_the_operators_that_litert_lists(tosac, ask, shared):
    path = shared / "models/int8/vww_96_int8.tflite"
    tosac("trace", "add", path)
    assert "0 are new" in tosac("trace", "add", path).stdout
    traced = Counter()
    for entry in ask("trace", "list"):
        traced[entry["operator"].upper()] += entry["models"][path.name]
    litert = Interpreter(str(path), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    assert traced == Counter(op["op_name"] for op in litert._get_ops_details())


def test_a_grid_has_its_known_coverage(tosac, ask, model):
    tosac("trace", "add", model)
    grid = write("grid.toml", 'operators = ["add", "multiply", "abs"]\ntypes = ["f32"]\nshapes = ["4x8"]')
    unrun = ask("sweep", "coverage", "--tests", grid)
    assert counts(unrun) == (7, 2, 5, 3, 2)
    gaps = {(gap["operator"], gap["signature"].split()[0]): gap for gap in unrun["gaps"]}
    assert gaps["mul", "f32[4,8]"]["differences"] == [
        {"field": "inputs[1].shape", "category": "shape", "model": [1, 8], "test": [4, 8]}
    ]
    assert gaps["add", "f32[4,8]"]["differences"][-1]["model"] == ["add", "clamp"]
    assert {key for key, gap in gaps.items() if not gap["nearest_test"]} == {
        ("add", "i32[4,8]"),
        ("tanh", "f32[4,8]"),
    }
    assert counts(unrun["by_operator"]["add"]) == (4, 1, 3, 2, 1)
    assert ask("sweep", "coverage", "--tests", grid, "--ignore", "shape")["exact"] == 4

    assert ask("sweep", "run", "--grid", grid)["passed"] == 3
    assert ask("sweep", "coverage", "--fail-under", 28) == unrun
    assert (
        "2 exact (28.5 %), 3 only exercised"
        in tosac("sweep", "coverage", "--fail-under", 29, status=1).stdout
    )

    write(grid, 'operators = ["abs"]\ntypes = ["f32"]\nshapes = ["4x8"]')
    tosac("sweep", "run", "--grid", grid)
    assert ask("sweep", "coverage")["exercised"] == 0


def test_a_pytest_suite_is_judged_by_what_it_ran(tosac, ask, model):
    tosac("trace", "add", model)
    suite = write(
        "test_suite.py",
        "import numpy as np, tosac\n"
        "def test_add():\n"
        "    tosac.ops.add(np.ones((2, 5), np.float32), np.ones((2, 5), np.float32))\n"
        "def test_compiles_but_does_not_run():\n"
        f"    tosac.compile({model!r})\n",
    )
    tosac("sweep", "run", "--command", f"{shlex.quote(sys.executable)} -m pytest {suite}")
    coverage = ask("sweep", "coverage")
    assert counts(coverage) == (7, 1, 3, 2, 4)
    assert {gap["nearest_test"] for gap in coverage["gaps"]} == {None, "test_suite.py::test_add"}
    assert "ran no model" in tosac("sweep", "run", "--command", "true", status=1).stdout


def test_an_export_is_swept_in_shards_without_the_model(tosac, ask, shared, stored):
    tosac(
        "trace",
        "add",
        shared / "models/int8/micro_speech_quantized.tflite",
        shared / "models/float/ad01_fp32.tflite",
    )
    tosac("trace", "export", "-o", "trace.json")
    count = len(ask("trace", "list"))
    for shard in (1, 2):
        tosac("trace", "import", "trace.json", "--db", f"{shard}.db")
        tosac("sweep", "run", "--shard", f"{shard}/2", "--db", f"{shard}.db")
        tosac("sweep", "export", "-o", f"{shard}.json", "--db", f"{shard}.db")
    tosac("sweep", "import", "1.json")
    assert ask("sweep", "coverage")["exact"] == (count + 1) // 2
    assert f"{count} results; {count // 2} are new" in tosac("sweep", "import", "1.json", "2.json").stdout
    assert counts(ask("sweep", "coverage")) == (count, count, count, 0, 0)
    assert len(stored("tosac.db")) == count and min(stored("tosac.db").values()) > 0
    assert json.loads(tosac("sweep", "export").stdout)["sweep"]["revision"]["commit"] == "c0ffee"


def compiler_with(fault):
    """A C compiler that puts `fault` at the start of the first kernel that it is given."""
    script = Path("faulty-cc").resolve()
    script.write_text(
        f"#!{sys.executable}\n"
        "import os, pathlib, re, sys\n"
        f"planted = pathlib.Path({str(script)!r} + '.planted')\n"
        "for source in (pathlib.Path(word) for word in sys.argv if word.endswith('.c')):\n"
        "    if not planted.exists():\n"
        "        planted.touch()\n"
        f"        source.write_text(re.sub(r'(int32_t end\\)\\s*{{)', r'\\1 {fault}', source.read_text()))\n"
        "os.execvp('cc', ['cc', *sys.argv[1:]])\n"
    )
    script.chmod(0o755)
    return script


@pytest.mark.parametrize(
    ("fault", "verdict"),
    [("return;", "mismatch"), ("__builtin_trap();", "crash"), ('for (;;) __asm__ volatile("");', "hang")],
)
def test_a_fault_is_one_cases_result_and_can_be_reproduced(tosac, ask, fault, verdict):
    grid = write("grid.toml", 'operators = ["add", "sub"]\ntypes = ["i32"]\nshapes = ["3x5"]')
    flags = ["--grid", grid, "--target", "generic", "--jobs", 1, "--timeout", 4 if verdict == "hang" else 100]
    add, sub = ask("sweep", "run", *flags, "--cc", compiler_with(fault), status=1)["results"]
    assert (add["verdict"], sub["verdict"]) == (verdict, "pass")
    [again] = ask(*shlex.split(add["reproduce"])[1:], status=1)["results"]
    assert (again["name"], again["verdict"]) == ("add i32 3x5", verdict)


def test_a_killed_sweep_resumes(tosac, ask):
    grid = write("grid.toml", f'operators = ["add"]\ntypes = ["f32"]\nshapes = {[[n] for n in range(1, 41)]}')
    flags = ["sweep", "run", "--grid", grid, "--target", "interp", "--seconds", "0.03"]

    def results():
        with closing(sqlite3.connect("tosac.db")) as db:
            return db.execute("SELECT sweep_case, samples FROM sweep_results").fetchall()

    tosac(*flags, "--shard", "1/40")
    with subprocess.Popen([tosac, *flags], stderr=subprocess.DEVNULL) as sweep:
        while len(results()) < 3 and sweep.poll() is None:
            time.sleep(0.01)
        sweep.kill()
    before = results()
    assert f"{len(before)} of 40 cases are done" in tosac(*flags).stderr
    assert len(results()) == 40 and set(before) < set(results())


def tracer_file(name, entries):
    operations = {}
    for operator, memory, fields in entries:
        tensor = {
            "type": "ttnn.Tensor",
            "original_shape": [1, 1, 32, 128],
            "original_dtype": "DataType.BFLOAT16",
            "memory_config": {"buffer_type": memory, "shard_spec": None, "hash": len(name)},
        }
        entry = {"arguments": {"arg0": tensor}, "executions": [{"source": name, "count": 2}], **fields}
        operations.setdefault(operator, {"configurations": []})["configurations"].append(entry)
    return write(name, json.dumps({"operations": operations}))


def test_tracer_files_are_joined_by_their_hashes(tosac, ask):
    models = [
        ("ttnn::add", "DRAM", "a"),
        ("ttnn::add", "L1", "b"),
        ("ttnn::add", "L1_SMALL", "c"),
        ("ttnn::exp", "L1", "d"),
    ]
    tests = [
        ("ttnn::add", "DRAM", "a"),
        ("ttnn::add", "DRAM", "b"),
        ("ttnn::typecast", "L1", "d"),
        ("ttnn::exp", "L1", "x"),
    ]
    master = tracer_file("master.json", [(op, memory, {"config_hash": key}) for op, memory, key in models])
    swept = tracer_file("sweep.json", [(op, memory, {"sweep_source_hash": key}) for op, memory, key in tests])
    tosac("trace", "add", master)
    coverage = ask("sweep", "coverage", "--tests", swept)
    assert counts(coverage) == (4, 1, 2, 1, 2)
    [differing] = [gap for gap in coverage["gaps"] if gap["differences"]]
    assert (differing["hash"], differing["differences"][0]["field"]) == (
        "b",
        "arg0.memory_config.buffer_type",
    )
    assert ask("sweep", "coverage", "--tests", swept, "--ignore", "memory_config")["exact"] == 2
    assert "cannot run" in tosac("sweep", "run", status=1).stderr


def test_a_bad_file_among_good_ones_stores_nothing(tosac, model):
    assert "bad.json" in tosac("trace", "add", model, write("bad.json", '{"operations": 3}'), status=1).stderr
    assert not Path("tosac.db").exists()


@pytest.mark.long
def test_every_configuration_of_the_speed_sets_passes(tosac, ask, shared):
    tosac("trace", "add", shared / "models/int8", shared / "models/float")
    done = subprocess.run([tosac, "sweep", "run"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    tosac("sweep", "coverage", "--fail-under", 100)
