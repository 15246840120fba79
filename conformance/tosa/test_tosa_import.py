"""tosac reads what Arm's converter and tools write, and gives the reference model's values for it."""

import subprocess
import sys
from pathlib import Path

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from tosa_oracle import Bench, tool

CONVERTER = Path(sys.executable).with_name("tosa-converter-for-tflite")
LONG = [
    "ad01_int8",
    "mobilenet_v1_0.25_128_quant",
    "pretrainedResnet_quant",
    "str_ww_ref_model",
    "vww_96_int8",
    "tf2_mobilenet_v2_1.0_224_ptq",
]


def convert(model: Path, path: Path, *flags: str) -> Path:
    subprocess.run([CONVERTER, model, *flags, "-o", path], check=True, capture_output=True)
    return path


def with_static_batch(model: Path, path: Path) -> Path:
    content = schema.ModelT.InitFromPackedBuf(model.read_bytes(), 0)
    for tensor in content.subgraphs[0].tensors:
        tensor.shapeSignature = None
    builder = flatbuffers.Builder(0)
    builder.Finish(content.Pack(builder), b"TFL3")
    path.write_bytes(builder.Output())
    return path


@pytest.mark.parametrize(
    "name",
    [
        "kws_ref_model",
        *(pytest.param(n, marks=pytest.mark.long) for n in LONG),
    ],
)
def test_every_form_of_a_conversion(bench: Bench, shared: Path, name: str) -> None:
    original, folder = shared / f"models/int8/{name}.tflite", bench.folder
    static = with_static_batch(original, folder / "static.tflite")
    bytecode = convert(static, folder / "model.mlirbc", "--bytecode")
    forms = [convert(original, folder / "converter.mlir", "--text", "--emit-debug-info")]
    for file, flags in {
        "custom.mlir": ["--mlir-print-debuginfo"],
        "generic.mlir": ["--mlir-print-op-generic"],
        "signless.mlir": ["--tosa-convert-integer-type-to-signless"],
    }.items():
        tool("tosa-opt", bytecode, *flags, "-o", folder / file)
        forms.append(folder / file)
    binary = folder / "model.tosa"
    tool("tosa-translate", "--serialize", forms[-1], "-o", binary)

    inputs = bench.inputs(binary)
    [expected] = bench.reference(binary, inputs)
    for form in [binary, *forms]:
        np.testing.assert_array_equal(bench.run(form, inputs)[0].astype(expected.dtype), expected, form.name)
    ends = [[(end["name"], end["dtype"]) for end in bench.inspect(m)["inputs"]] for m in (forms[0], original)]
    assert ends[0] == ends[1]
    assert "tosa-opt MODEL.mlirbc -o MODEL.mlir" in bench.tosac("run", bytecode, status=1).stderr


def test_a_dynamic_batch_can_be_chosen(bench: Bench, shared: Path) -> None:
    text = convert(shared / "models/int8/kws_ref_model.tflite", bench.folder / "model.mlir", "--text")
    samples = [bench.inputs(text, seed)[0] for seed in range(3)]
    batch, result = bench.folder / "batch.npy", bench.folder / "result.npy"
    np.save(batch, np.concatenate(samples))
    bench.tosac("run", text, "--target", bench.target, "--shape", "3x49x10x1", "-i", batch, "-o", result)
    np.testing.assert_array_equal(np.load(result), np.concatenate([bench.run(text, [x])[0] for x in samples]))


STATEFUL = """
!t = tensor<4xi8>
tosa.variable @last = dense<[1, 2, 3, 4]> : !t
func.func @main(%x: !t) -> (!t, !t) {
  %old = tosa.variable_read @last : !t
  %new = tosa.bitwise_xor %old, %x : (!t, !t) -> !t
  tosa.variable_write @last, %new : !t
  %turned = tosa.reverse %old axis(0) : (!t) -> !t
  return %turned, %new : !t, !t
}
"""


def test_variables_as_arm_serializes_them(bench: Bench) -> None:
    """The official tests have none of EXT-VARIABLE."""
    text, binary = bench.folder / "model.mlir", bench.folder / "model.tosa"
    text.write_text(STATEFUL)
    tool("tosa-translate", "--serialize", text, "-o", binary)
    steps = [bench.inputs(text, seed)[0] for seed in range(4)]
    expected = np.stack([bench.reference(binary, [step], ["Variable_0"])[0] for step in steps])
    stacked, result = bench.folder / "steps.npy", bench.folder / "result.npy"
    np.save(stacked, np.stack(steps))
    for model in (text, binary):
        bench.tosac("run", "--target", bench.target, model, "-i", stacked, "--keep-state", "-o", result)
        np.testing.assert_array_equal(np.load(result), expected)
        assert bench.inspect(model)["tosa"]["extensions"] == ["EXT-VARIABLE"]
