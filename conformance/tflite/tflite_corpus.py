"""Writes the small models that the Rust tests damage: `python tflite_corpus.py FILE`.

Each operator comes once in floats and once in integers. Each model follows its length as four bytes.
"""

import sys
from pathlib import Path

from tflite_builder import serialize
from tflite_families import FAMILIES


def main() -> None:
    models: dict[tuple[str, bool], bytes] = {}
    for family in FAMILIES.values():
        for operator, kind in family.pairs:
            if (operator, kind == "f32") not in models:
                trials = (
                    serialize(family.graph(range(seed, seed + 1), [(operator, kind)])) for seed in range(12)
                )
                models[operator, kind == "f32"] = min(trials, key=len)
    Path(sys.argv[1]).write_bytes(
        b"".join(len(model).to_bytes(4, "little") + model for model in models.values())
    )


if __name__ == "__main__":
    main()
