"""Seeded damage to model files. Each function takes a file and gives a changed one."""

import re
from collections.abc import Callable, Iterator
from random import Random
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from tflite_builder import pack

Damage = Callable[[bytes, Random], bytes]

EDGES = [-(2**31), -129, -2, -1, 0, 0, 1, 127, 255, 256, 1000, 32768, 65536, 2**20, 2**24, 2**30, 2**31 - 1]
ODD_FLOATS = [0.0, -1.0, 1e-45, 1e-30, 1e-9, 1e-4, 1e4, 1e9, 3e38, float("inf"), float("nan")]


def other_integer(old: int, rng: Random) -> int:
    """A neighbour, a small number, or one at which sizes and bounds go wrong."""
    return rng.choice([old + rng.choice([-1, 1]), 2 * old, rng.randrange(10), rng.choice(EDGES)])


def flip_bytes(file: bytes, rng: Random) -> bytes:
    changed = bytearray(file)
    for _ in range(rng.choice([1, 1, 2, 4, 16])):
        changed[rng.randrange(len(file))] ^= rng.choice([1 << rng.randrange(8), rng.randrange(1, 256)])
    return bytes(changed)


def truncate(file: bytes, rng: Random) -> bytes:
    return file[: rng.randrange(len(file))]


def change_words(file: bytes, rng: Random) -> bytes:
    """In a flatbuffer, small words are extents, counts, indices and options. Changing all that are equal
    tends to keep shapes in agreement."""
    words = np.frombuffer(file, "<i4", len(file) // 4).copy()
    place = rng.choice(np.flatnonzero((words > 0) & (words < 100)))
    chosen = words == words[place] if rng.random() < 0.3 else place
    words[chosen] = other_integer(int(words[place]), rng)
    return words.tobytes() + file[words.nbytes :]


def other_value(old: Any, rng: Random) -> Any:
    """Another value for a field of a table. A list gains, loses or changes an item, or is shuffled."""
    if isinstance(old, bool):
        return not old
    if isinstance(old, int):
        return other_integer(old, rng)
    if isinstance(old, float):
        return rng.choice(ODD_FLOATS)
    if not isinstance(old, list | np.ndarray) or len(old) == 0:
        return None
    items = old.tolist() if isinstance(old, np.ndarray) else list(old)
    place = rng.randrange(len(items))
    match rng.randrange(8 if isinstance(items[0], int | float) else 4):
        case 0:
            del items[place]
        case 1:
            items.insert(rng.randrange(len(items) + 1), items[place])
        case 2:
            rng.shuffle(items)
        case 3:
            del items[place:]
        case _:
            items[place] = other_value(items[place], rng)
    return items


def fields(table: Any) -> Iterator[tuple[Any, str]]:
    """Every field that is set in a table, or in the tables under it."""
    for name, value in vars(table).items():
        if value is not None and not isinstance(value, str | bytes) and not name.endswith("OptionsType"):
            yield table, name
        for item in value if isinstance(value, list) else [value]:
            if hasattr(item, "Pack"):
                yield from fields(item)


def change_field(model: Any, rng: Random) -> None:
    graph = rng.choice(model.subgraphs)
    tensor, operator = rng.choice(graph.tensors), rng.choice(graph.operators)
    table, name = rng.choice(
        rng.choice(
            [
                [(tensor, "shape")],
                [(rng.choice([graph.tensors[index] for index in graph.inputs] or [tensor]), "shape")],
                [(tensor, "type"), (tensor, "buffer"), (tensor, "isVariable")],
                [(operator, "inputs"), (operator, "outputs"), (graph, "inputs"), (graph, "outputs")],
                list(fields(operator.builtinOptions or operator.builtinOptions2 or operator)),
                list(fields(operator)),
                list(fields(tensor.quantization or tensor)),
                list(fields(model)),
            ]
        )
    )
    setattr(table, name, other_value(getattr(table, name), rng))


def change_constant(model: Any, rng: Random) -> None:
    """Constants of 32 bits hold shapes, axes, paddings and indices."""
    tensors = [tensor for graph in model.subgraphs for tensor in graph.tensors]
    buffers = [model.buffers[tensor.buffer] for tensor in tensors if tensor.type == schema.TensorType.INT32]
    buffer = rng.choice([buffer for buffer in buffers if buffer.data is not None])
    words = np.array(buffer.data, np.uint8).view(np.int32)
    place = rng.randrange(len(words))
    words[place] = other_integer(int(words[place]), rng)
    buffer.data = words.view(np.uint8)


def change_operator(model: Any, rng: Random) -> None:
    code = rng.choice(model.operatorCodes)
    code.builtinCode = rng.randrange(210)
    code.deprecatedBuiltinCode = min(code.builtinCode, 127)


def change_structure(file: bytes, rng: Random) -> bytes:
    """A well-formed .tflite flatbuffer with wrong shapes, indices, counts, options or scales."""
    while True:
        model = schema.ModelT.InitFromPackedBuf(file, 0)
        try:
            for _ in range(rng.choice([1, 1, 1, 2, 3])):
                rng.choices([change_field, change_constant, change_operator], [16, 4, 1])[0](model, rng)
            return pack(model)
        except (AttributeError, IndexError, OverflowError, TypeError, ValueError):
            continue  # The model has no such part, or the field cannot hold the new value.


def change_tokens(file: bytes, rng: Random) -> bytes:
    """Another number, type, value or operator in MLIR text: at one place, or wherever the old one stands."""
    pattern = rng.choice([rb"(?<![\w%.])\d+|(?<=x)\d+(?=x)"] * 4 + [rb"[if]\d+\b", rb"%\w+", rb"tosa\.\w+"])
    found = list(re.finditer(pattern, file))
    old = rng.choice(found)
    new = b"%d" % other_integer(int(old[0]), rng) if old[0].isdigit() else rng.choice(found)[0]
    if rng.random() < 0.5:
        return file[: old.start()] + new + file[old.end() :]
    return re.sub(pattern, lambda token: new if token[0] == old[0] else token[0], file)


def change_lines(file: bytes, rng: Random) -> bytes:
    lines = file.splitlines(keepends=True)
    place = rng.randrange(len(lines))
    lines[place : place + 1] = rng.choice([[], [rng.choice(lines)], [lines[place]] * rng.choice([2, 200])])
    return b"".join(lines)


SHARES: dict[str, dict[Damage, int]] = {
    "tflite": {change_structure: 70, change_words: 10, flip_bytes: 17, truncate: 3},
    "tosa": {change_words: 55, flip_bytes: 42, truncate: 3},
    "mlir": {change_tokens: 70, change_lines: 10, flip_bytes: 17, truncate: 3},
}


def damage(file: bytes, form: str, rng: Random) -> bytes:
    """A file that differs from this one."""
    while True:
        changed = rng.choices(list(SHARES[form]), list(SHARES[form].values()))[0](file, rng)
        if changed != file:
            return changed
