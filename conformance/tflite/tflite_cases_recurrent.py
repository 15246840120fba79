"""Seeded random recurrent layers. A float case is dynamic-range if `dynamic` says so."""

import math
from dataclasses import dataclass

import numpy as np
from tflite_builder import ABSENT, NO_ACTIVATION, RELU, RELU6, TANH, Quant, options
from tflite_random import DTYPES, Case, Shape


@dataclass
class Layer:
    """Makes the operands of one recurrent operator."""

    case: Case
    dynamic: bool = False

    def __post_init__(self) -> None:
        self.graph, self.batch, self.time_major = self.case.graph, self.case.integer(1, 3), self.case.flip()
        self.steps = self.case.pick(1, 3, 7) if "SEQUENCE" in self.case.operator else None
        self.asymmetric = self.case.flip()

    def shape(self, width: int) -> list[int]:
        if self.steps is None:
            return [self.batch, width]
        return [self.steps, self.batch, width] if self.time_major else [self.batch, self.steps, width]

    def input(self, depth: int, quant: Quant | None = None) -> int:
        bounds = {} if self.case.quantized else {"low": -1.0, "high": 2.0}
        return self.graph.input(self.case.values(self.shape(depth), "", **bounds), quant)

    def output(self, width: int, quant: Quant | None = None) -> int:
        self.graph.output(self.graph.tensor(self.case.dtype, quant, self.shape(width), self.case.name))
        return self.graph.outputs[-1]

    def state(self, width: int, quant: Quant | None = None, kind: str = "") -> int:
        """Also an output of the graph: an 8-bit result hides most errors in a 16-bit state."""
        dtype, name = DTYPES[kind or self.case.kind], f"state of {self.case.name}"
        self.graph.output(self.graph.tensor(dtype, quant, [self.batch, width], name, variable=True))
        return self.graph.outputs[-1]

    def integers(self, shape: Shape, kind: str, bound: int, scale: float) -> int:
        return self.graph.constant(
            self.case.values(shape, kind, -bound, bound), Quant(self.case.scale(scale))
        )

    def floats(self, *shape: int) -> int:
        return self.graph.constant(self.case.values(shape, "f32", -0.6, 0.6))

    def weights(self, *shape: int) -> int:
        return (
            self.integers(shape, "i8", 127, 0.004)
            if self.dynamic or self.case.quantized
            else self.floats(*shape)
        )

    def bias(self, length: int) -> int:
        if not self.case.quantized:
            return self.floats(length)
        return self.integers([length], "i64" if self.case.kind == "i16" else "i32", 4000, 1e-4)


class LstmOperands:
    """The seventeen weights and biases of one direction."""

    def __init__(
        self, layer: Layer, depth: int, cells: int, plain: bool = False, diagonal: bool = False
    ) -> None:
        case = layer.case
        coupled, peepholes, projected = (not plain and case.flip() for _ in range(3))
        self.present = [not coupled, True, True, True]
        self.cells = self.outputs = cells
        # LiteRT's integer peepholes, and its bidirectional layers, need a projection that keeps the width.
        if projected and not (diagonal or (peepholes and case.quantized) or case.operator.startswith("BI")):
            self.outputs = case.integer(1, cells)

        def peephole(has: bool) -> int:
            if not (has and peepholes):
                return ABSENT
            return layer.integers([cells], "i16", 32767, 2e-5) if case.quantized else layer.weights(cells)

        def recurrent() -> int:
            return layer.floats(cells) if diagonal else layer.weights(cells, self.outputs)

        self.tensors = [
            *(layer.weights(cells, depth) if has else ABSENT for has in self.present),
            *(recurrent() if has else ABSENT for has in self.present),
            *(peephole(has) for has in self.present[:3]),
            *(layer.bias(cells) if has else ABSENT for has in self.present),
            layer.weights(self.outputs, cells) if projected else ABSENT,
            layer.bias(self.outputs) if projected and case.flip() else ABSENT,
        ]
        self.projected = projected


def lstm_fields(layer: Layer) -> dict[str, object]:
    case = layer.case
    return {
        "fusedActivationFunction": TANH if case.quantized or case.micro else case.pick(TANH, TANH, RELU6),
        "cellClip": case.pick(0.0, 0.7, 10.0),
        "projClip": case.pick(0.0, 0.4),
        "asymmetricQuantizeInputs": layer.asymmetric,
    }


def lstm(case: Case, dynamic: bool = False) -> None:
    """LSTM and UNIDIRECTIONAL_SEQUENCE_LSTM."""
    layer, graph, depth = Layer(case, dynamic), case.graph, case.integer(1, 19)
    diagonal = layer.steps is not None and not (case.quantized or case.micro) and case.integer(0, 3) == 0
    operands = LstmOperands(layer, depth, case.pick(2, 5, 8, 20, 33), case.micro, diagonal)
    normalised = not case.micro and operands.cells > 5 and case.flip()

    def norm() -> int:
        return (
            layer.integers([operands.cells], "i16", 32767, 3e-5)
            if case.quantized
            else layer.floats(operands.cells)
        )

    hidden_quant, cell_quant, intermediates = case.quant(1.0), None, []
    if case.quantized:
        cell_quant = Quant(2.0 ** case.integer(-15, -9))
        inner = [Quant(case.scale(2**-12)) for _ in range(4)] + [
            case.quant(1.0) if operands.projected else hidden_quant
        ]
        intermediates = [graph.tensor(np.int16, quant, [0]) for quant in inner]
    inputs = [
        layer.input(depth, case.quant(2.0)),
        *operands.tensors,
        layer.state(operands.outputs, hidden_quant),
        layer.state(operands.cells, cell_quant, "i16" if case.quantized else ""),
        *(norm() if has and normalised else ABSENT for has in operands.present),
    ]
    fields = lstm_fields(layer)
    if layer.steps is None:
        table = options("LSTM", **fields)
    else:
        fields |= {"timeMajor": layer.time_major, "diagonalRecurrentTensors": diagonal}
        table = options("UnidirectionalSequenceLSTM", **fields)
    graph.operator(
        case.operator, inputs, [layer.output(operands.outputs, hidden_quant)], table, None, intermediates
    )


def bidirectional_lstm(case: Case, dynamic: bool = False) -> None:
    layer, depth, merged = Layer(case, dynamic), case.integer(1, 9), case.flip()
    # LiteRT overruns the states of a merged, batch-major layer, and takes only one number of cells.
    layer.time_major, cells = layer.time_major or (merged and layer.batch > 1), case.integer(2, 12)
    directions = [LstmOperands(layer, depth, cells) for _ in range(2)]
    second = case.pick("none", "weighted", "backward input")
    inputs = [layer.input(depth), *directions[0].tensors, *directions[1].tensors]
    inputs += [layer.state(width) for each in directions for width in (each.outputs, each.cells)]
    inputs.append(ABSENT if second == "none" else layer.input(depth))
    for each in directions:
        inputs += [
            layer.weights(each.cells, depth) if has and second == "weighted" else ABSENT
            for has in each.present
        ]
    widths = [each.outputs for each in directions]
    table = options(
        "BidirectionalSequenceLSTM", mergeOutputs=merged, timeMajor=layer.time_major, **lstm_fields(layer)
    )
    case.graph.operator(
        case.operator, inputs, [*map(layer.output, [sum(widths)] if merged else widths)], table
    )


def basic_lstm(case: Case) -> None:
    layer, graph, depth, cells = Layer(case), case.graph, case.integer(1, 12), case.integer(1, 20)
    shape = [4 * cells, depth + cells]
    if case.quantized:
        activations, cell_quant, wide = Quant(1 / 128, 128), Quant(2**-11), "i16"
        weights = graph.constant(case.values(shape), Quant(0.01, case.integer(100, 150)))
    else:
        activations, cell_quant, wide, weights = None, None, "f32", layer.floats(*shape)
    cell = graph.input(case.values([layer.batch, cells], wide), cell_quant)
    inputs = [
        layer.input(depth, activations),
        layer.input(cells, activations),
        weights,
        layer.bias(4 * cells),
        cell,
    ]
    kinds = [(case.kind, activations), (wide, cell_quant)] * 2
    outputs = [graph.tensor(DTYPES[kind], quant, name=case.name) for kind, quant in kinds]
    graph.operator("LSTM", inputs, outputs, options("LSTM", fusedActivationFunction=TANH, kernelType=1))
    graph.output(*outputs)


def rnn(case: Case, dynamic: bool = False) -> None:
    """RNN and its two sequence forms."""
    layer, depth = Layer(case, dynamic), case.integer(1, 9)
    fields: dict[str, object] = {
        "fusedActivationFunction": case.pick(TANH, RELU, RELU6),
        "asymmetricQuantizeInputs": layer.asymmetric,
    }
    widths = [case.integer(1, 12) for _ in range(2 if case.operator.startswith("BI") else 1)]
    if dynamic and len(widths) == 2:
        # LiteRT runs a time-major sequence once for each of its steps.
        layer.time_major = False
    inputs = [layer.input(depth)]
    for units in widths:
        inputs += [
            layer.weights(units, depth),
            layer.weights(units, units),
            layer.bias(units),
            layer.state(units),
        ]
    if len(widths) == 2:
        # LiteRT ignores the backward input of a batch-major layer.
        second = case.pick("none", "weighted", "backward input" if layer.time_major else "none")
        merged = case.flip()
        inputs.append(ABSENT if second == "none" else layer.input(depth))
        inputs += [layer.weights(units, depth) if second == "weighted" else ABSENT for units in widths]
        table = options("BidirectionalSequenceRNN", timeMajor=layer.time_major, mergeOutputs=merged, **fields)
        widths = [sum(widths)] if merged else widths
    elif layer.steps is None:
        table = options("RNN", **fields)
    else:
        table = options("SequenceRNN", timeMajor=layer.time_major, **fields)
    case.graph.operator(case.operator, inputs, [*map(layer.output, widths)], table)


def svdf(case: Case, dynamic: bool = False) -> None:
    layer, depth, units = Layer(case, dynamic), case.integer(1, 20), case.integer(1, 9)
    rank, memory = case.integer(1, 3), case.integer(1, 5)
    filters, state_kind, state_quant = units * rank, "f32", None
    if case.quantized:
        state_kind = case.pick("i8", "i16") if case.micro else "i16"
        state_quant, bound = case.quant(4.0, state_kind), np.iinfo(DTYPES[state_kind]).max
        time_weights = layer.integers([filters, memory], state_kind, bound // 2, 1 / bound)
    else:
        time_weights = layer.weights(filters, memory)
    inputs = [
        layer.input(depth, case.quant(2.0)),
        layer.weights(filters, depth),
        time_weights,
        layer.bias(units) if case.micro or case.flip() else ABSENT,
        layer.state(filters * memory, state_quant, state_kind),
    ]
    if case.quantized and inputs[3] != ABSENT:
        # TFLite Micro checks that the bias is in steps of the sums.
        bias, state, weights = (case.graph.tensors[inputs[at]].quantization for at in (3, 4, 2))
        bias.scale = state.scale * weights.scale
    activation = RELU if case.quantized else case.pick(NO_ACTIVATION, RELU)
    table = options(
        "SVDF", rank=rank, fusedActivationFunction=activation, asymmetricQuantizeInputs=layer.asymmetric
    )
    case.graph.operator("SVDF", inputs, [layer.output(units, case.quant(math.sqrt(rank * memory)))], table)
