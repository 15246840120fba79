"""The commands, on .onnx files."""

import json
import re

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx_cases import CASES
from onnx_support import Graph, assert_same, parse, reference, session
from test_onnx_shapes import MODELS

RNG = np.random.default_rng(0)


@pytest.fixture
def network(tmp_path):
    model = parse("""main (float[batch, 8, height, width] x) => (float[batch, 16, rows, columns] y) {
        a = Conv<pads = [1, 1, 1, 1]>(x, w)  b = Relu(a)  c = Conv(b, v)  d = Add(c, x)
        pool = GlobalAveragePool(d)  gate = Sigmoid(pool)  e = Mul(d, gate)  f = Concat<axis = 1>(e, b)
        g = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(f)  y = Softmax<axis = 1>(g) }""")
    for name, shape in {"w": (8, 8, 3, 3), "v": (8, 8, 1, 1)}.items():
        model.graph.initializer.append(numpy_helper.from_array(RNG.normal(0, 0.2, shape).astype("f"), name))
    onnx.save(model, tmp_path / "network.onnx")
    np.save(tmp_path / "x.npy", RNG.normal(size=(2, 8, 6, 10)).astype("f"))
    return tmp_path / "network.onnx"


def test_shapes_come_from_the_inputs(tosac, network, tmp_path):
    given = [network, "--input", f"x={tmp_path}/x.npy"]
    tosac("run", *given, "--output", tmp_path / "y.npy")
    assert_same(
        [np.load(tmp_path / "y.npy")], reference(str(network)).run(None, {"x": np.load(tmp_path / "x.npy")})
    )
    assert json.loads(tosac("bench", *given, "--seconds=0.01", "--json").stdout)["min_us"] > 0
    assert "agrees" in tosac("check", *given, "--layers").stdout


@pytest.mark.parametrize("target", ["cortex-m4", "gpu", "opencl"])
def test_other_targets_take_a_shape(tosac, network, tmp_path, monkeypatch, target):
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path))
    monkeypatch.setenv("TOSAC_ADAPTER", "software")
    given = [network, "--shape=2x8x6x10", "--target", target]
    form, file = {"cortex-m4": ("c", "*.h"), "gpu": ("wgsl", "*.wgsl"), "opencl": ("opencl", "*.cl")}[target]
    tosac("compile", *given, "--emit", form, "-o", tmp_path / "out")
    assert list((tmp_path / "out").glob(file))
    tosac("run", *given, "-i", tmp_path / "x.npy", "-o", tmp_path / "y.npy")
    assert_same(
        [np.load(tmp_path / "y.npy")], reference(str(network)).run(None, {"x": np.load(tmp_path / "x.npy")})
    )


def test_a_shape_exports_as_tosa(tosac, network, tmp_path):
    tosac(
        "compile",
        network,
        "--shape=2x8x6x10",
        "--emit=tosa",
        "--allow=float-rounding",
        "-o",
        tmp_path / "m.tosa",
    )
    tosac("run", tmp_path / "m.tosa", "-i", tmp_path / "x.npy", "-o", tmp_path / "y.npy")
    assert_same(
        [np.load(tmp_path / "y.npy")], reference(str(network)).run(None, {"x": np.load(tmp_path / "x.npy")})
    )


def test_a_profile_names_the_models_operators(tosac, network):
    assert "MaxPool" in tosac("profile", network, "--shape=1x8x4x4", "--seconds=0.01").stdout


def test_a_trace_keeps_the_models_layers(tosac, network, tmp_path):
    tosac("trace", "--db", tmp_path / "lab.db", "add", network, "--shape=1x8x4x4")
    assert "network" in tosac("trace", "--db", tmp_path / "lab.db", "list").stdout


def test_inspect_names_open_extents(tosac, network):
    assert "f32[batch,8,height,width]" in tosac("inspect", network).stdout
    assert json.loads(tosac("inspect", network, "--json").stdout)["inputs"][0]["shape"][:2] == ["batch", 8]
    described = json.loads(tosac("inspect", network, "--shape=1x8x4x4", "--json").stdout)
    assert (described["outputs"][0]["shape"], described["macs"]) == ([1, 16, 2, 2], 16 * 64 * 10)


def test_transposes_are_left_only_at_the_ends(tosac, network):
    text = tosac("compile", network, "--shape=2x8x6x10", "--emit=mlir", "--allow=float-rounding").stdout
    assert len(set(re.findall(r"tosa\.transpose\W+(%\d+)", text))) == 2


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ([], 'a shape must be given for "x" f32[batch,8,height,width]'),
        (["--shape=1x7x4x4"], "was given f32[1,7,4,4]"),
        (["--shape=z=1x8x4x4"], 'a shape was given for "z"'),
    ],
)
def test_shapes_that_do_not_fit_are_named(tosac, network, flags, complaint):
    assert complaint in tosac("run", network, *flags, status=1).stderr


def test_extents_that_depend_on_data_run_but_do_not_export(tosac, tmp_path):
    onnx.save(parse(MODELS["two cuts"]), path := tmp_path / "cuts.onnx")
    np.save(tmp_path / "x.npy", x := np.float32([[4, -1, 0.25], [0, 9, -2]]))
    tosac("run", path, "-i", tmp_path / "x.npy", "--output-dir", tmp_path)
    assert_same(
        [np.load(tmp_path / f"{name}.npy") for name in ("y", "again")],
        reference(str(path)).run(None, {"x": x}),
    )
    assert (
        json.loads(tosac("bench", path, "-i", tmp_path / "x.npy", "--seconds=0.01", "--json").stdout)[
            "graphs"
        ]
        == 3
    )
    refusal = tosac("compile", path, "--shape=2x3", "--emit=c", "-o", tmp_path / "c", status=1).stderr
    assert "NonZero: a count computed at run time" in refusal


def test_a_quantized_model_exports_as_integer_tosa(tosac, tmp_path):
    graph = Graph(np.random.default_rng(1))
    (path := tmp_path / "m.onnx").write_bytes(graph.model(CASES["integer_layers"](graph)[0]))
    tosac("compile", path, "--emit=tosa", "--allow=nan-bits", "-o", tmp_path / "m.tosa")
    for name, value in graph.feed.items():
        np.save(tmp_path / f"{name}.npy", value.view(np.int8))
    inputs = [f"--input={tmp_path / name}.npy" for name in graph.feed]
    tosac("run", tmp_path / "m.tosa", *inputs, "-o", tmp_path / "y.npy")
    (expected,) = reference(str(path)).run(None, graph.feed)
    assert_same(np.load(tmp_path / "y.npy").view(expected.dtype), expected)


def test_a_rows_bits_do_not_depend_on_its_batch(tosac, tmp_path):
    model = parse("main (float[batch, 600] x) => (float[batch, 500] y) { y = MatMul(x, w) }")
    model.graph.initializer.append(numpy_helper.from_array(RNG.normal(size=(600, 500)).astype("f"), "w"))
    onnx.save(model, path := tmp_path / "m.onnx", save_as_external_data=True, location="weights")
    np.save(tmp_path / "x.npy", x := RNG.normal(size=(3, 600)).astype("f"))
    tosac("run", path, "-i", tmp_path / "x.npy", "-o", tmp_path / "y.npy")
    expected, mine = reference(str(path)).run(None, {"x": x}), session(str(path))
    assert_same([np.load(tmp_path / "y.npy")], expected)
    assert np.array_equal(mine.run(None, {"x": x[1:2]})[0], np.load(tmp_path / "y.npy")[1:2])
