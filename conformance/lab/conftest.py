import sqlite3
from contextlib import closing

import pytest


@pytest.fixture
def stored():
    """Reads each benchmark's value from a lab database."""

    def read(path):
        with closing(sqlite3.connect(path)) as db:
            return dict(db.execute("SELECT name, value FROM results JOIN benchmarks ON id = benchmark_id"))

    return read
