"""Compares consecutive runs of a model, with its state kept between them."""

from collections.abc import Sequence

import numpy as np
from tflite_builder import Array, Graph, serialize
from tflite_oracle import FLOAT_TOLERANCE, Runner, difference, litert_steps, micro_steps

Steps = Sequence[Sequence[Array]]


def shuffled_steps(samples: Sequence[Array], count: int) -> list[list[Array]]:
    """Inputs for `count` runs, each a new order of the samples' elements."""
    rng = np.random.default_rng(0)
    return [[rng.permutation(x.ravel()).reshape(x.shape) for x in samples] for _ in range(count)]


def assert_steps(
    runner: Runner,
    model: bytes,
    steps: Steps,
    names: Sequence[str],
    micro: bool = False,
    tolerance: float = FLOAT_TOLERANCE,
) -> list[Array]:
    """Asserts that every output of every step equals the oracle's. Returns each output's steps, stacked."""
    expected = micro_steps(model, steps, len(names)) if micro else litert_steps(model, steps)
    inputs = [np.stack(values) for values in zip(*steps, strict=True)]
    results = runner.run(model, inputs, len(names), "--keep-state", "--match", "micro" if micro else "litert")
    faults = [
        f"{name}: {fault}"
        for name, got, want in zip(names, results, zip(*expected, strict=True), strict=True)
        if (fault := difference(got, np.stack(want), tolerance))
    ]
    assert not faults, "\n".join(faults)
    return results


def check_steps(
    runner: Runner, *graphs: Graph, count: int = 3, micro: bool = False, tolerance: float = FLOAT_TOLERANCE
) -> list[Array]:
    """`assert_steps` on shuffles of the first graph's samples."""
    main = graphs[0]
    names = [main.tensors[tensor].name for tensor in main.outputs]
    return assert_steps(
        runner, serialize(*graphs), shuffled_steps(main.samples, count), names, micro, tolerance
    )
