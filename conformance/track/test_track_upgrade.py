"""A database and exports of version 1, which version1/make.py describes, open whole."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from track_support import Tracker

OLD = Path(__file__).parent / "version1"
NOTIFY = ["notify", "--dry-run", "--email", "dev@example.invalid", "--smtp", "smtp://127.0.0.1:1"]


def old_database(track):
    with closing(sqlite3.connect(track.folder / "lab.db")) as database:
        database.executescript((OLD / "lab.sql").read_text())


def old_export(track):
    for _ in range(2):
        track("import", OLD / "export.json")


def old_runs(track):
    return [run for run in track.runs() if run["source"] == "table"]


def notes(track):
    alerts = track.json("alerts", "--all", "--machine", "lab1")
    found = [(alert["commit"], it) for alert in alerts for it in alert["findings"] if it["acknowledged"]]
    return [(commit, it["kind"], it["acknowledged"]["note"]) for commit, it in found]


@pytest.mark.parametrize("restore", [old_database, old_export])
def test_runs_notes_and_deliveries_are_kept(track, restore):
    restore(track)
    copy = Tracker(track.binary, track.folder / "copy")
    copy.folder.mkdir()
    for tracker in [track, track, copy]:
        assert old_runs(tracker) == json.loads((OLD / "export.json").read_text())["runs"]
        assert notes(tracker) == [("c8", "regression", "more accurate now"), ("c12", "alert", "the fan")]
        # `late` was sent. `flaky` came after the last message, and `compute` was sent as an improvement.
        headings = [
            line.split(": ")[1] for line in tracker(*NOTIFY).stdout.splitlines() if line[:5] == "2025-"
        ]
        assert headings == ["1 failing (flaky)", "1 regression (compute -50.0 %)"]
        track("export", "-o", "new.json")
        copy("import", track.folder / "new.json")


def test_the_csv_export_is_taken_as_it_is(track):
    track("import", OLD / "export.csv")
    assert old_runs(track) == json.loads((OLD / "export.json").read_text())["runs"]


def test_sweeps_and_traces_are_kept(track, tosac):
    old_database(track)
    database = ["--db", track.folder / "lab.db"]
    assert json.loads(tosac("sweep", "export", *database).stdout) == json.loads(
        (OLD / "sweep.json").read_text()
    )
    assert [it["models"] for it in json.loads(tosac("trace", "list", "--json", *database).stdout)] == [
        {"op:neg": 1}
    ]
    assert track.json("import", OLD / "sweep.json")["new_results"] == 0
