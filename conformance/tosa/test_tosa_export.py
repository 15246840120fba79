"""What tosac writes passes Arm's validator, gives tosac's values in the reference model, and loads back."""

from pathlib import Path

import numpy as np
import pytest
import tflite_cases_elementwise  # noqa: F401  (each registers its families)
import tflite_cases_movement  # noqa: F401
import tflite_cases_windows  # noqa: F401
from tflite_builder import Graph, options, serialize
from tflite_random import FAMILIES
from tosa_oracle import Array, Bench, tool

QUICK = [
    "int8/ad01_int8",
    "int8/kws_ref_model",
    "int8/micro_speech_quantized",
    "int8/pretrainedResnet_quant",
    "int8/str_ww_ref_model",
    "int16/add1",
    "int16/conv0",
    "int16/leaky_relu0",
    "float/pretrainedResnet",
]
LARGE = [
    "int8/deeplabv3_mnv2_dm05_pascal_quant",
    "int8/mobilenet_v1_0.25_128_quant",
    "int8/vww_96_int8",
    "int8/mobilenet_v2_1.0_224_quant",
    "int8/tf2_mobilenet_v2_1.0_224_ptq",
]


def assert_same(got: list[Array], expected: list[Array]) -> None:
    for found, wanted in zip(got, expected, strict=True):
        if wanted.dtype.kind in "iub":
            np.testing.assert_array_equal(found.astype(wanted.dtype), wanted, strict=True)
        else:
            found, wanted, epsilon = (
                found.astype(float),
                wanted.astype(float),
                np.spacing(wanted.dtype.type(1)),
            )
            largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
            np.testing.assert_allclose(found, wanted, rtol=0, atol=max(1e-4, 2 * float(epsilon)) * largest)


def check(bench: Bench, model: Path, inputs: list[Array], allow: str) -> None:
    ours = bench.run(model, inputs)
    binary, _ = bench.export(model, "tosa", allow)
    text, _ = bench.export(model, "mlir", allow)
    bench.validate(text)
    assert_same(bench.reference(binary, inputs), ours)
    assert_same(bench.run(binary, inputs), ours)
    assert_same(bench.run(text, inputs), ours)


@pytest.mark.parametrize("name", [*QUICK, *(pytest.param(name, marks=pytest.mark.long) for name in LARGE)])
def test_model(bench: Bench, shared: Path, name: str) -> None:
    model = shared / "models" / f"{name}.tflite"
    check(bench, model, bench.inputs(model), "float-rounding" if name.startswith("float") else "")


@pytest.mark.long
@pytest.mark.parametrize("name", FAMILIES)
def test_operators(bench: Bench, name: str) -> None:
    graph = FAMILIES[name].graph(range(1))
    model = bench.folder / "model.tflite"
    model.write_bytes(serialize(graph))
    check(bench, model, graph.samples, "narrow-integers,dropped-checks,float-rounding,nan-bits")


def test_arms_tools_read_both_formats(bench: Bench, shared: Path) -> None:
    model = shared / "models/int8/kws_ref_model.tflite"
    inputs = bench.inputs(model)
    serialized, printed = bench.folder / "arm.tosa", bench.folder / "arm.mlir"
    tool("tosa-translate", "--serialize", bench.export(model, "mlir")[0], "-o", serialized)
    tool("tosa-translate", "--deserialize", bench.export(model, "tosa")[0], "-o", printed)
    ours = bench.run(model, inputs)
    assert_same(bench.reference(serialized, inputs), ours)
    assert_same(bench.run(printed, inputs), ours)


def test_state_lasts_in_the_reference_model(bench: Bench, shared: Path) -> None:
    model = shared / "models/wide/dtln_noise_suppression.tflite"
    steps = [bench.inputs(model, seed)[0] for seed in range(3)]
    stacked, results = bench.folder / "steps.npy", bench.folder / "results.npy"
    np.save(stacked, np.stack(steps))
    bench.tosac("run", "--target", bench.target, model, "-i", stacked, "--keep-state", "-o", results)

    binary, _ = bench.export(model, "tosa")
    text, _ = bench.export(model, "mlir")
    bench.validate(text)
    state = [line.split('"')[1] for line in text.read_text().splitlines() if "tosa.variable @" in line]
    theirs = np.stack([bench.reference(binary, [step], state)[0] for step in steps])
    np.testing.assert_array_equal(theirs, np.load(results))
    assert not np.array_equal(bench.reference(binary, steps[-1:])[0], theirs[-1]), "the state must matter"


def test_notes_name_the_changed_ends(bench: Bench, shared: Path) -> None:
    _, notes = bench.export(shared / "models/int8/mobilenet_v1_0.25_128_quant.tflite", "tosa")
    assert 'input "input" is i8 instead of u8, with the same bits' in notes


@pytest.mark.parametrize("kind", ["tosa", "mlir"])
def test_a_change_of_results_must_be_asked_for(bench: Bench, kind: str) -> None:
    graph, model, path = Graph(), bench.folder / "lookup.tflite", bench.folder / f"lookup.{kind}"
    inputs = [graph.constant(np.arange(5, dtype=np.float32)), graph.input(np.int64([1, 3]), name="ids")]
    model.write_bytes(serialize(graph.ending_in("GATHER", inputs, np.float32, table=options("Gather"))))
    command = ["compile", model, "--emit", kind, "-o", path]

    refusal = bench.tosac(*command, status=1).stderr
    assert 'narrow-integers: input "ids" is i32 instead of i64' in refusal
    assert "--allow narrow-integers,dropped-checks" in refusal
    refusal = bench.tosac(*command, "--allow", "narrow-integers", status=1).stderr
    assert "dropped-checks: a check at run time" in refusal and "narrow-integers: " not in refusal
    assert not path.exists()

    bench.tosac(*command, "--allow", "narrow-integers,dropped-checks")
    assert bench.run(path, graph.samples)[0].tolist() == [1, 3]


def test_indices_that_fit_need_no_permission(bench: Bench) -> None:
    graph, model = Graph(), bench.folder / "best.tflite"
    inputs = [graph.input(np.int8([[1, 7, 3]])), graph.constant([1])]
    model.write_bytes(
        serialize(graph.ending_in("ARG_MAX", inputs, np.int64, table=options("ArgMax", outputType=4)))
    )
    path, notes = bench.export(model, "tosa")
    assert "i32 instead of i64, with the same values" in notes
    assert bench.run(path, graph.samples)[0].tolist() == [1]
