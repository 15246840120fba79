"""`$TOSAC_TARGET` chooses the target that these tests run on."""

import os

import pytest
from tflite_oracle import Runner


@pytest.fixture(scope="session")
def runner(tosac: os.PathLike[str]) -> Runner:
    return Runner(tosac, os.environ.get("TOSAC_TARGET", "host"))
