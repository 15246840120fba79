"""TOPK_V2, suppression, SSD post-processing and long scatters, against LiteRT."""

import numpy as np
import pytest
from flatbuffers import flexbuffers
from tflite_builder import Array, Graph, Quant, options, serialize
from tflite_oracle import Runner, difference, litert
from tflite_random import Case

DETECTION = "TFLite_Detection_PostProcess"


def top_k(graph: Graph, values: Array, count: int, index_type: type = np.int32) -> None:
    outputs = [graph.tensor(values.dtype), graph.tensor(index_type)]
    graph.operator("TOPK_V2", [graph.input(values), graph.constant(count)], outputs)
    graph.output(*outputs)


@pytest.mark.parametrize("kind", ["f32", "i8", "u8", "i16", "i32", "i64"])
def test_top_k(runner: Runner, kind: str) -> None:
    graph = Graph()
    for seed in range(4):
        case = Case(graph, "TOPK_V2", kind, seed)
        length = case.integer(6, 70)
        count = [1, 3, case.integer(5, length), length][seed]
        top_k(graph, case.values([*case.shape(0, 2), length]), count, case.pick(np.int16, np.int32))
    runner.check(graph, tolerance=0)


def test_top_k_of_extremes(runner: Runner) -> None:
    graph = Graph()
    top_k(graph, np.float32([np.nan, -0.0, -np.inf, 0.0, np.inf, np.nan, -0.0, -np.inf]), 8)
    for limits in np.iinfo(np.int32), np.iinfo(np.int64):
        top_k(graph, np.array([limits.min, limits.max, limits.min, 0, limits.max], limits.dtype), 5)
    runner.check(graph, tolerance=0)


def test_top_k_of_long_rows(runner: Runner) -> None:
    """Counts on both sides of the switch to sorting, and rows whose every element beats those before it."""
    graph = Graph()
    for kind, length, count in [("f32", 8400, 300), ("u8", 3001, 33), ("i64", 900, 900), ("i32", 2000, 32)]:
        values = Case(graph, "TOPK_V2", kind, 1).values([length])
        if kind == "f32":
            values[::7] = np.nan
        top_k(graph, np.stack([values, np.sort(values), np.full_like(values, values[0])]), count)
    top_k(graph, np.full(500, np.iinfo(np.int32).max, np.int32), 40)
    runner.check(graph, tolerance=0)


def test_long_scatters_and_sums_keep_the_reference_s_order(runner: Runner) -> None:
    graph = Graph()
    case = Case(graph, "SCATTER_ND", "f32", 0)
    rows, ids = case.input([100_000, 16]), case.values([100_000], "i32", 0, 29_999)
    case.finish([graph.input(ids[:, None]), rows, case.ints([30_000, 16])])
    case.operator = "SEGMENT_SUM"
    case.finish([rows, case.ints(np.arange(100_000) // 7)])
    odd = case.values([600, 3])
    odd[::5], odd[1::11] = np.nan, np.inf
    for case.operator in (f"UNSORTED_SEGMENT_{how}" for how in ("SUM", "PROD", "MAX", "MIN")):
        case.finish([graph.input(odd), graph.input(case.values([600], "i32", -1, 199)), case.ints([200])])
    case.operator = "CUMSUM"
    for axis, shape in enumerate([[900, 43], [3, 900]]):
        case.finish([case.input(shape), case.ints(axis)], options("Cumsum", exclusive=axis, reverse=axis))
    runner.check(graph, tolerance=0)


def test_suppression_of_equal_scores(runner: Runner) -> None:
    graph = Graph()
    for seed, sigma in enumerate([[], [], [0.0], [0.5]]):
        case = Case(graph, f"NON_MAX_SUPPRESSION_V{4 + len(sigma)}", "f32", seed)
        corners, scores = case.values([500, 2], low=0), np.round(case.values([500], low=0))
        scores[::13] = np.nan
        boxes = np.hstack([corners, corners + case.values([500, 2], low=0.2, high=1)])
        inputs = [graph.input(boxes), graph.input(scores), case.ints([60, 500][seed == 1])]
        inputs += [graph.constant(np.float32(it)) for it in (0.3, 0.5, *sigma)]
        outputs = [graph.tensor(dtype) for dtype in ("int32", *["float32"] * len(sigma), "int32")]
        graph.operator(case.operator, inputs, outputs)
        graph.output(*outputs)
    runner.check(graph)


def test_top_k_of_too_few(runner: Runner) -> None:
    graph = Graph()
    top_k(graph, np.float32([1, 2]), 3)
    assert "the largest 3 of rows of 2" in runner.error(serialize(graph))


def detector(kind: str, seed: int, **changes: object) -> Graph:
    graph = Graph()
    case = Case(graph, DETECTION, kind, seed)
    boxes, classes, numbers = case.integer(20, 300), case.integer(2, 9), case.pick(4, 6)
    settings = {
        "max_detections": case.integer(3, 25),
        "max_classes_per_detection": 1,
        "detections_per_class": case.integer(1, 6),
        "num_classes": classes,
        "nms_score_threshold": case.pick(0.01, 0.5, 0.97),
        "nms_iou_threshold": case.pick(0.1, 0.6),
        **{"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0},
    } | changes
    unit = Quant(1 / 256) if case.quantized else None
    inputs = [
        case.input([1, boxes, numbers], case.quant()),
        graph.input(case.values([1, boxes, classes + case.flip()], low=0, high=255 if unit else 1), unit),
        graph.constant(case.values([boxes, 4], low=0, high=160 if unit else 0.6), unit),
    ]
    graph.output(*(graph.tensor(np.float32) for _ in range(4)))
    settings = {name: value for name, value in settings.items() if value is not None}
    graph.operator(DETECTION, inputs, graph.outputs, custom_options=bytes(flexbuffers.Dumps(settings)))
    return graph


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("kind", "by_class", "classes_each"),
    [("f32", False, 1), ("u8", False, 1), ("f32", False, 2), ("f32", True, 1), ("u8", True, 2)],
)
def test_detection(runner: Runner, kind: str, by_class: bool, classes_each: int, seed: int) -> None:
    graph = detector(kind, seed, use_regular_nms=by_class, max_classes_per_detection=classes_each)
    check_detections(runner, graph, 1 if by_class else classes_each)


@pytest.mark.parametrize(
    ("kind", "by_class", "classes_each", "detections"),
    [
        ("u8", False, 3, 20),
        ("f32", False, 1, 20),
        ("f32", False, 6, 20),
        ("f32", True, 1, 20),
        ("u8", True, 1, 4),
    ],
)
def test_detection_of_equal_scores(
    runner: Runner, kind: str, by_class: bool, classes_each: int, detections: int
) -> None:
    changes = {"max_classes_per_detection": classes_each, "max_detections": detections, "num_classes": 14}
    graph = detector(kind, 0, use_regular_nms=by_class, nms_score_threshold=0.1, **changes)
    shape = [1, graph.samples[1].shape[1], 14]
    levels = np.uint8([0, 50, 50, 90, 200]) if kind == "u8" else np.float32([np.nan, 0, 0.3, 0.3, 0.5, 0.9])
    graph.samples[1] = np.random.default_rng(0).choice(levels, shape)
    graph.tensors[graph.inputs[1]].shape = shape
    check_detections(runner, graph, 1 if by_class else classes_each)


def check_detections(runner: Runner, graph: Graph, entries_each: int) -> None:
    model = serialize(graph)
    (*results, count), (*expected, expected_count) = (
        runner.run(model, graph.samples, 4),
        litert(model, graph.samples),
    )
    assert count == expected_count and count > 0
    # LiteRT leaves the entries past the last detection as it found them.
    filled = int(count[0]) * entries_each
    for got, want in zip(results, expected, strict=True):
        want[:, filled:] = 0
        assert difference(got, want) is None


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"num_classes": None}, "its option num_classes is missing"),
        ({"num_classes": 50}, "expected 50, or one more for the background"),
        ({"max_detections": -1}, "its max_detections is -1"),
        ({"nms_iou_threshold": 0.0}, "its nms_iou_threshold is 0"),
        ({"y_scale": "ten"}, "its option y_scale is missing or is not a number"),
    ],
)
def test_bad_detection_options(runner: Runner, changes: dict[str, object], message: str) -> None:
    assert message in runner.error(serialize(detector("f32", 0, **changes)))


@pytest.mark.parametrize("kept", [slice(0), slice(2), slice(-9, None)])
def test_truncated_detection_options(runner: Runner, kept: slice) -> None:
    graph = detector("f32", 0)
    graph.operators[0][1].customOptions = graph.operators[0][1].customOptions[kept]
    assert "are not a FlexBuffers map" in runner.error(serialize(graph))


def test_searches_of_long_lists(runner: Runner) -> None:
    graph = Graph()
    for length in 256, 301:
        case, keys = Case(graph, "BUCKETIZE", "f32", 0), 3 * np.arange(length, dtype=np.int32)
        wanted = np.arange(-2, 3 * length + 2, dtype=np.int32)
        x = graph.input(np.append(wanted / 2, np.nan).astype(np.float32))
        case.finish([x], options("Bucketize", boundaries=np.float32(keys // 6)), kind="i32")
        outputs = [graph.tensor(np.float32), graph.tensor(np.uint8)]
        graph.operator(
            "HASHTABLE_LOOKUP", [graph.input(wanted), graph.input(keys), case.input([length, 2])], outputs
        )
        graph.output(*outputs)
    runner.check(graph, tolerance=0)
