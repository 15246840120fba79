"""`tosac.compile`, and the package under threads and `fork`."""

import multiprocessing
import os
import subprocess
import sys
import threading
import tracemalloc
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import tosac
from tflite_builder import Graph, options, serialize
from tflite_oracle import litert, litert_steps
from tflite_shared_variables import write_and_read


def noise(port: tosac.Port, seed: int = 0) -> Any:
    return np.random.default_rng(seed).integers(-128, 128, port.shape).astype(port.dtype)


@pytest.fixture(scope="module")
def kws(shared: Path) -> Path:
    return shared / "models/int8/kws_ref_model.tflite"


@pytest.fixture(scope="module")
def lstm(shared: Path) -> Path:
    return shared / "models/wide/trained_lstm_int8.tflite"


@pytest.fixture(scope="module")
def two_way() -> tosac.Model:
    """`(a - b, a + b)`."""
    graph = Graph()
    operands = [graph.input(np.zeros((2, 50_000), np.float32), name=name) for name in "ab"]
    for name in ("Sub", "Add"):
        graph.output(graph.tensor(np.float32))
        graph.operator(name.upper(), operands, graph.outputs[-1:], options(name))
    return tosac.compile(serialize(graph))


def test_a_path_and_bytes_give_the_reference(kws: Path) -> None:
    for model in (tosac.compile(kws), tosac.compile(kws.read_bytes(), threads=2)):
        x = noise(model.inputs[0])
        np.testing.assert_array_equal(model(x), litert(kws.read_bytes(), [x])[0], strict=True)
    assert model.outputs == (
        tosac.Port("Identity", np.dtype("i1"), (1, 12), tosac.Quantization((1 / 256,), (-128,), 0)),
    )
    assert model.target != "interp"


def test_a_saved_model_is_loaded_only_as_code(kws: Path, tmp_path: Path) -> None:
    tosac.compile(kws).save(path := tmp_path / "kws.compiled")
    model = tosac.load_compiled(path)
    x = noise(model.inputs[0])
    np.testing.assert_array_equal(model(x), litert(kws.read_bytes(), [x])[0], strict=True)
    with pytest.raises(ValueError, match="this is a compiled model"):
        tosac.compile(path)
    with pytest.raises(ValueError, match="not a compiled model"):
        tosac.load_compiled(kws)


def test_the_backend_is_chosen_everywhere(kws: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("CC", "absent-cc")
    uses: list[Callable[[Any], Any]] = [
        lambda backend: tosac.compile(kws, backend=backend),
        lambda backend: tosac.Interpreter(kws, backend=backend).allocate_tensors(),
        lambda backend: tosac.fuse(tosac.ops.abs, backend=backend)(np.float32([1])),
    ]
    for use in uses:
        use(None)
        with pytest.raises(RuntimeError, match="absent-cc"):
            use("c")
        with pytest.raises(ValueError, match='expected "native" or "c"'):
            use("llvm")


def test_shapes_and_a_signature(shared: Path) -> None:
    path = shared / "models/wide/hello_world_float.tflite"
    model = tosac.compile(path, signature="serving_default", shapes={"dense_input": (3, 1)}, target="interp")
    x = np.float32([[0.5], [1.5], [3]])
    np.testing.assert_allclose(model(dense_input=x), np.sin(x), atol=0.05)


def test_tuning_keeps_the_results(shared: Path) -> None:
    path = shared / "models/wide/hello_world_int8.tflite"
    model = tosac.compile(path, tune=True)
    x = noise(model.inputs[0])
    np.testing.assert_array_equal(model(x), litert(path.read_bytes(), [x])[0], strict=True)
    with pytest.raises(ValueError, match="no schedules for tuning"):
        tosac.compile(path, target="interp", tune=True)


def test_inputs_and_outputs_of_any_layout(two_way: tosac.Model) -> None:
    a, b = np.random.default_rng(0).random((2, 2, 50_000), np.float32)
    expected = (a - b, a + b)
    unaligned = np.frombuffer(b"\0" + b.tobytes(), np.float32, offset=1).reshape(b.shape)
    np.testing.assert_array_equal(two_way(b=b, a=a), expected)
    np.testing.assert_array_equal(two_way(np.asfortranarray(a), b=unaligned), expected)
    np.testing.assert_array_equal(two_way(a.astype(">f4"), b), expected)
    swapped_in_place = two_way(a, b, out=(b, a))
    assert swapped_in_place[0] is b
    np.testing.assert_array_equal((b, a), expected)


def test_dense_arrays_are_not_copied(two_way: tosac.Model) -> None:
    a, b, *out = np.ones((4, 2, 50_000), np.float32)
    tracemalloc.start()
    two_way(a, b, out=out)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < a.nbytes / 10
    assert (out[1] == 2).all()


def test_mistakes_are_named(two_way: tosac.Model, kws: Path, tmp_path: Path) -> None:
    a = np.zeros((2, 50_000), np.float32)
    frozen = np.frombuffer(a.tobytes(), np.float32).reshape(a.shape)
    mistakes: list[tuple[type[Exception], str, Callable[[], Any]]] = [
        (TypeError, r"inputs are \['a', 'b'\]", lambda: two_way(a)),
        (TypeError, r"1 by position and \['a'\]", lambda: two_way(a, a=a)),
        (TypeError, "'b' is float32, but it was given float64", lambda: two_way(a, a.astype(float))),
        (ValueError, r"'a' has the shape \(2, 50000\)", lambda: two_way(a.T, a)),
        (ValueError, "holds 1 arrays, but there are 2", lambda: two_way(a, a, out=a.copy())),
        (TypeError, "`out` is int32", lambda: two_way(a, a, out=[a.astype("i4"), a.copy()])),
        (ValueError, "read-only", lambda: two_way(a, a, out=[frozen, a.copy()])),
        (OSError, "absent.tflite", lambda: tosac.compile(tmp_path / "absent.tflite")),
        (ValueError, "not a .tflite", lambda: tosac.compile(b"\x01\x02 not a model")),
        (ValueError, '"z80" does not exist', lambda: tosac.compile(kws, target="z80")),
        (ValueError, "threads is -1", lambda: tosac.compile(kws, threads=-1)),
        (ValueError, "not negative", lambda: tosac.compile(kws, shapes={"input_1": (-1, 49, 10, 1)})),
        (RuntimeError, "absent-cc", lambda: tosac.compile(kws, cc="absent-cc")),
    ]
    for kind, message, action in mistakes:
        with pytest.raises(kind, match=message):
            action()


def test_state_lasts_until_reset_and_threads_take_turns(lstm: Path) -> None:
    model = tosac.compile(lstm)
    x = noise(model.inputs[0])
    expected = [outputs[0] for outputs in litert_steps(lstm.read_bytes(), [[x]] * 40)]
    np.testing.assert_array_equal([model(x) for _ in range(40)], expected)
    model.reset()
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(model, [x] * 40))
    assert sorted(array.tobytes() for array in found) == sorted(array.tobytes() for array in expected)


def test_signatures_share_the_variables_that_they_are_given() -> None:
    variables, x = tosac.Variables(), np.float32([10, 20])
    write, read = (
        tosac.compile(write_and_read(), signature=key, variables=variables) for key in ("write", "read")
    )
    write(np.float32([1, 2]))
    assert read(x).tolist() == [11, 22]
    assert tosac.compile(write_and_read(), signature="read")(x).tolist() == [15, 26]
    write.reset()
    assert read(x).tolist() == [15, 26]


def invoked(interpreter: tosac.Interpreter, x: Any) -> Any:
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x)
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])


def test_threads_share_a_model_and_have_their_own_interpreters(kws: Path) -> None:
    model = tosac.compile(kws, threads=2)
    inputs = [noise(model.inputs[0], seed) for seed in range(16)]
    expected = [model(x) for x in inputs]
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(model, inputs * 8)), expected * 8)
        separately = pool.map(lambda x: invoked(tosac.Interpreter(kws, num_threads=2), x), inputs)
        np.testing.assert_array_equal(list(separately), expected)


@contextmanager
def repeating(action: Callable[[], Any]) -> Iterator[None]:
    stop = threading.Event()

    def repeat() -> None:
        while not stop.is_set():
            action()

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def test_the_gil_is_released(two_way: tosac.Model) -> None:
    """With forced switches off, this thread runs again only if the call lets go."""
    a = np.zeros((2, 50_000), np.float32)
    out, calls = [a.copy(), a.copy()], []
    thread = threading.Thread(target=lambda: [calls.append(two_way(a, a, out=out)) for _ in range(2000)])
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        thread.start()
        done_meanwhile = len(calls)
        thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert done_meanwhile < len(calls) == 2000


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_forked_in_the_middle_of_calls_goes_on(kws: Path, lstm: Path) -> None:
    model, recurrent = tosac.compile(kws, threads=2), tosac.compile(lstm)
    interpreter = tosac.Interpreter(kws, num_threads=2)
    x, sequence = noise(model.inputs[0]), noise(recurrent.inputs[0])
    expected, first_step = invoked(interpreter, x), recurrent(sequence)

    def child() -> None:
        recurrent.reset()
        np.testing.assert_array_equal(recurrent(sequence), first_step)
        np.testing.assert_array_equal(
            [model(x), invoked(interpreter, x), tosac.compile(kws)(x)], [expected] * 3
        )

    with repeating(lambda: model(x)), repeating(lambda: recurrent(sequence)), repeating(interpreter.invoke):
        for _ in range(5):
            process = multiprocessing.get_context("fork").Process(target=child)
            process.start()
            process.join(60)
            process.kill()
            assert process.exitcode == 0


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_fork_keeps_the_state_of_a_model_that_another_thread_runs() -> None:
    count = "tensor<1000000xi32>"
    counter = tosac.compile(
        f"""tosa.variable @count = dense<0> : {count}
        func.func @main(%x: {count}) -> {count} {{
          %old = tosa.variable_read @count : {count}
          %new = tosa.add %old, %x : ({count}, {count}) -> {count}
          tosa.variable_write @count, %new : {count}
          return %new : {count}
        }}""".encode()
    )
    ones = np.ones(1_000_000, np.int32)
    counter(ones)
    with repeating(lambda: counter(ones)):
        for _ in range(10):
            if (child := os.fork()) == 0:
                try:
                    os._exit(int(not counter(ones).min() == counter(ones).max() - 1 > 1))
                finally:
                    os._exit(2)
            assert os.waitpid(child, 0)[1] == 0


def python(*arguments: object, **environment: str) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment, check=False)


def test_without_a_compiler_a_model_is_still_compiled(kws: Path, tmp_path: Path) -> None:
    script = (
        "import sys; sys.modules['ziglang'] = None; import tosac; print(tosac.compile(sys.argv[1]).target)"
    )
    done = python("-c", script, kws, PATH=str(tmp_path), CC="")
    assert (done.stdout, done.stderr) == (f"{tosac.compile(kws).target}\n", "")
    assert done.stdout != "interp\n"


def test_the_package_is_also_the_command(root: Path) -> None:
    digits = root / "examples/digits"
    done = python(
        "-m",
        "tosac",
        "run",
        digits / "digits.tflite",
        "--input",
        digits / "seven.png",
        "--labels",
        digits / "labels.txt",
    )
    assert "seven" in done.stdout.splitlines()[1]
    assert python("-m", "tosac", "--version").stdout == f"tosac {tosac.__version__}\n"
    assert python("-m", "tosac", "run", "--nonsense").returncode == 2


def test_the_stubs_are_current(root: Path) -> None:
    assert python(root / "python/scripts/ops_stub.py").stdout == (root / "python/tosac/ops.pyi").read_text()
