"""Writes small .tflite files.

graph = Graph()
x = graph.input(np.int8([[1, 2]]), Quant(0.5, -3))
y = graph.tensor(np.int8, Quant(1 / 256, -128))
graph.operator("SOFTMAX", [x], [y], options("Softmax", beta=1.0))
graph.output(y)
model = serialize(graph)  # to be run on graph.samples
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import ArrayLike, DTypeLike, NDArray

Array = NDArray[Any]

SAME, VALID = 0, 1
NO_ACTIVATION, RELU, RELU_N1_TO_1, RELU6, TANH = range(5)
ABSENT = -1
"""In place of an optional operand."""

PACKED_BITS = {"INT4": 4, "UINT4": 4, "INT2": 2}


@dataclass(frozen=True)
class Quant:
    """One scale and zero point, or one scale per index of `axis`."""

    scale: ArrayLike = 1.0
    zero_point: ArrayLike = 0
    axis: int = 0

    def table(self) -> Any:
        table = schema.QuantizationParametersT()
        table.scale = np.atleast_1d(np.asarray(self.scale, np.float32))
        table.zeroPoint = np.broadcast_to(np.asarray(self.zero_point, np.int64), table.scale.shape).copy()
        table.quantizedDimension = self.axis
        return table


@dataclass(frozen=True)
class Signature:
    key: str
    inputs: dict[str, int]
    outputs: dict[str, int]
    subgraph: int = 0


def options(table: str, **fields: object) -> Any:
    """An options table by the schema's names: `options("Conv2D", strideW=2)`."""
    result = getattr(schema, f"{table}OptionsT")()
    for name, value in fields.items():
        if not hasattr(result, name):
            raise AttributeError(f"{table}Options has no field {name}")
        setattr(result, name, value)
    return result


def type_code(dtype: DTypeLike) -> int:
    """The file's code for a NumPy type, or for a name of the schema's such as "INT4"."""
    name = dtype if isinstance(dtype, str) and dtype.isupper() else np.dtype(dtype).name.upper()
    return int(getattr(schema.TensorType, name))


def pack_bits(values: Array, bits: int) -> bytes:
    """Narrow integers, the first of each byte in its lowest bits."""
    low_bits = np.unpackbits(values.astype(np.uint8).reshape(-1, 1), axis=1, bitorder="little")[:, :bits]
    return np.packbits(low_bits, bitorder="little").tobytes()


@dataclass
class Graph:
    """One subgraph. Tensors are their indices; `tensors` and `operators` are open to later edits."""

    tensors: list[Any] = field(default_factory=list)
    operators: list[tuple[str, Any]] = field(default_factory=list)
    data: dict[int, bytes] = field(default_factory=dict)
    inputs: list[int] = field(default_factory=list)
    outputs: list[int] = field(default_factory=list)
    samples: list[Array] = field(default_factory=list)
    """One value for each input."""
    bodies: list["Graph"] = field(default_factory=list)
    """Subgraphs that the operators of a main graph call. They come last in the file."""

    def tensor(
        self,
        dtype: DTypeLike,
        quant: Quant | None = None,
        shape: Sequence[int] = (),
        name: str = "",
        variable: bool = False,
    ) -> int:
        """A computed tensor. Its shape may be left out: LiteRT and tosac both infer it."""
        tensor = schema.TensorT()
        tensor.name = name or f"t{len(self.tensors)}"
        tensor.type = type_code(dtype)
        tensor.shape = list(shape)
        tensor.quantization = quant.table() if quant else None
        tensor.isVariable = variable
        self.tensors.append(tensor)
        return len(self.tensors) - 1

    def input(self, sample: ArrayLike, quant: Quant | None = None, name: str = "") -> int:
        sample = np.asarray(sample)
        self.inputs.append(self.tensor(sample.dtype, quant, sample.shape, name))
        self.samples.append(sample)
        return self.inputs[-1]

    def constant(self, value: ArrayLike, quant: Quant | None = None, packed: str = "") -> int:
        """Python integers become i32. `packed` is "INT4", "UINT4" or "INT2"."""
        value = np.asarray(value, None if isinstance(value, np.ndarray | np.generic) else np.int32)
        index = self.tensor(packed or value.dtype, quant, value.shape)
        self.data[index] = pack_bits(value, PACKED_BITS[packed]) if packed else value.tobytes()
        return index

    def operator(
        self,
        name: str,
        inputs: Sequence[int],
        outputs: Sequence[int],
        table: Any = None,
        custom_options: bytes | None = None,
        intermediates: Sequence[int] = (),
    ) -> None:
        """A name that is no built-in operator's makes a custom operator."""
        operator = schema.OperatorT()
        operator.inputs, operator.outputs = list(inputs), list(outputs)
        operator.intermediates = list(intermediates)
        operator.customOptions = None if custom_options is None else list(custom_options)
        kind = type(table).__name__.removesuffix("T")
        if hasattr(schema.BuiltinOptions2, kind):
            operator.builtinOptions2Type = getattr(schema.BuiltinOptions2, kind)
            operator.builtinOptions2 = table
        elif table is not None:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, kind)
            operator.builtinOptions = table
        self.operators.append((name, operator))

    def output(self, *tensors: int) -> None:
        self.outputs += tensors

    def ending_in(
        self,
        name: str,
        inputs: Sequence[int],
        dtype: DTypeLike,
        quant: Quant | None = None,
        table: Any = None,
    ) -> "Graph":
        """Adds an operator whose one result is an output."""
        self.output(self.tensor(dtype, quant))
        self.operator(name, inputs, self.outputs[-1:], table)
        return self


def operator_code(name: str) -> Any:
    code = schema.OperatorCodeT()
    code.builtinCode = getattr(schema.BuiltinOperator, name, schema.BuiltinOperator.CUSTOM)
    code.deprecatedBuiltinCode = min(code.builtinCode, 127)
    code.customCode = name if code.builtinCode == schema.BuiltinOperator.CUSTOM else None
    # LiteRT registers no version 1 of this operator.
    code.version = 2 if name == "BROADCAST_TO" else 1
    return code


def signature_table(signature: Signature) -> Any:
    def entries(tensors: dict[str, int]) -> list[Any]:
        tables = [schema.TensorMapT() for _ in tensors]
        for table, (name, index) in zip(tables, tensors.items(), strict=True):
            table.name, table.tensorIndex = name, index
        return tables

    table = schema.SignatureDefT()
    table.signatureKey, table.subgraphIndex = signature.key, signature.subgraph
    table.inputs, table.outputs = entries(signature.inputs), entries(signature.outputs)
    return table


def assemble(*graphs: Graph, signatures: Sequence[Signature] = ()) -> Any:
    """The model as the schema's objects, for tests that edit it before `pack`."""
    graphs += tuple(graphs[0].bodies)
    model = schema.ModelT()
    model.version = 3
    names = sorted({name for graph in graphs for name, _ in graph.operators})
    model.operatorCodes = [operator_code(name) for name in names]
    model.signatureDefs = [signature_table(signature) for signature in signatures]
    model.buffers, model.subgraphs = [schema.BufferT()], []
    for graph in graphs:
        for index, data in graph.data.items():
            graph.tensors[index].buffer = len(model.buffers)
            model.buffers.append(schema.BufferT())
            model.buffers[-1].data = np.frombuffer(data, np.uint8)
        for name, operator in graph.operators:
            operator.opcodeIndex = names.index(name)
        subgraph = schema.SubGraphT()
        subgraph.tensors, subgraph.inputs, subgraph.outputs = graph.tensors, graph.inputs, graph.outputs
        subgraph.operators = [operator for _, operator in graph.operators]
        model.subgraphs.append(subgraph)
    return model


def pack(model: Any) -> bytes:
    builder = flatbuffers.Builder(1 << 12)
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def serialize(*graphs: Graph, signatures: Sequence[Signature] = ()) -> bytes:
    """A file whose first subgraph is the main one."""
    return pack(assemble(*graphs, signatures=signatures))
