"""Valid .tflite models to damage: any operator that the conformance tests can build, and real models."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from random import Random

import numpy as np
import test_tflite_control as control
import test_tflite_dynamic_range as dynamic_range
import test_tflite_ranking as ranking
import test_tflite_recurrent as recurrent
import test_tflite_sparse as sparse
from test_tflite_graphs import Network
from tflite_builder import Graph, options, serialize
from tflite_families import FAMILIES
from tflite_random import Case

REAL_MODELS = [
    "int8/kws_ref_model",
    "int8/micro_speech_quantized",
    "odd/keyword_scrambled_8bit",
    "wide/hello_world_float",
    "wide/hello_world_int8",
    "wide/keras_lstm_mnist_ptq",
    "wide/kws_ref_model_float32",
    "wide/trained_lstm_int8",
]


def single(build: Callable[[Case], None], operator: str, kind: str, rng: Random) -> bytes:
    graph = Graph()
    build(Case(graph, operator, kind, rng.randrange(1000)))
    return serialize(graph)


def operator(rng: Random) -> bytes:
    family = rng.choice(list(FAMILIES.values()))
    return single(family.build, *rng.choice(family.pairs), rng)


def network(rng: Random) -> bytes:
    graph = Graph()
    Network(graph, rng.choice(["f32", "i8", "u8", "i16"]), rng.randrange(1000))
    return serialize(graph)


def recurrent_layer(rng: Random) -> bytes:
    name, build = rng.choice(list(recurrent.FLOAT_LAYERS.items()))
    if name in ("LSTM", recurrent.SEQUENCE_LSTM, "SVDF") and rng.random() < 0.5:
        return single(build, name, "i8", rng)
    return single(partial(build, dynamic=rng.random() < 0.5), name, "f32", rng)


def dynamic_range_layer(rng: Random) -> bytes:
    name, build = rng.choice(list(dynamic_range.OPERATORS.items()))
    return single(build, name, "f32", rng)


def control_flow(rng: Random) -> bytes:
    main, [x] = control.subgraph(control.ROW)
    match rng.randrange(4):
        case 0:
            return serialize(*control.growing_loop(known_length=True))
        case 1:
            return serialize(*control.list_loop(4))
        case 2:
            operands = [main.input(np.array([True])), x, main.constant(control.MATRIX)]
            main.output(*control.call(main, "IF", operands, [control.ROW], control.IF))
            return serialize(main, *control.branches())
        case _:
            main.operator("CALL_ONCE", [], [], options("CallOnce", initSubgraphIndex=1))
            main.output(*control.accumulate(main, "total", x))
            return serialize(main, control.initializer(computed=True))


def rarity(rng: Random) -> bytes:
    graph = Graph()
    match rng.randrange(3):
        case 0:
            graph = ranking.detector(rng.choice(["f32", "u8"]), rng.randrange(1000))
        case 1:
            graph = sparse.densified(sparse.mostly_zeros((6, 8), np.float32), "ccdd", {0: 3, 1: 2}, [0, 1])
        case _:
            ranking.top_k(graph, np.zeros((2, 9), np.int8), 3)
    return serialize(graph)


def original(rng: Random, shared: Path) -> bytes:
    def real(rng: Random) -> bytes:
        return (shared / f"models/{rng.choice(REAL_MODELS)}.tflite").read_bytes()

    shares = {
        operator: 70,
        network: 8,
        recurrent_layer: 5,
        dynamic_range_layer: 4,
        control_flow: 5,
        rarity: 3,
        real: 5,
    }
    return rng.choices(list(shares), list(shares.values()))[0](rng)
