"""`$TOSAC_TARGET` chooses the target on which these tests run TOSA files."""

import os
import subprocess
from collections.abc import Callable
from pathlib import Path

import pytest
from tosa_oracle import Bench


@pytest.fixture
def bench(tosac: Callable[..., subprocess.CompletedProcess[str]], tmp_path: Path) -> Bench:
    return Bench(tosac, os.environ.get("TOSAC_TARGET", "host"), tmp_path)
