"""The real history, replayed night by night by someone who acknowledges alerts along the way."""

import csv
import itertools
import re
from collections import Counter
from datetime import date, timedelta

import pytest
from track_scores import HISTORY

# Faint steps whose evidence moves, steps that are confirmed late, spikes and outages.
OPERATORS = ["lez", "polygamma", "log_sigmoid", "sqrt", "abs", "elu", "sum", "gelu_bw", "add", "tanh"]


def nights(shared, operators, first_row):
    """The header, and the rows of each day."""
    with (shared / HISTORY).open(newline="") as file:
        header, *rows = csv.reader(file)
    columns = [0, 1, *map(header.index, operators)]
    header, *rows = ([row[column] for column in columns] for row in [header, *rows[first_row:]])
    return header, [list(day) for _, day in itertools.groupby(rows, lambda row: row[0][:10])]


def import_rows(track, header, rows):
    with (track.folder / "night.csv").open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    track("import", "night.csv", "--unit", "ns", "--machine", "n150")


def regressions(alerts):
    return [change for alert in alerts for change in alert["changes"] if change["direction"] == "regression"]


@pytest.mark.parametrize("first_row", [630, pytest.param(0, marks=pytest.mark.long)])
def test_every_regression_is_told_once_on_its_night_and_no_note_is_lost(track, shared, hook, first_row):
    header, days = nights(shared, OPERATORS, first_row)
    sent, notes = [], {}
    for number, rows in enumerate(days):
        import_rows(track, header, rows)
        track("notify", "--webhook", hook.url)
        alerts = [alert for message in hook.received.pop("/", []) for alert in message["alerts"]]
        tonight = regressions(alerts)
        sent += tonight
        report = track("report").stdout.replace("\\", "")
        in_report = re.findall(r"^\| (\w+) \|.*\*\*(\S+) %\*\*", report, re.MULTILINE)
        assert sorted(in_report) == sorted((it["benchmark"], f"{it['percent']:+.1f}") for it in tonight)
        for alert in alerts if number % 2 else []:
            note = f"night {number}, run {alert['run']}"
            track("acknowledge", alert["run"], "--note", note)
            notes |= {it["id"]: note for it in alert["findings"]}

    final = track.json("alerts", "--all")
    findings = {it["id"]: it for alert in final for it in alert["findings"]}
    kept = {it["acknowledged"]["note"] for it in findings.values() if it["acknowledged"]}
    assert kept == set(notes.values()) and len(kept) >= 3
    assert all(findings[id]["acknowledged"]["note"] == note for id, note in notes.items() if id in findings)

    lasting = regressions(final)
    assert len(lasting) == sum(it["direction"] == "regression" for it in track.json("changes")) >= 3
    times_sent = Counter(change["finding"] for change in sent)
    assert [times_sent[change["finding"]] for change in lasting] == [1] * len(lasting)
    # The same again without trusting the ids: no two messages are about one step.
    steps = [(it["benchmark"], it["run"]) for it in sent if it["rule"] != "threshold"]
    assert not [(a, b) for a, b in itertools.combinations(steps, 2) if a[0] == b[0] and abs(a[1] - b[1]) < 5]
    assert any(change["percent"] < 20 for change in lasting)


def test_a_report_takes_up_what_came_after_the_last_one_on_its_day(track):
    def measure(moment, value):
        import_rows(track, ["date", "commit", "b"], [[moment, moment, value]])

    measure("2026-03-01 06:00", 100)
    assert "0 regressions" in track("report").stdout
    measure("2026-03-01 18:00", 150)
    measure("2026-03-02 06:00", 150)
    assert ["1 regression," in track("report").stdout for _ in range(2)] == [True, True]
    measure("2026-03-03 06:00", 150)
    assert "0 regressions" in track("report").stdout


def test_a_nightly_that_stops_is_reported_and_sent_once(track, hook):
    today = date.today()
    import_rows(
        track, ["date", "commit", "b"], [[today - timedelta(days=n), f"c{n}", 100] for n in range(3, 12)]
    )
    for _ in range(2):
        track("notify", "--webhook", hook.url)
    [message] = hook.received["/"]
    assert message["title"] == f"Performance alert: no run since {today - timedelta(days=3)} 00:00"
    assert "Stopped: no run on n150" in track("report").stdout
    assert "Stopped" not in track("report", "--date", today - timedelta(days=3)).stdout
    import_rows(track, ["date", "commit", "b"], [[today, "c0", 100]])
    assert track.json("alerts") == []


def test_a_night_without_any_result_is_an_alert(track):
    for day, value in [(1, 100), (2, "")]:
        import_rows(track, ["date", "commit", "b"], [[f"2026-03-0{day}", f"c{day}", value]])
    assert [alert["summary"] for alert in track.json("alerts")] == ["no results in 1 run"]
