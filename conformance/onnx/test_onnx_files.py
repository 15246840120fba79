"""What a file may hold, and what is refused."""

import os

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx_cases import CASES
from onnx_support import Graph, assert_same, parse, reference, session
from tosac import onnxruntime as ort

X = {"x": np.arange(6, dtype=np.float32).reshape(2, 3)}


def agrees(model: onnx.ModelProto, *feeds: dict) -> None:
    mine, theirs = session(model.SerializeToString()), reference(model.SerializeToString())
    for feed in feeds:
        assert_same(mine.run(None, feed), theirs.run(None, feed))


def with_weights(folder, location: str, **entries: str) -> str:
    model = parse("main (float[2, 3] x) => (float[2, 3] y) { y = Add(x, weights) }")
    weights = model.graph.initializer.add(name="weights", data_type=1, dims=[3], data_location=1)
    for key, value in ({"location": location} | entries).items():
        weights.external_data.add(key=key, value=value)
    folder.mkdir(exist_ok=True)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return str(folder / "model.onnx")


def test_weights_are_found_beside_the_model(tmp_path):
    (tmp_path / "data").mkdir()
    np.arange(5, dtype=np.float32).tofile(tmp_path / "data/weights.bin")
    path = with_weights(tmp_path, "data/weights.bin", offset="4", length="12")
    assert_same(session(path).run(None, X), reference(path).run(None, X))
    with pytest.raises(ort.InvalidGraph, match="loaded by its path"):
        session((tmp_path / "model.onnx").read_bytes())


def test_a_model_and_its_weights_may_both_be_links_into_one_folder(tmp_path):
    model = with_weights(tmp_path / "blobs", "weights.bin")
    np.ones(3, np.float32).tofile(tmp_path / "blobs/0123")
    (tmp_path / "snapshot").mkdir()
    (tmp_path / "snapshot/model.onnx").symlink_to(model)
    (tmp_path / "snapshot/weights.bin").symlink_to(tmp_path / "blobs/0123")
    assert_same(session(str(tmp_path / "snapshot/model.onnx")).run(None, X), [X["x"] + 1])


@pytest.mark.parametrize(
    ("location", "entries", "complaint"),
    [
        ("../outside.bin", {}, "outside the model's folder"),
        ("{top}/outside.bin", {}, "outside the model's folder"),
        ("link.bin", {}, "outside the model's folder"),
        ("pipe", {}, "not a plain file"),
        ("absent.bin", {}, "cannot read its data"),
        ("inside.bin", {"offset": "4"}, "ends at byte 16"),
        ("inside.bin", {"length": "8"}, "expected 12"),
        ("inside.bin", {"offset": "-1"}, "expected a whole number"),
    ],
)
def test_weights_elsewhere_are_refused(tmp_path, location, entries, complaint):
    path = with_weights(tmp_path / "model", location.format(top=tmp_path), **entries)
    for name in ("outside.bin", "model/inside.bin"):
        np.ones(3, np.float32).tofile(tmp_path / name)
    (tmp_path / "model/link.bin").symlink_to(tmp_path / "outside.bin")
    os.mkfifo(tmp_path / "model/pipe")
    with pytest.raises(ort.InvalidGraph, match=complaint):
        session(path)


def test_functions_take_attributes_and_call_each_other():
    header = '<domain: "own", opset_import: ["" : 21, "own" : 1]>'
    model = parse(f"""
        main (float[2, 3] x) => (float[2, 3] y) {{ a = own.Outer<slope = 0.5>(x)  y = own.Inner(a) }}
        {header} Outer <slope> (p) => (q) {{ n = Neg(p)  q = own.Inner<factor: float = @slope>(n) }}
        {header} Inner <factor: float = 0.25> (p) => (q) {{ q = LeakyRelu<alpha: float = @factor>(p) }}""")
    agrees(model, X)


def test_a_function_that_calls_itself_is_refused():
    model = parse("""main (float[2, 3] x) => (float[2, 3] y) { y = own.Again(x) }
        <domain: "own", opset_import: ["own" : 1]> Again (p) => (q) { q = own.Again(p) }""")
    with pytest.raises(ort.Fail, match="32 deep"):
        session(model.SerializeToString()).run(None, X)


def test_nodes_may_come_in_any_order_and_constants_may_be_sparse():
    model = parse("main (float[2, 3] x) => (float[2, 3] y) { y = Neg(sum)  sum = Add(x, few) }")
    values, indices = (
        numpy_helper.from_array(np.float32([5, 7]), "few"),
        numpy_helper.from_array(np.array([1, 5])),
    )
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [2, 3]))
    agrees(model, X)


def test_all_that_is_lacking_is_named_at_once():
    model = parse("main (float[2] x, string[1] s) => (float[2] y) { a = own.First(x)  y = own.Second(a) }")
    with pytest.raises(ort.NotImplemented, match=r"(?s)type string.*own\.First.*own\.Second"):
        session(model.SerializeToString())


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ("y = Relu<future = 1>(x)", 'Relu: the attribute "future"'),
        ("y = Relu(x, x)", "Relu: input 1"),
        ("y, z = Relu(x)", "Relu: output 1"),
        ("d = Cast<to = 11>(x)  y = Cast<to = 1>(d)", "Cast: the type double"),
    ],
)
def test_what_was_not_read_is_refused(body, complaint):
    model = parse(f"main (float[2, 3] x) => (float[2, 3] y) {{ {body} }}")
    with pytest.raises(ort.NotImplemented, match=complaint):
        session(model.SerializeToString()).run(None, X)


@pytest.mark.parametrize("opset", [6, 27])
def test_other_opsets_are_refused(opset):
    with pytest.raises(ort.NotImplemented, match=f"opset {opset}, outside 7 to 26"):
        session(parse("main (float[2] x) => (float[2] y) { y = Add(x, x) }", opset).SerializeToString())


def damage(model: onnx.ModelProto, rng: np.random.Generator) -> bytes:
    """Changes a number, a name or some bytes."""
    odd = int(rng.choice([0, -1, 1, 2, 7, -9, 2**31 - 1, 2**31, 2**63 - 1, -(2**63)]))
    node = model.graph.node[rng.integers(len(model.graph.node))]
    lists = [attribute.ints for attribute in node.attribute if attribute.ints]
    match rng.integers(6):
        case 0 if lists:
            numbers = lists[rng.integers(len(lists))]
            numbers[rng.integers(len(numbers))] = odd
        case 1 if node.attribute:
            node.attribute[rng.integers(len(node.attribute))].i = odd
        case 2:
            names = ["", *(port.name for port in [*model.graph.input, *model.graph.initializer])]
            node.input[rng.integers(len(node.input))] = rng.choice(names)
        case 3 if integers := [it for it in model.graph.initializer if it.data_type == 7 and it.raw_data]:
            chosen = integers[rng.integers(len(integers))]
            chosen.raw_data = np.int64(odd).tobytes() + chosen.raw_data[8:]
        case 4:
            node.op_type = rng.choice([schema.name for schema in onnx.defs.get_all_schemas()])
        case _:
            content = bytearray(model.SerializeToString())
            content[rng.integers(len(content))] = rng.integers(256)
            return bytes(content[: rng.choice([len(content), rng.integers(len(content))], p=[0.9, 0.1])])
    return model.SerializeToString()


@pytest.mark.parametrize("seeds", [range(30), pytest.param(range(30, 1000), marks=pytest.mark.long)])
def test_a_damaged_model_gives_a_result_or_an_error(seeds):
    errors = (
        ort.Fail,
        ort.InvalidArgument,
        ort.InvalidGraph,
        ort.InvalidProtobuf,
        ort.NotImplemented,
        ValueError,
    )
    refused, crashes = 0, []
    for family, build in CASES.items():
        for seed in seeds:
            graph = Graph(np.random.default_rng(seed))
            damaged = damage(onnx.load_from_string(graph.model(build(graph))), graph.rng)
            try:
                session(damaged, "interp").run(None, graph.feed)
            except errors:
                refused += 1
            except BaseException as error:
                # A panic is no `Exception`.
                crashes.append(f"{family}, seed {seed}: {error!r}")
    assert crashes == []
    assert 0 < refused < len(CASES) * len(seeds)


@pytest.mark.parametrize("external", [False, True])
def test_a_mapped_file_may_be_replaced_but_not_written_to(tmp_path, external):
    rng, path = np.random.default_rng(0), tmp_path / "model.onnx"
    model = parse("main (float[n, 600] x) => (float[n, 500] y) { y = MatMul(x, weights) }")
    model.graph.initializer.append(
        onnx.numpy_helper.from_array(rng.random((600, 500), np.float32), "weights")
    )
    onnx.save(model, path, save_as_external_data=external, location="weights.bin")
    holder = tmp_path / "weights.bin" if external else path
    one, two = ({"x": rng.random((rows, 600), np.float32)} for rows in (1, 2))
    expected = [reference(str(path)).run(None, x) for x in (one, two)]

    before = session(str(path))
    (tmp_path / "copy").write_bytes(holder.read_bytes())
    (tmp_path / "copy").replace(holder)
    after = session(str(path))
    assert_same(after.run(None, one), expected[0])
    holder.write_bytes(b"")
    assert_same(before.run(None, two), expected[1])
    assert_same(after.run(None, one), expected[0])
    with pytest.raises(Exception, match="has been written to"):
        after.run(None, two)
