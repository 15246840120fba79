"""Seeded random operators. A family is a function that adds one operator to a graph."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import OpResolverType
from tflite_builder import Array, Graph, Quant
from tflite_oracle import FLOAT_TOLERANCE

DTYPES: dict[str, np.dtype[Any]] = {
    name: np.dtype(dtype)
    for name, dtype in {
        "f32": np.float32,
        "f16": np.float16,
        "i8": np.int8,
        "u8": np.uint8,
        "i16": np.int16,
        "u16": np.uint16,
        "i32": np.int32,
        "u32": np.uint32,
        "i64": np.int64,
        "bool": np.bool_,
    }.items()
}
QUANTIZED = ("i8", "u8", "i16")
Shape = Sequence[int]


class Case:
    """The random choices of one operator in one type."""

    def __init__(self, graph: Graph, operator: str, kind: str, seed: int, micro: bool = False) -> None:
        self.graph, self.operator, self.kind = graph, operator, kind
        self.micro = micro
        """Whether to keep to what TFLite Micro takes."""
        self.name = f"{operator} {kind} seed {seed}"
        self.rng = np.random.default_rng(zlib.crc32(self.name.encode()))
        self.dtype, self.quantized = DTYPES[kind], kind in QUANTIZED
        self.ties = seed % 2 == 1
        """Whether scales are powers of two, so that many results lie halfway between two integers."""

    def integer(self, low: int, high: int) -> int:
        """Both ends included."""
        return int(self.rng.integers(low, high + 1))

    def flip(self) -> bool:
        return bool(self.rng.integers(2))

    def pick(self, *choices: Any) -> Any:
        return choices[self.integer(0, len(choices) - 1)]

    def shape(self, low_rank: int = 1, high_rank: int = 4, most: int = 6) -> list[int]:
        return [self.integer(1, most) for _ in range(self.integer(low_rank, high_rank))]

    def axis(self, rank: int) -> int:
        return self.integer(-rank, rank - 1)

    def broadcast_to(self, shape: Shape) -> list[int]:
        """A shape that broadcasts to `shape`."""
        return [self.pick(1, extent, extent) for extent in shape[self.pick(0, self.integer(0, len(shape))) :]]

    def scale(self, near: float) -> float:
        scale = near * self.rng.uniform(0.6, 1.6)
        return float(2 ** np.round(np.log2(scale)) if self.ties else np.float32(scale))

    def quant(self, reach: float = 4.0, kind: str = "") -> Quant | None:
        """For real values of about `-reach` to `reach`."""
        kind = kind or self.kind
        if kind not in QUANTIZED:
            return None
        if kind == "i16":
            return Quant(self.scale(reach / 32768))
        return Quant(self.scale(reach / 128), self.integer(-60, 60) + (128 if kind == "u8" else 0))

    def values(
        self, shape: Shape, kind: str = "", low: float | None = None, high: float | None = None
    ) -> Array:
        """Integers of up to 16 bits cover their type, ends included, unless bounded."""
        dtype = DTYPES[kind or self.kind]
        if dtype.kind == "b":
            return np.asarray(self.rng.random(shape) < 0.5)
        if dtype.kind == "f":
            values = self.rng.uniform(-4 if low is None else low, 4 if high is None else high, shape)
            return np.asarray(np.round(values * 4) / 4 if self.ties and low is None else values, dtype)
        limits = np.iinfo(dtype)
        low = (limits.min if dtype.itemsize <= 2 else max(limits.min, -1000)) if low is None else low
        high = (limits.max if dtype.itemsize <= 2 else 1000) if high is None else high
        spread = self.rng.integers(int(low), int(high) + 1, shape)
        ends = self.rng.choice([int(low), int(high)], shape)
        return np.asarray(np.where(self.rng.random(shape) < 0.05, ends, spread), dtype)

    def input(self, shape: Shape, quant: Quant | None = None) -> int:
        return self.graph.input(self.values(shape), quant)

    def operand(self, values: Array, quant: Quant | None = None) -> int:
        """An input or a constant."""
        return self.graph.input(values, quant) if self.flip() else self.graph.constant(values, quant)

    def ints(self, values: Any, wide: bool = False) -> int:
        """A constant of i32 or, if `wide` allows it, sometimes of i64."""
        wide = wide and not self.micro and self.flip()
        return self.graph.constant(np.asarray(values, np.int64 if wide else np.int32))

    def finish(
        self,
        inputs: Sequence[int],
        table: Any = None,
        quant: Quant | None = None,
        kind: str = "",
        count: int = 1,
    ) -> None:
        """Adds the operator, and makes its results outputs of the graph."""
        outputs = [self.graph.tensor(DTYPES[kind or self.kind], quant, name=self.name) for _ in range(count)]
        self.graph.operator(self.operator, inputs, outputs, table)
        self.graph.output(*outputs)


@dataclass(frozen=True)
class Family:
    build: Callable[[Case], None]
    pairs: list[tuple[str, str]]
    """Each operator and type that it can build."""
    tolerance: float
    kernels: OpResolverType

    def graph(
        self, seeds: range, pairs: Sequence[tuple[str, str]] | None = None, micro: bool = False
    ) -> Graph:
        """Many independent operators in one graph, which is quicker to run than a graph for each."""
        graph = Graph()
        for operator, kind in self.pairs if pairs is None else pairs:
            for seed in seeds:
                self.build(Case(graph, operator, kind, seed, micro))
        return graph


FAMILIES: dict[str, Family] = {}


def family(
    types: dict[str, str], tolerance: float = FLOAT_TOLERANCE, default_kernels: bool = False
) -> Callable[[Callable[[Case], None]], None]:
    """Registers a family. `types` maps operators to types, each a list separated by spaces."""
    pairs = [
        (name, kind) for names, kinds in types.items() for name in names.split() for kind in kinds.split()
    ]

    kernels = (
        OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES if default_kernels else OpResolverType.BUILTIN_REF
    )

    def register(build: Callable[[Case], None]) -> None:
        FAMILIES[build.__name__] = Family(build, pairs, tolerance, kernels)

    return register
