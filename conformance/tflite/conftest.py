"""`$TOSAC_TARGET` chooses the target that these tests run on."""

import os

import pytest
from tflite_oracle import Runner


@pytest.fixture(scope="session")
def runner(tosac: os.PathLike[str]) -> Runner:
    return Runner(tosac, os.environ.get("TOSAC_TARGET", "host"))


@pytest.fixture(scope="session")
def interpreter(tosac: os.PathLike[str]) -> Runner:
    """For tests of the legalizer alone, which need not wait for a C compiler."""
    return Runner(tosac, "interp")
