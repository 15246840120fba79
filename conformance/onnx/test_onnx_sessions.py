"""What a session holds as shapes come and go, and what a result's bits may depend on."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx_support import assert_same, parse, reference, session
from tosac import onnxruntime as ort

WIDTH, HEADS, LAYERS = 64, 4, 3
LAYER = """
    q# = MatMul(x#, wq#)  k# = MatMul(x#, wk#)  v# = MatMul(x#, wv#)
    qs# = Reshape(q#, heads)  qh# = Transpose<perm = [0, 2, 1, 3]>(qs#)
    ks# = Reshape(k#, heads)  kh# = Transpose<perm = [0, 2, 3, 1]>(ks#)
    vs# = Reshape(v#, heads)  vh# = Transpose<perm = [0, 2, 1, 3]>(vs#)
    dots# = MatMul(qh#, kh#)  scores# = Add(dots#, hidden)  p# = Softmax(scores#)  mixed# = MatMul(p#, vh#)
    back# = Transpose<perm = [0, 2, 1, 3]>(mixed#)  joined# = Reshape(back#, rows)  sum# = Add(joined#, x#)
    normal# = LayerNormalization(sum#, gain#)  wide# = MatMul(normal#, up#)  bent# = Gelu(wide#)
    narrow# = MatMul(bent#, down#)  x@ = Add(narrow#, normal#)"""


def with_weights(model, shapes):
    random = np.random.default_rng(0)
    for name, shape in shapes.items():
        values = random.normal(0, shape[0] ** -0.5, shape).astype("f")
        model.graph.initializer.append(numpy_helper.from_array(values, name))
    return model


def encoder():
    layers = "".join(LAYER.replace("#", str(at)).replace("@", str(at + 1)) for at in range(LAYERS))
    model = parse(f"""main (int64[b, n] ids, float[b, 1, 1, n] hidden) => (float[b, n, {WIDTH}] x{LAYERS}) {{
        heads = Constant<value_ints = [0, 0, {HEADS}, -1]>()  rows = Constant<value_ints = [0, 0, -1]>()
        x0 = Gather(table, ids) {layers} }}""")
    each = dict.fromkeys(["wq", "wk", "wv"], (WIDTH, WIDTH))
    each |= {"gain": (WIDTH,), "up": (WIDTH, 4 * WIDTH), "down": (4 * WIDTH, WIDTH)}
    shapes = {f"{name}{at}": shape for name, shape in each.items() for at in range(LAYERS)}
    return with_weights(model, shapes | {"table": (50, WIDTH)}).SerializeToString()


def sentences(batch, length):
    random = np.random.default_rng(length)
    padding = np.arange(length) >= random.integers(1, length + 1, (batch, 1, 1, 1))
    return {"ids": random.integers(50, size=(batch, length)), "hidden": padding * np.float32(-1e9)}


@pytest.mark.parametrize("length", [5, 37])
def test_a_sentences_bytes_do_not_depend_on_its_batch(length):
    mine, feed = session(model := encoder()), sentences(3, length)
    (together,) = mine.run(None, feed)
    assert_same([together], reference(model).run(None, feed))
    for row in range(3):
        (alone,) = mine.run(None, {name: value[row : row + 1] for name, value in feed.items()})
        assert alone.tobytes() == together[row].tobytes()


def test_bytes_do_not_depend_on_earlier_shapes_or_on_threads():
    """The shapes take turns at one arena, which is never cleared."""
    used = ort.InferenceSession(model := encoder(), ort.SessionOptions(intra_op_num_threads=3))
    used.run(None, sentences(2, 70) | {"hidden": np.full((2, 1, 1, 70), np.nan, "f")})
    for feed in sentences(1, 9), sentences(2, 150), sentences(1, 9):
        assert used.run(None, feed)[0].tobytes() == session(model).run(None, feed)[0].tobytes()


def test_widths_that_a_stride_makes_equal_keep_their_own_weights():
    model = parse("""main (float[1, 16, 4, n] x) => (float[1, 16, 2, m] y) {
        a = Conv<strides = [2, 2]>(x, u)  b = Relu(a)  c = Conv(b, v)  d = Relu(c)  e = Conv(d, w)
        f = Relu(e)  y = Conv(f, u) }""")
    model = with_weights(model, dict.fromkeys("uvw", (16, 16, 1, 1))).SerializeToString()
    mine, theirs = session(model), reference(model)
    for width in 19, 20, 21:
        feed = {"x": np.random.default_rng(width).normal(size=(1, 16, 4, width)).astype("f")}
        assert_same(mine.run(None, feed), theirs.run(None, feed))


def test_equal_layers_share_their_kernels(tosac, tmp_path):
    (path := tmp_path / "encoder.onnx").write_bytes(encoder())
    plan = tosac("compile", path, "--shape=ids=1x9", "--shape=hidden=1x1x1x9", "--emit=plan").stdout
    calls = [line.split("(")[0] for line in plan.splitlines() if " tasks" in line]
    assert len(set(calls)) < len(calls) / 2


STREAM = """import json, os, sys, numpy as np, tosac.onnxruntime as ort
session = ort.InferenceSession(sys.argv[1], ort.SessionOptions(intra_op_num_threads=2))
sizes = []
for rows in [1000, *range(1, 700)]:
    session.run(None, {"x": np.ones((rows, 8), "f")})
    resident = int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    sizes.append([resident / 1e6, len(os.listdir("/proc/self/task"))])
print(json.dumps(sizes))"""


def test_memory_and_threads_stop_growing(tmp_path):
    """A shape with weights, an arena or threads of its own would take about a megabyte more."""
    model = parse("""main (float[n, 8] x) => (float[n, 8] y) {
        a = MatMul(x, u)  b = Relu(a)  c = MatMul(b, v)  d = Relu(c)  y = MatMul(d, w) }""")
    onnx.save(with_weights(model, {"u": (8, 512), "v": (512, 512), "w": (512, 8)}), tmp_path / "m.onnx")
    sizes = json.loads(subprocess.check_output([sys.executable, "-c", STREAM, tmp_path / "m.onnx"]))
    (first, threads), (full, _), (last, last_threads) = sizes[0], sizes[350], sizes[-1]
    assert full - first < 40 and last - full < 3 and last_threads == threads


@pytest.mark.long
def test_an_arena_may_pass_2_gib():
    """Three tensors of 800 MB are needed at once."""
    model = parse("""main (float[n, 1] x, float[1, n] y) => (float[n, 1] z) {
        axis = Constant<value_int = 1>()  axes = Constant<value_ints = [1]>()
        a = Mul(x, y)  b = CumSum(a, axis)  c = CumSum(b, axis)  d = CumSum(c, axis)
        e = Sub(d, c)  f = Max(e, b)  z = ReduceMax(f, axes) }""").SerializeToString()
    feed = {"x": np.arange(14_000, dtype="f")[:, None], "y": np.eye(1, 14_000, 13_990, "f")}
    assert np.array_equal(session(model).run(None, feed)[0], 45 * feed["x"])


@pytest.mark.long
def test_weights_may_pass_2_gb(tosac, tmp_path):
    side, layers = 8192, 9
    steps = " ".join(f"x{at + 1} = MatMul(x{at}, w{at})" for at in range(layers))
    model = parse(f"main (float[1, {side}] x0) => (float[1, {side}] x{layers}) {{ {steps} }}")
    with (tmp_path / "weights").open("wb") as file:
        for at in range(layers):
            tensor = model.graph.initializer.add(name=f"w{at}", data_type=1, dims=[side] * 2, data_location=1)
            tensor.external_data.add(key="location", value="weights")
            tensor.external_data.add(key="offset", value=str(file.tell()))
            np.roll(np.eye(side, dtype="f"), at + 1, axis=1).tofile(file)
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    np.save(tmp_path / "x.npy", x := np.arange(side, dtype="f")[None])
    tosac("run", tmp_path / "m.onnx", "-i", tmp_path / "x.npy", "-o", tmp_path / "y.npy")
    (tmp_path / "weights").unlink()
    assert np.array_equal(np.load(tmp_path / "y.npy"), np.roll(x, sum(range(layers + 1)), axis=1))
