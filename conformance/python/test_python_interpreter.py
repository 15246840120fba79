"""The same scripts, run against LiteRT's `Interpreter` and ours."""

import inspect
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import pytest
from ai_edge_litert import interpreter as litert
from tflite_builder import Graph, Quant, Signature, options, serialize
from tflite_oracle import difference, in_child
from tflite_shared_variables import write_and_read
from tosac import interpreter as ours

MODELS = Path(__file__).resolve().parents[2].parent / "shared/models"
HELLO = MODELS / "wide/hello_world_int8.tflite"
QUICK = {
    "hello_world_float",
    "hello_world_int8",
    "kws_ref_model",
    "trained_lstm_int8",
    "add1",
    "transpose_conv3",
}
# LiteRT's reference kernels refuse these, or abort.
ODD = {"keyword_scrambled_8bit", "person_detect", "person_detect_vela", "selfie_segmentation"}
# Dynamic-range models quantize float activations, so a last-bit difference can move a whole step.
TOLERANCES = {"kws_ref_model_float32": 1e-2}


def every_model() -> list[Any]:
    paths = sorted(MODELS.glob("*/*.tflite"))
    assert paths, f"no models in {MODELS}"
    return [
        pytest.param(path, id=path.stem, marks=[] if path.stem in QUICK else [pytest.mark.long])
        for path in paths
        if path.stem not in ODD
    ]


def assert_same(got: Any, want: Any, place: str = "", tolerance: float = 1e-4) -> None:
    assert type(got) is type(want), place
    if isinstance(want, dict):
        assert list(got) == list(want), place
        for key in want:
            assert_same(got[key], want[key], f"{place}/{key}", tolerance)
    elif isinstance(want, list | tuple):
        assert len(got) == len(want), place
        for index, (a, b) in enumerate(zip(got, want, strict=True)):
            assert_same(a, b, f"{place}[{index}]", tolerance)
    elif isinstance(want, np.ndarray):
        assert (got.dtype, got.shape) == (want.dtype, want.shape), place
        assert np.array_equal(got, want) or difference(got, want, tolerance) is None, place
    else:
        assert got == want, place


def compare(script: Callable[[Callable[..., Any]], Any], tolerance: float = 1e-4) -> Any:
    """Gives `script` each package's constructor, and returns what both made of it."""

    def run(package: ModuleType) -> Any:
        kernels = package.OpResolverType.BUILTIN_REF
        return script(partial(package.Interpreter, experimental_op_resolver_type=kernels))

    expected = in_child(lambda: run(litert))
    assert_same(run(ours), expected, tolerance=tolerance)
    return expected


def outcome(action: Callable[[], Any]) -> Any:
    try:
        return action()
    except Exception as error:
        return type(error).__name__


def sample(details: dict[str, Any], seed: int = 0) -> Any:
    random, dtype = np.random.default_rng(seed), np.dtype(details["dtype"])
    if dtype.kind == "f":
        return random.uniform(-1, 1, details["shape"]).astype(dtype)
    return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, details["shape"], dtype, endpoint=True)


def samples(interpreter: Any, seed: int) -> dict[int, Any]:
    inputs = {details["index"]: sample(details, seed) for details in interpreter.get_input_details()}
    for entry in interpreter._get_ops_details():
        # This operand is the result's shape, and not data.
        if entry["op_name"] == "TRANSPOSE_CONV" and entry["inputs"][0] in inputs:
            inputs[entry["inputs"][0]] = interpreter.get_tensor_details()[entry["outputs"][0]]["shape"]
    return inputs


def step(interpreter: Any, seed: int = 0) -> list[Any]:
    for index, value in samples(interpreter, seed).items():
        interpreter.set_tensor(index, value)
    interpreter.invoke()
    return [interpreter.get_tensor(details["index"]) for details in interpreter.get_output_details()]


def test_the_constructor_takes_every_argument_and_the_class_has_every_method() -> None:
    theirs, own = (inspect.signature(package.Interpreter).parameters for package in (litert, ours))
    assert list(own) == [*theirs, "target", "backend"]
    for kind in ("Interpreter", "SignatureRunner"):
        for name, member in vars(getattr(litert, kind)).items():
            if not name.startswith("_") and callable(member):
                own_member = getattr(getattr(ours, kind), name)
                assert list(inspect.signature(own_member).parameters) == list(
                    inspect.signature(member).parameters
                )


def test_every_file_is_described_alike() -> None:
    paths = sorted(MODELS.glob("*/*.tflite"))

    def describe(make: Any, path: Path) -> Any:
        interpreter = make(model_path=path)
        return {
            "inputs": interpreter.get_input_details(),
            "outputs": interpreter.get_output_details(),
            "tensors": [
                interpreter.get_tensor_details(index) for index in range(interpreter.num_subgraphs())
            ],
            "operators": interpreter._get_ops_details(),
            "signatures": interpreter.get_signature_list(),
        }

    # LiteRT cannot even load the two that have per-channel biases on a missing axis.
    loadable = [path for path in paths if not path.stem.startswith("person_detect")]
    assert len(compare(lambda make: {path.name: describe(make, path) for path in loadable}, tolerance=0)) > 80


@pytest.mark.parametrize("path", every_model())
def test_a_model_runs_alike(path: Path) -> None:
    def script(make: Any) -> Any:
        interpreter = make(model_content=path.read_bytes(), num_threads=2)
        count = len(interpreter.get_tensor_details())
        interpreter.allocate_tensors()
        # LiteRT's kernels append scratch tensors to those of the file, and DENSIFY renames its result.
        tensors = [details | {"name": None} for details in interpreter.get_tensor_details()[:count]]
        seen = [tensors, step(interpreter, 1), step(interpreter, 2)]
        interpreter.reset_all_variables()
        for index, value in samples(interpreter, 3).items():
            interpreter.tensor(index)()[...] = value
        interpreter.invoke()
        seen.append([interpreter.tensor(each["index"])().copy() for each in interpreter.get_output_details()])
        for key in interpreter.get_signature_list():
            runner = interpreter.get_signature_runner(key)
            inputs = {name: sample(details) for name, details in runner.get_input_details().items()}
            seen += [runner(**inputs), runner.get_output_details()]
        return seen

    compare(script, TOLERANCES.get(path.stem, 1e-4))


@pytest.mark.long
@pytest.mark.parametrize("name", sorted(ODD - {"person_detect_vela"}))
def test_a_model_that_litert_refuses_runs(name: str) -> None:
    interpreter = ours.Interpreter(MODELS / f"odd/{name}.tflite")
    interpreter.allocate_tensors()
    oracle = ours.Interpreter(MODELS / f"odd/{name}.tflite", target="interp")
    oracle.allocate_tensors()
    assert_same(step(interpreter), step(oracle))


def test_an_unsupported_operator_fails_when_tensors_are_allocated() -> None:
    graph = Graph()
    result = graph.tensor(np.float32, shape=[1])
    graph.operator("Mystery", [graph.input(np.float32([1]))], [result])
    graph.output(result)
    assert (
        compare(lambda make: outcome(make(model_content=serialize(graph)).allocate_tensors)) == "RuntimeError"
    )
    with pytest.raises(RuntimeError, match="Mystery"):
        ours.Interpreter(model_content=serialize(graph)).allocate_tensors()


@pytest.mark.parametrize("name", ["int8/kws_ref_model", "wide/trained_lstm_int8"])
def test_preserved_tensors_are_alike(name: str) -> None:
    def script(make: Any) -> Any:
        interpreter = make(MODELS / f"{name}.tflite", experimental_preserve_all_tensors=True)
        operators = interpreter._get_ops_details()
        interpreter.allocate_tensors()
        step(interpreter)
        used = {int(index) for entry in operators for index in (*entry["inputs"], *entry["outputs"])} - {-1}
        return {index: interpreter.get_tensor(index) for index in sorted(used)}

    assert len(compare(script)) > 20


def test_state_can_be_read_and_set() -> None:
    def script(make: Any) -> Any:
        interpreter = make(MODELS / "wide/trained_lstm_int8.tflite")
        lstm = next(entry for entry in interpreter._get_ops_details() if "LSTM" in entry["op_name"])
        hidden, cell = map(int, lstm["inputs"][18:20])
        interpreter.allocate_tensors()
        seen = [interpreter.get_tensor(hidden), step(interpreter), interpreter.get_tensor(cell)]
        interpreter.set_tensor(cell, interpreter.get_tensor(cell) // 2)
        interpreter.allocate_tensors()
        return [*seen, interpreter.get_tensor(cell), step(interpreter), interpreter.get_tensor(cell)]

    compare(script)


def test_resizing() -> None:
    def script(make: Any) -> Any:
        interpreter = make(HELLO)
        interpreter.allocate_tensors()
        interpreter.resize_tensor_input(0, [5, 1], strict=True)
        seen = [
            interpreter.get_input_details(),
            interpreter.get_output_details(),
            outcome(interpreter.invoke),
        ]
        interpreter.allocate_tensors()
        seen += [interpreter.get_tensor_details(), step(interpreter)]
        runner = interpreter.get_signature_runner()
        return [*seen, runner(dense_input=np.int8([[1], [-90], [77]])), interpreter.get_output_details()]

    assert compare(script)[4][0].shape == (5, 1)


def test_mistakes_raise_the_same_types(tmp_path: Path) -> None:
    x = np.zeros((1, 1), np.int8)

    def while_viewing(interpreter: Any, action: Callable[[], Any]) -> Any:
        row = interpreter.tensor(0)()[0]
        return [outcome(action), row.shape]

    def script(make: Any) -> Any:
        fresh, ready = make(HELLO), make(HELLO)
        ready.allocate_tensors()
        runner = make(HELLO).get_signature_runner()
        mistakes = {
            "no model": make,
            "both": lambda: make(HELLO, b"content"),
            "no file": lambda: make(tmp_path / "absent.tflite"),
            "junk": lambda: make(model_content=b"not a model at all"),
            "truncated": lambda: make(model_content=HELLO.read_bytes()[:1000]),
            "text": lambda: make(model_content="text"),
            "no threads": lambda: make(HELLO, num_threads=0),
            "half a thread": lambda: make(HELLO, num_threads=1.5),
            "resolver": lambda: make(HELLO, experimental_op_resolver_type="fast"),
            "early invoke": fresh.invoke,
            "early set": lambda: fresh.set_tensor(0, x),
            "early get": lambda: fresh.get_tensor(0),
            "early constant": lambda: fresh.get_tensor(1),
            "early reset": fresh.reset_all_variables,
            "float": lambda: ready.set_tensor(0, x.astype(np.float32)),
            "unsigned": lambda: ready.set_tensor(0, x.astype(np.uint8)),
            "list": lambda: ready.set_tensor(0, [[1]]),
            "none": lambda: ready.set_tensor(0, None),
            "rank": lambda: ready.set_tensor(0, x[0]),
            "extent": lambda: ready.set_tensor(0, np.zeros((1, 2), np.int8)),
            "negative index": lambda: ready.get_tensor(-1),
            "large index": lambda: ready.set_tensor(99, x),
            "name for index": lambda: ready.get_tensor("x"),
            "subgraph": lambda: ready.get_tensor_details(1),
            "operator": lambda: ready._get_op_details(7),
            "strict extent": lambda: make(HELLO).resize_tensor_input(0, [1, 2], strict=True),
            "strict rank": lambda: make(HELLO).resize_tensor_input(0, [1, 1, 1], strict=True),
            "nested shape": lambda: make(HELLO).resize_tensor_input(0, [[1, 1]]),
            "negative extent": lambda: make(HELLO).resize_tensor_input(0, [-1, 1]),
            "resize constant": lambda: make(HELLO).resize_tensor_input(1, [3]),
            "resize nothing": lambda: make(HELLO).resize_tensor_input(99, [3]),
            "signature": lambda: ready.get_signature_runner("absent"),
            "no signature": make(MODELS / "int8/ad01_int8.tflite").get_signature_runner,
            "no inputs": runner,
            "input name": lambda: runner(other=x),
            "input type": lambda: runner(dense_input=x.astype(np.float32)),
            "invoke under a view": lambda: while_viewing(ready, ready.invoke),
            "allocate under a view": lambda: while_viewing(ready, ready.allocate_tensors),
            "invoke after a view": ready.invoke,
        }
        return {name: outcome(action) for name, action in mistakes.items()}

    outcomes = compare(script)
    assert (outcomes["float"], outcomes["invoke under a view"][0]) == ("ValueError", "RuntimeError")


def binary(name: str, table: str) -> Graph:
    graph = Graph()
    b, a = graph.input(np.float32([0]), name="b"), graph.input(np.float32([0]), name="a")
    result = graph.tensor(np.float32, shape=[1])
    graph.operator(name, [a, b], [result], options(table))
    graph.output(result)
    return graph


def test_signatures_keep_their_own_names_and_subgraphs() -> None:
    ends = {"inputs": {"left": 1, "right": 0}, "outputs": {"y": 2}}
    signatures = [Signature("sub", **ends), Signature("div", **ends, subgraph=1)]
    model = serialize(binary("SUB", "Sub"), binary("DIV", "Div"), signatures=signatures)

    def script(make: Any) -> Any:
        interpreter = make(model_content=model)
        inputs = {"left": np.float32([5, 9]), "right": np.float32([2, 3])}
        results = [interpreter.get_signature_runner(key)(**inputs)["y"].tolist() for key in ("sub", "div")]
        return [results, interpreter.get_signature_list(), outcome(interpreter.get_signature_runner)]

    assert compare(script)[0] == [[3, 6], [2.5, 3]]


def test_signatures_share_resource_variables() -> None:
    def script(make: Any) -> Any:
        interpreter = make(model_content=write_and_read())
        write, read = map(interpreter.get_signature_runner, ("write", "read"))
        before = read(x=np.float32([10, 20]))["y"].tolist()
        write(x=np.float32([1, 2]))
        interpreter.reset_all_variables()
        return [before, read(x=np.float32([10, 20]))["y"].tolist()]

    assert compare(script) == [[15, 26], [11, 22]]


def test_a_signature_reads_what_only_another_assigns() -> None:
    def script(make: Any) -> Any:
        interpreter = make(model_content=write_and_read(initialized=False))
        write, read = map(interpreter.get_signature_runner, ("write", "read"))
        with pytest.raises(RuntimeError):
            read(x=np.float32([10, 20]))
        write(x=np.float32([1, 2]))
        return read(x=np.float32([10, 20]))["y"].tolist()

    assert compare(script) == [11, 22]


@pytest.mark.parametrize("compress", [False, True])
def test_per_channel_and_packed_constants(compress: bool) -> None:
    graph = Graph()
    weights = graph.constant(np.int8([[-8, 7, 1], [2, -3, 0]]), Quant([0.5, 2]), packed="INT4")
    result = graph.tensor(np.int8, Quant(), [1, 2])
    x = graph.input(np.int8([[1, 2, 3]]), Quant())
    graph.operator("FULLY_CONNECTED", [x, weights, -1], [result], options("FullyConnected"))
    graph.output(result)

    def script(make: Any) -> Any:
        interpreter = make(
            model_content=serialize(graph), experimental_compress_quantization_zero_points=compress
        )
        return [
            interpreter.get_tensor_details(),
            interpreter._get_ops_details(),
            interpreter.get_tensor(weights),
        ]

    compare(script)


def test_an_inner_tensor_names_the_option_that_keeps_it() -> None:
    interpreter = ours.Interpreter(HELLO)
    interpreter.allocate_tensors()
    with pytest.raises(ValueError, match="experimental_preserve_all_tensors"):
        interpreter.get_tensor(7)


def test_delegates_are_declined() -> None:
    with pytest.raises(ValueError, match="no delegates"):
        ours.load_delegate("libexample.so")
    with pytest.warns(UserWarning, match="ignores delegates"):
        ours.Interpreter(HELLO, experimental_delegates=[object()])
    with warnings.catch_warnings(action="error"):
        ours.Interpreter(
            HELLO, experimental_delegates=[], experimental_op_resolver_type=litert.OpResolverType.AUTO
        )
