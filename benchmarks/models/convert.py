"""Converts .tflite files for the peers that cannot read them. compare.py starts it.

convert.py MODEL.tflite OUTPUT.onnx|OUTPUT.mlirbc
"""

import sys
import tempfile
from pathlib import Path

import flatbuffers
from ai_edge_litert import schema_py_generated as schema


def with_static_shapes(model: Path) -> bytes:
    """Most files leave their batch open, which would keep a peer from specialising its code."""
    content = schema.ModelT.InitFromPackedBuf(model.read_bytes(), 0)
    for graph in content.subgraphs:
        for tensor in graph.tensors:
            tensor.shapeSignature = None
    builder = flatbuffers.Builder(1 << 20)
    builder.Finish(content.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def main(model: Path, output: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        static, converted = Path(folder, "static.tflite"), Path(folder, output.name)
        static.write_bytes(with_static_shapes(model))
        if output.suffix == ".onnx":
            import tf2onnx

            tf2onnx.convert.from_tflite(str(static), opset=17, output_path=str(converted))
        else:
            import tosa_converter_for_tflite as arm

            arm.tflite_flatbuffer_to_tosa_mlir(
                str(static), str(converted), arm.TosaConverterOutputFormat.Bytecode
            )
        output.write_bytes(converted.read_bytes())


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
