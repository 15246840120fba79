"""`tosac.onnxruntime` beside the interface that it follows."""

import subprocess
import sys
import threading

import numpy as np
import onnxruntime
import pytest
import tosac
import tosac.onnxruntime
from onnx import helper
from onnx_support import assert_same, parse
from tosac import onnx_backend

MODEL = parse("""main (float[batch, 3] x, int64[?] i, float[3] w) => (float[batch, 3] y, int64[?] j)
    <float[3] w = {1, 2, 3}> { y = Mul(x, w)  j = Neg(i) }""")
MODEL.producer_name, MODEL.model_version = "tests", 4
helper.set_model_props(MODEL, {"character": "a\nb"})
CONTENT = MODEL.SerializeToString()
FEED = {"x": np.arange(6, dtype=np.float32).reshape(3, 2).T, "i": np.array([4])}


def on_both(action):
    """What `action` gives with tosac, and with ONNX Runtime."""
    return [action(ort, ort.InferenceSession(CONTENT)) for ort in (tosac.onnxruntime, onnxruntime)]


def test_descriptions():
    def describe(ort, session):
        ports = [*session.get_inputs(), *session.get_outputs(), *session.get_overridable_initializers()]
        meta, options = session.get_modelmeta(), ort.SessionOptions()
        return (
            [(port.name, port.type, port.shape) for port in ports],
            [getattr(meta, name) for name in dir(meta) if name[0] != "_"],
            [getattr(options, name) for name in ("intra_op_num_threads", "enable_cpu_mem_arena", "logid")],
            (int(options.graph_optimization_level), session.get_providers(), ort.get_device()),
        )

    mine, theirs = on_both(describe)
    assert mine == theirs


@pytest.mark.parametrize(
    ("names", "more"),
    [(None, {}), (["j"], {}), ([], {"x": [[1, 2, 3]]}), (["j", "y"], {"w": np.ones(3, "f")})],
)
def test_runs(names, more):
    assert_same(*on_both(lambda _, session: session.run(names, FEED | more)))


@pytest.mark.parametrize(
    "action",
    [
        lambda ort, session: session.run(None, {"x": FEED["x"]}),
        lambda ort, session: session.run(None, FEED | {"other": FEED["x"]}),
        lambda ort, session: session.run(["other"], FEED),
        lambda ort, session: session.run(None, FEED | {"x": np.zeros((1, 3))}),
        lambda ort, session: session.run(None, FEED | {"x": np.zeros((1, 4), "f")}),
        lambda ort, session: session.run(None, FEED | {"x": np.zeros(3, "f")}),
        lambda ort, session: ort.InferenceSession("absent.onnx"),
        lambda ort, session: ort.InferenceSession(CONTENT[:40]),
        lambda ort, session: ort.InferenceSession(3),
    ],
)
def test_errors(action):
    def kind(ort, session):
        with pytest.raises(Exception, match=r"\w") as caught:
            action(ort, session)
        return caught.type.__name__

    mine, theirs = on_both(kind)
    assert mine == theirs


def test_values_and_bindings():
    def bind(ort, session):
        x, y, binding = np.ones((2, 3), "f"), np.zeros((2, 3), "f"), session.io_binding()
        value = ort.OrtValue.ortvalue_from_numpy(FEED["i"].copy())
        binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
        binding.bind_ortvalue_input("i", value)
        binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
        binding.bind_output("j")
        value.update_inplace(np.array([9]))
        session.run_with_iobinding(binding)
        (j,) = session.run_with_ort_values(["j"], {"x": ort.OrtValue.ortvalue_from_numpy(x), "i": value})
        assert (j.shape(), j.data_type(), j.element_type(), j.device_name()) == (
            [1],
            "tensor(int64)",
            7,
            "cpu",
        )
        return [y, j.numpy(), *binding.copy_outputs_to_cpu()]

    assert_same(*on_both(bind))


def test_a_run_on_another_thread_calls_back():
    session, done, calls = tosac.onnxruntime.InferenceSession(CONTENT), threading.Event(), []
    session.run_async(["j"], FEED, lambda *arguments: (calls.append(arguments), done.set()), "mine")
    assert done.wait(60) and calls == [([[-4]], "mine", "")]


def test_the_backend_runs_one_node():
    outputs = onnx_backend.run_node(helper.make_node("Neg", ["a"], ["b"]), [FEED["x"]])
    assert_same(outputs["b"], -FEED["x"])


def test_compile_fixes_the_shapes():
    model = tosac.compile(CONTENT, shapes={"x": [2, 3], "i": [1]})
    assert_same(list(model(**FEED)), onnxruntime.InferenceSession(CONTENT).run(None, FEED))


def test_replacing_the_runtimes():
    code = """if True:
        import importlib.util, tosac
        tosac.replace_runtimes()
        tosac.replace_runtimes()
        import onnxruntime, tflite_runtime.interpreter
        from ai_edge_litert.interpreter import Interpreter
        from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
        assert onnxruntime.InferenceSession is tosac.onnxruntime.InferenceSession
        assert Interpreter is tflite_runtime.interpreter.Interpreter is tosac.Interpreter
        assert importlib.util.find_spec("onnxruntime") and onnxruntime.__version__"""
    subprocess.run([sys.executable, "-c", code], check=True)
    with pytest.raises(RuntimeError, match="onnxruntime is already imported"):
        tosac.replace_runtimes()
