"""Whatever a file sets is either read or refused."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers
from tflite_builder import ABSENT, RELU, RELU6, Graph, Quant, assemble, options, pack, serialize
from tflite_oracle import Runner

CENTRED, PLAIN = "cint2_fp32_int4_e8m0_drq", "int2_fp32_int4_e8m0_drq"


def spec_table(fields: dict[str, object], **more: object) -> Any:
    return options("FullyConnected", quantSpec=np.frombuffer(flexbuffers.Dumps(fields), np.uint8), **more)


def add_dense(graph: Graph, x: Any, table: Any, seed: int = 0) -> Graph:
    rng = np.random.default_rng(seed)
    values, scales = rng.integers(-2, 2, (5, x.shape[-1]), np.int8), rng.uniform(0.1, 0.4, 5)
    bias = graph.constant(rng.random(5, np.float32)) if seed % 2 else ABSENT
    inputs = [graph.input(np.float32(x)), graph.constant(values, Quant(scales), "INT2"), bias]
    return graph.ending_in("FULLY_CONNECTED", inputs, np.float32, table=table)


def test_a_quant_spec_rounds_blocks_of_activations(runner: Runner) -> None:
    graph, rng = Graph(), np.random.default_rng(0)
    for seed, (spec, dilation) in enumerate([(CENTRED, 1.5), (PLAIN, 0.0), (CENTRED, 3.0), (PLAIN, 1.0)]):
        x = np.round(rng.normal(0, 40, (2, 3, 96))) / 8 * rng.choice([0.01, 1, 30], (2, 3, 1))
        x[0, 0, :32] = 0
        fields = {"spec": spec, "act_dilation": dilation}
        table = spec_table(fields, keepNumDims=seed < 2, fusedActivationFunction=RELU * (seed == 2))
        add_dense(graph, x, table, seed)
    # Where the scale of a block doubles.
    for power in (1, 2.0**4, 2.0**-20):
        x = np.full((12, 32), power, np.float32)
        x[:, 0] = (np.float32(8.5 * power).view(np.int32) + np.arange(-2, 10, dtype=np.int32)).view(
            np.float32
        )
        add_dense(graph, x, spec_table({"spec": CENTRED, "act_dilation": 1.5}))
    runner.check(graph)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (
            {"spec": "int3_drq", "act_dilation": 0.0},
            'FULLY_CONNECTED: the quant_spec "int3_drq" (operator 0)',
        ),
        ({"spec": PLAIN, "act_dilation": 0.0, "block": 16}, "a quant_spec with more than"),
        ({"spec": PLAIN}, "act_dilation is missing"),
        ({"spec": PLAIN, "act_dilation": -1.0}, "its act_dilation is -1"),
    ],
)
def test_other_quant_specs_are_refused(interpreter: Runner, fields: dict[str, object], message: str) -> None:
    assert message in interpreter.error(serialize(add_dense(Graph(), np.ones((1, 32)), spec_table(fields))))


def normalization() -> Any:
    graph = Graph()
    x = graph.input(np.ones((1, 4), np.int8), Quant())
    return assemble(graph.ending_in("L2_NORMALIZATION", [x], np.int8, Quant(1 / 128), options("L2Norm")))


def operator(**fields: object) -> Callable[[Any], None]:
    return lambda graph: vars(graph.operators[0]).update(fields)


def quantization(tensor: int, **fields: object) -> Callable[[Any], None]:
    return lambda graph: vars(graph.tensors[tensor].quantization).update(fields)


UNREAD = {
    "the option fused_activation_function": operator(
        builtinOptions=options("L2Norm", fusedActivationFunction=RELU6)
    ),
    "the options of another operator": operator(
        builtinOptionsType=schema.BuiltinOptions.SoftmaxOptions, builtinOptions=options("Softmax", beta=2.0)
    ),
    "custom options": operator(customOptions=[1, 2]),
    "custom options in an unknown format": operator(customOptionsFormat=1),
    "intermediate tensors": operator(intermediates=[0]),
    "custom quantization": quantization(0, detailsType=1, details=schema.CustomQuantizationT()),
    "weights quantized along several axes": quantization(
        1, detailsType=3, details=schema.MultiAxisQuantizationT()
    ),
}


@pytest.mark.parametrize("what", UNREAD)
def test_a_field_that_is_not_read_is_refused(interpreter: Runner, what: str) -> None:
    model = normalization()
    interpreter.run(pack(model), [np.ones((1, 4), np.int8)], 1)
    UNREAD[what](model.subgraphs[0])
    assert f"L2_NORMALIZATION: {what} (operator 0)" in interpreter.error(pack(model))


@pytest.mark.parametrize(
    ("table", "field", "what"),
    [
        ("L2NormOptions", 1, "its options"),
        ("Operator", 14, "an operator"),
        ("Tensor", 11, "a tensor"),
        ("QuantizationParameters", 7, "a quantization"),
    ],
)
def test_a_field_of_a_newer_schema_is_refused(
    interpreter: Runner, monkeypatch: pytest.MonkeyPatch, table: str, field: int, what: str
) -> None:
    def start(builder: Any) -> None:
        builder.StartObject(field + 1)
        builder.PrependInt32Slot(field, 5, 0)

    monkeypatch.setattr(schema, f"{table}Start", start)
    assert f"unknown field {field} of {what} (operator 0)" in interpreter.error(pack(normalization()))
