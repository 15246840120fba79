"""Seeded random cases of every operator and type, against LiteRT's reference kernels."""

import pytest
from tflite_families import FAMILIES
from tflite_oracle import Runner


def check(runner: Runner, name: str, seeds: range) -> None:
    family = FAMILIES[name]
    runner.check(family.graph(seeds), tolerance=family.tolerance, kernels=family.kernels)


@pytest.mark.parametrize("name", FAMILIES)
def test_family(runner: Runner, name: str) -> None:
    check(runner, name, range(6))


@pytest.mark.long
@pytest.mark.parametrize("first_seed", range(6, 96, 30))
@pytest.mark.parametrize("name", FAMILIES)
def test_family_with_many_seeds(runner: Runner, name: str, first_seed: int) -> None:
    check(runner, name, range(first_seed, first_seed + 30))
