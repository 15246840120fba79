"""A damaged model gives an error or a result: no panic, crash or hang, in 2 GB and 10 s.

`pytest --long conformance/corrupt` tries 10,000, and `$TOSAC_SEEDS=FIRST..END` any others.
"""

import os
import re
import subprocess
from collections import Counter
from pathlib import Path
from random import Random

import pytest
from corrupt_damage import damage
from corrupt_originals import original
from test_tosa_import import STATEFUL

# Processor time does not depend on what else the machine does. The wall clock catches a process that sleeps.
CAPS = ["prlimit", "--as=2000000000", "--cpu=10", "--core=0"]
WALL_SECONDS = 120
# Writing C for a microcontroller also compiles it, to measure it.
STAGES = [(target, "c") for target in ("host", "host", "generic", "x86-avx512", "aarch64", "hexagon")]
STAGES += [("cortex-m4", "loops"), ("cortex-m55", "loops")]
# The C compiler costs more than all the rest, so it gets one model in this many.
COMPILED_ONE_IN = 16

ALL_CHANGES = "narrow-integers,dropped-checks,float-rounding,nan-bits,repeated-rows"


def batches():
    if chosen := os.environ.get("TOSAC_SEEDS"):
        first, end = map(int, chosen.split(".."))
        return [range(start, min(start + 500, end)) for start in range(first, end, 500)]
    rest = [range(150, 500), *(range(start, start + 500) for start in range(500, 10_000, 500))]
    return [range(150), *(pytest.param(seeds, marks=pytest.mark.long) for seeds in rest)]


def damaged_model(tosac, shared, rng, stem):
    form = rng.choices(["tflite", "tosa", "mlir"], [80, 8, 12])[0]
    path = stem.with_suffix(f".{form}")
    while True:
        stateful = form != "tflite" and rng.random() < 0.05
        path.write_bytes(STATEFUL.encode() if stateful else original(rng, shared))
        # Not every model can be exported.
        export = [tosac, "compile", path, "--emit", form, "-o", path, "--allow", ALL_CHANGES]
        if form == "tflite" or subprocess.run(export, capture_output=True).returncode == 0:
            path.write_bytes(damage(path.read_bytes(), form, rng))
            return path


def succeeds(tosac, *arguments):
    """Whether the command gives a result. Anything but that or a clean error fails."""
    command = [str(word) for word in (*CAPS, tosac, *arguments)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=WALL_SECONDS)
    refused = done.returncode == 1 and re.search("^error: .", done.stderr, re.MULTILINE)
    # The C compiler must accept whatever tosac writes.
    is_bug = re.search("panicked at|` failed \\(", done.stderr)
    if is_bug or not (refused or done.returncode == 0):
        raise ChildProcessError(f"status {done.returncode}: {' '.join(command)}\n{done.stderr[-600:]}")
    return done.returncode == 0


def outcome(tosac, model: Path, rng):
    target, stage = rng.choice(STAGES)
    if not succeeds(tosac, "compile", model, "--target", target, "--emit", stage, "-o", model.parent / stage):
        return "refused"
    run = ["run", model, "--timeout", 5, "--target"]
    interpreted = succeeds(tosac, *run, "interp")
    if rng.randrange(COMPILED_ONE_IN) == 0:
        return "ran compiled" if succeeds(tosac, *run, "host") else "stopped compiled"
    return "ran" if interpreted else "stopped"


@pytest.mark.parametrize("seeds", batches(), ids=lambda seeds: f"{seeds.start}..{seeds.stop}")
def test_an_error_or_a_result(tosac, shared, tmp_path, seeds):
    outcomes, findings = Counter(), []
    for seed in seeds:
        rng = Random(seed)
        model = damaged_model(tosac, shared, rng, tmp_path / str(seed))
        try:
            outcomes[model.suffix, outcome(tosac, model, rng)] += 1
            model.unlink()
        except (ChildProcessError, subprocess.TimeoutExpired) as finding:
            findings.append(f"seed {seed}: {finding}")
    print(*(f"{form} {result}: {count}" for (form, result), count in sorted(outcomes.items())), sep="\n")
    assert not findings, "\n".join(findings)
    if len(seeds) >= 100:
        assert outcomes[".tflite", "ran"] > len(seeds) / 10, "too few models get past the reader"
