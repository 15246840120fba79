"""Writes the database and the exports in this folder: `python make.py TOSAC`, with a tosac of version 1."""

import random
import socket
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

from aiosmtpd.controller import Controller
from aiosmtpd.handlers import Sink

HERE = Path(__file__).parent.resolve()


def rows(days: range) -> str:
    """`slow` steps on day 8, `spiky` jumps on day 12 alone, `late` steps on 15, and `flaky` fails from 17."""
    lines = ["date,commit,machine,benchmark,unit,value"]
    for day in days:
        rng, start = random.Random(day), f"2025-03-{day + 1:02},c{day},lab1"
        times = {"slow": 150 if day >= 8 else 100, "spiky": 200 if day == 12 else 100}
        times["late"] = 140 if day >= 15 else 100
        lines += [f"{start},{name},us,{level + rng.randrange(3)}" for name, level in times.items()]
        lines += [f"{start},flaky,us,{'timeout' if day >= 17 else 7}"]
        lines += [f"{start},compute,TOPS,{20 if day >= 4 else 40}", f"{start},odd,widgets,3"]
    return "\n".join([*lines, "2025-03-01,c0,lab1,offset,us,-1"])


def main(binary: str, folder: Path) -> None:
    def tosac(*arguments: object) -> None:
        command = [binary, *map(str, arguments), "--db", "lab.db"]
        subprocess.run(command, cwd=folder, check=True, env={"TOSAC_MACHINE": "lab2"})

    def measure(days: range) -> None:
        (folder / "rows.csv").write_text(rows(days))
        tosac("track", "import", "rows.csv")

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    server = Controller(Sink(), hostname="127.0.0.1", port=port)
    server.start()
    for days in [range(13), range(13, 16)]:
        measure(days)
        tosac("track", "notify", "--email", "dev@example.invalid", "--smtp", f"smtp://127.0.0.1:{port}")
    server.stop()
    tosac("track", "acknowledge", 9, "--note", "more accurate now")
    tosac("track", "acknowledge", 13, "--note", "the fan")
    measure(range(16, 20))
    tosac("track", "export", "-o", HERE / "export.json")
    tosac("track", "export", "-o", HERE / "export.csv")
    (folder / "grid.toml").write_text('operators = ["abs"]\ntypes = ["f32"]\nshapes = ["2"]')
    tosac("sweep", "run", "--grid", "grid.toml", "--target", "interp", "--seconds", 0)
    tosac("trace", "add", "op:neg")
    tosac("sweep", "export", "-o", HERE / "sweep.json")
    database = sqlite3.connect(folder / "lab.db")
    [(mark,)] = database.execute("PRAGMA application_id")
    (HERE / "lab.sql").write_text("\n".join([f"PRAGMA application_id = {mark};", *database.iterdump(), ""]))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(str(Path(sys.argv[1]).resolve()), Path(scratch))
