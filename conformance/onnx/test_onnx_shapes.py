"""Shapes that change from run to run, or that depend on data; branches, loops and random numbers."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx_support import assert_same, parse, reference, session
from tosac import onnxruntime as ort

MODELS = {
    "shape arithmetic": """main (float[n, m] x) => (float[k] y, int64[2] s) {
        s = Shape(x)  count = ReduceProd(s)  t = Transpose(x)  y = Reshape(t, count) }""",
    "two cuts": """main (float[n, m] x) => (float[k] y, int64[1, j] again) {
        zero = Constant<value_float = 0.0>()  positive = Greater(x, zero)  at = NonZero(positive)
        rows = Transpose(at)  picked = GatherND(x, rows)  y = Sqrt(picked)
        whole = Floor(y)  again = NonZero(whole) }""",
    "a computed range": """main (float[n, m] x) => (int64[k] y) {
        size = ReduceL1<keepdims = 0>(x)  end = Cast<to = 7>(size)
        start = Constant<value_int = 1>()  step = Constant<value_int = 2>()  y = Range(start, end, step) }""",
    "a branch": """main (float[n, m] x) => (float[a, b] y) {
        sum = ReduceSum<keepdims = 0>(x)  zero = Constant<value_float = 0.0>()  c = Less(sum, zero)
        y = If(c) <then_branch = t () => (float[a, b] p) { p = Mul(x, sum) },
                   else_branch = e () => (float[a, b] q) { q = Exp(x) }> }""",
    "branches of two shapes": """main (float[n, m] x) => (float[a, b] y) {
        sum = ReduceSum<keepdims = 0>(x)  zero = Constant<value_float = 0.0>()  c = Less(sum, zero)
        y = If(c) <then_branch = t () => (float[a, b] p) { p = Concat<axis = 0>(x, x) },
                   else_branch = e () => (float[a, b] q) {
                       r = Relu(x)  at = NonZero(r)  q = Cast<to = 1>(at) }> }""",
    "a loop until": """main (float[n, m] x) => (float[n, m] y) {
        most = Constant<value_int = 50>()  go = Constant<value = bool {1}>()
        limit = Constant<value_float = 90.0>()
        y = Loop(most, go, x) <body = b (int64 i, bool c, float[n, m] v) => (bool d, float[n, m] w) {
            w = Add(v, x)  size = ReduceL1<keepdims = 0>(w)  d = Less(size, limit) }> }""",
    "a loop that stacks": """main (float[n, m] x) => (float[n, m] y, float[k] sizes) {
        size = ReduceL1<keepdims = 0>(x)  most = Cast<to = 7>(size)
        go = Constant<value = bool {1}>()
        y, sizes = Loop(most, go, x) <body = b (int64 i, bool c, float[n, m] v)
            => (bool d, float[n, m] w, float s) {
            f = Cast<to = 1>(i)  w = Add(v, f)  s = ReduceSum<keepdims = 0>(w)  d = Identity(c) }> }""",
    "a loop that grows": """main (float[n, m] x) => (float[k, m] y) {
        most = Constant<value_int = 4>()  go = Constant<value = bool {1}>()
        limit = Constant<value_float = 20.0>()
        y = Loop(most, go, x) <body = b (int64 i, bool c, float[a, m] v) => (bool d, float[b, m] w) {
            w = Concat<axis = 0>(v, x)  size = ReduceL1<keepdims = 0>(w)  d = Less(size, limit) }> }""",
    "a loop that stacks until": """main (float[n, m] x) => (float[n, m] y, float[k] sizes) {
        go = Constant<value = bool {1}>()  limit = Constant<value_float = 900.0>()
        y, sizes = Loop("", go, x) <body = b (int64 i, bool c, float[n, m] v)
            => (bool d, float[n, m] w, float s) {
            w = Add(v, x)  s = ReduceL1<keepdims = 0>(w)  d = Less(s, limit) }> }""",
    "a cut in each round": """main (float[n, m] x) => (float[n, m] y, float[k] sums) {
        size = ReduceL1<keepdims = 0>(x)  most = Cast<to = 7>(size)  go = Constant<value = bool {1}>()
        y, sums = Loop(most, go, x) <body = b (int64 i, bool c, float[n, m] v)
            => (bool d, float[n, m] w, float s) {
            f = Cast<to = 1>(i)  r = Relu(v)  at = NonZero(r)  places = Cast<to = 1>(at)
            s = ReduceSum<keepdims = 0>(places)  w = Add(v, f)  d = Identity(c) }> }""",
    "a scan": """main (float[n, m] x) => (float[n] last, float[n, m] y) {
        axes = Constant<value_ints = [1]>()  start = ReduceMax<keepdims = 0>(x, axes)
        last, y = Scan(start, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
            scan_output_axes = [1], body = b (float[n] s, float[n] r) => (float[n] t, float[n] o) {
                t = Sub(r, s)  o = Tanh(t) }> }""",
}


def noise(seed, *shape):
    return {"x": np.random.default_rng(seed).normal(size=shape).astype(np.float32)}


@pytest.mark.parametrize("name", MODELS)
def test_any_shape_gives_onnx_runtimes_results(name):
    model = parse(MODELS[name]).SerializeToString()
    mine, theirs = session(model), reference(model)
    for feed in (noise(0, 2, 3), noise(4, 2, 3), noise(2, 1, 7), noise(0, 2, 3)):
        assert_same(mine.run(None, feed), theirs.run(None, feed))


@pytest.mark.parametrize("name", ["a branch", "a loop until"])
def test_control_flow_of_one_shape_is_one_graph(name):
    mine = session(parse(MODELS[name]).SerializeToString())
    for seed in range(6):
        mine.run(None, noise(seed, 2, 3))
    assert mine._session.variants() == 1


def test_the_rounds_of_a_loop_that_stacks_need_no_graphs_of_their_own():
    mine = session(parse(MODELS["a loop that stacks until"]).SerializeToString())
    assert len(mine.run(None, noise(0, 2, 3))[1]) > 100 and mine._session.variants() == 2


def test_variants_are_bounded_and_threads_share_them():
    mine = session(parse("main (float[n] x) => (float[n] y) { y = Neg(x) }").SerializeToString(), "interp")

    def run(length):
        assert_same(mine.run(None, feed := noise(0, length)), [-feed["x"]])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(run, [*range(300), *range(300)]))
    assert mine._session.variants() == 256


def test_an_index_out_of_range_stops_the_run_and_no_other():
    mine = session(
        parse("main (float[3] x, int64[n] i) => (float[n] y) { y = Gather(x, i) }").SerializeToString()
    )
    with pytest.raises(ort.InvalidArgument, match=r"Gather.*out of range"):
        mine.run(None, noise(0, 3) | {"i": np.array([0, 3])})
    assert_same(mine.run(None, noise(0, 3) | {"i": np.array([0, -1])}), [noise(0, 3)["x"][[0, 2]]])


def test_random_numbers_follow_the_seed_and_their_distribution():
    model = parse("""main () => (float[20000] u, float[20000] n, float[20000] m) {
        u = RandomUniform<shape = [20000], low = 1.0, high = 3.0>()
        n = RandomNormalLike<mean = 5.0, scale = 2.0>(u)  m = RandomNormalLike(u) }""").SerializeToString()
    runs = []
    for seed in (7, 7, 0):
        ort.set_seed(seed)
        mine = session(model)
        runs.append(np.array([mine.run(None, {}), mine.run(None, {})]))
    assert np.array_equal(runs[0], runs[1])
    uniform, normal, _ = runs[0][0]
    assert uniform.min() >= 1 and uniform.max() < 3
    moments = [uniform.mean(), uniform.std(), normal.mean(), normal.std()]
    np.testing.assert_allclose(moments, [2, 3**-0.5, 5, 2], atol=0.05)
    others = np.array([*runs[0].reshape(6, -1), *runs[2][0], np.roll(uniform, 1)])
    assert np.abs(np.corrcoef(others) - np.eye(len(others))).max() < 0.04
