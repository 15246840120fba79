"""What the tracker's tests share: a database to run commands on, scratch repositories and servers."""

import csv
import json
import os
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path
from typing import Any

TOKEN = "a-token-for-tests"
HOSTILE = [
    "<img src=x onerror=\"document.title='broken'\"></script>",
    '=HYPERLINK("http://example.invalid","x")',
    "a|b *c* [d](http://example.invalid) @everyone <!channel>",
    "two\r\nBcc: other@example.invalid",
    "'; DROP TABLE runs; --",
]


@dataclass
class Tracker:
    """`tosac track` on one database, run in its folder."""

    binary: Path
    folder: Path

    def command(self, *arguments: object) -> list[str]:
        return [str(word) for word in (self.binary, "track", *arguments, "--db", self.folder / "lab.db")]

    def __call__(self, *arguments: object, status: int = 0) -> subprocess.CompletedProcess[str]:
        command = self.command(*arguments)
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, timeout=300)
        assert done.returncode == status, f"{command}\n{done.stdout}{done.stderr}"
        return done

    def json(self, *arguments: object, status: int = 0) -> Any:
        return json.loads(self(*arguments, "--json", status=status).stdout)

    def runs(self) -> list[dict[str, Any]]:
        runs: list[dict[str, Any]] = json.loads(self("export").stdout)["runs"]
        return runs

    def add(self, rows: Iterable[tuple[int, str, str, object]]) -> None:
        """Imports rows of day number, commit, benchmark and value."""
        with (self.folder / "rows.csv").open("w", newline="") as file:
            table = csv.writer(file)
            table.writerow(["date", "commit", "benchmark", "value"])
            table.writerows([date(2026, 1, 1) + timedelta(days=day), *rest] for day, *rest in rows)
        self("import", "rows.csv")

    @contextmanager
    def serve(self, *arguments: object) -> Iterator[str]:
        """Yields the dashboard's address."""
        command, env = self.command("serve", "--port", 0, *arguments), os.environ | {"TOSAC_TOKEN": TOKEN}
        with subprocess.Popen(command, cwd=self.folder, env=env, stdout=subprocess.PIPE, text=True) as server:
            try:
                assert server.stdout
                yield server.stdout.readline().strip()
            finally:
                server.terminate()
        assert server.returncode == 0


class Repository:
    """A scratch git repository on the branch `main`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        path.mkdir(exist_ok=True)
        self.git("init", "--quiet", "--initial-branch=main")

    def git(self, *arguments: str) -> str:
        identity = [
            "-c",
            "user.name=Test",
            "-c",
            "user.email=test@example.invalid",
            "-c",
            "commit.gpgsign=false",
        ]
        return subprocess.check_output(["git", "-C", self.path, *identity, *arguments], text=True).strip()

    def commit(self, message: str, files: dict[str, object]) -> str:
        for name, contents in files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_text(f"{contents}\n")
        self.git("add", "--", *files)
        self.git("commit", "--quiet", "--allow-empty", "--message", message)
        return self.git("rev-parse", "HEAD")
