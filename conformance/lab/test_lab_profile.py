"""`tosac profile` on models. How its times compare with `bench` is in benchmarks/lab.py."""

import json
import re

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from tflite_builder import Graph, options, serialize


@pytest.fixture(scope="module")
def kws(shared):
    return shared / "models/int8/kws_ref_model.tflite"


@pytest.fixture
def profile(tosac):
    return lambda *arguments: json.loads(tosac("profile", *arguments, "--seconds", 0, "--json").stdout)


@pytest.mark.parametrize("target", ["host", "interp"])
def test_kernels_carry_the_models_own_names(profile, kws, target):
    litert = Interpreter(str(kws), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    names = {tensor["index"]: tensor["name"] for tensor in litert.get_tensor_details()}
    layers = {(op["index"], op["op_name"], names[op["outputs"][0]]) for op in litert._get_ops_details()}
    found = profile(kws, "--target", target)
    assert (
        {layer for layer in layers if layer[0] == 0}
        <= {(op["id"], op["operator"], op["name"]) for op in found["ops"]}
        <= layers
    )
    assert found["total_ns"] == sum(op["duration_ns"] for op in found["ops"]) > 0


def test_rates_stand_beside_measured_roofs_that_are_kept(profile, kws):
    found = profile(kws)
    # One 10x4 convolution, four pairs of a 3x3 depthwise and a 1x1 one, and a dense layer.
    assert sum(op["macs"] for op in found["ops"]) == 125 * 64 * (40 + 4 * (9 + 64)) + 64 * 12
    integer = next(roof["gmacs"] for roof in found["roofs"]["compute"] if roof["name"] == "integer")
    largest = max(found["ops"], key=lambda op: op["macs"])
    assert largest["roofline"]["of_roof"] == pytest.approx(largest["macs"] / largest["duration_ns"] / integer)
    assert largest["roofline"]["bound"] == "compute"
    assert found["roofs"]["memory"][-1]["name"] == "DRAM"
    assert profile(kws)["roofs"] == found["roofs"]


def test_an_uneven_split_is_reported(tosac, profile, tmp_path):
    path = tmp_path / "dense.tflite"

    def tiles_with(rows):
        graph = Graph()
        operands = [
            graph.input(np.zeros((rows, 8192), np.float32)),
            graph.constant(np.ones((16, 8192), np.float32)),
            -1,
        ]
        graph.output(graph.tensor(np.float32))
        graph.operator("FULLY_CONNECTED", operands, graph.outputs, options("FullyConnected"))
        path.write_bytes(serialize(graph))
        return re.findall(r"(\d+) tasks", tosac("compile", path, "--emit", "loops").stdout)

    # A tile's height is the target's choice.
    assert any(tiles_with(7 * height) == ["7"] for height in range(32, 0, -1))
    [op] = profile(path, "--threads", 2)["ops"]
    assert op["cores"]["cause"] == "7 tiles over 2 cores"
    assert sum(piece["tiles"] for piece in op["slices"]) == 7


def test_an_emulators_counts_go_down_to_loops_and_are_not_called_time(tosac, profile, shared):
    model = [shared / "models/int8/micro_speech_quantized.tflite", "--target", "cortex-m4"]
    whole = json.loads(tosac("bench", *model, "--json").stdout)["instructions"]
    found = profile(*model)
    assert found["total_instructions"] == pytest.approx(whole, rel=0.05)
    assert '_ns"' not in json.dumps(found) and "gmacs" not in json.dumps(found)
    loops = [
        (part, op) for op in profile(*model, "--instrument", "loops")["ops"] for part in op.get("parts", [])
    ]
    assert loops and all(
        0 < part["duration_instructions"] <= op["duration_instructions"] for part, op in loops
    )


def test_bench_and_profile_record_into_one_database(tosac, kws, tmp_path, stored):
    flags = [kws, "--seconds", 0, "--json", "--db", tmp_path / "lab.db"]
    bench, profile = (json.loads(tosac(command, *flags).stdout) for command in ("bench", "profile"))
    values = stored(tmp_path / "lab.db")
    assert values[kws.name] == pytest.approx(1000 * bench["median_us"])
    assert values[f"{kws.name}/total"] == profile["total_ns"]


def test_winograd_counts_its_own_multiplications_and_roofs_need_no_compiler(profile, tmp_path, monkeypatch):
    graph = Graph()
    shapes = [(1, 32, 32, 32), (32, 3, 3, 32), (32,)]
    image, *constants = (np.random.default_rng(0).random(shape, np.float32) for shape in shapes)
    table = options("Conv2D", strideH=1, strideW=1)
    graph.ending_in("CONV_2D", [graph.input(image), *map(graph.constant, constants)], np.float32, table=table)
    (tmp_path / "layer.tflite").write_bytes(serialize(graph))
    monkeypatch.setenv("CC", "false")
    found = profile(tmp_path / "layer.tflite", "--measure-roofs")
    layer = max(found["ops"], key=lambda op: op["macs"])
    assert layer["roofline"]["gmacs"] * layer["duration_ns"] == pytest.approx(layer["macs"] * 4 / 9)
    assert [roof["name"] for roof in found["roofs"]["compute"]] == ["f32", "integer"]
