"""The official conformance tests, and the accuracy that their widest bounds do not show."""

import shlex
from pathlib import Path

import numpy as np
import pytest
from tosa_oracle import EXTENSIONS, Bench, official, official_operators

TARGETS = ["interp", "host"]


@pytest.mark.parametrize("per_operator", [1, pytest.param(24, marks=pytest.mark.long)])
def test_sample(tosac: object, shared: Path, tmp_path: Path, per_operator: int) -> None:
    # The generator takes longer over FFT2D than over all the others together.
    names = [name for name in official_operators() if name != "fft2d" or per_operator > 1]
    official(
        shared, "generate", tmp_path, "--per-op", per_operator, "--ops", *names, "--extensions", *EXTENSIONS
    )
    for target in TARGETS:
        command = f"{shlex.quote(str(tosac))} run --target {target} {{model}} {{inputs}} --output-dir {{out}}"
        official(shared, "judge", tmp_path, "--command", command)


def test_sin_cos_and_pow_are_accurate(bench: Bench) -> None:
    model = bench.folder / "model.mlir"
    model.write_text("""
        !t = tensor<4096xf32>
        func.func @main(%angle: !t, %base: !t, %exponent: !t) -> (!t, !t, !t) {
          %sin = tosa.sin %angle : (!t) -> !t
          %cos = tosa.cos %angle : (!t) -> !t
          %pow = tosa.pow %base, %exponent : (!t, !t) -> !t
          return %sin, %cos, %pow : !t, !t, !t
        }""")
    rng = np.random.default_rng(0)
    angle = rng.uniform(-1, 1, 4096) * 10 ** rng.uniform(-3, 6, 4096)
    inputs = [x.astype(np.float32) for x in (angle, 10 ** rng.uniform(-3, 3, 4096), rng.uniform(-9, 9, 4096))]
    angle, base, exponent = (x.astype(np.float64) for x in inputs)
    for found, exact in zip(
        bench.run(model, inputs), [np.sin(angle), np.cos(angle), base**exponent], strict=True
    ):
        assert np.max(np.abs(found - exact) / np.spacing(np.abs(exact).astype(np.float32))) <= 4
