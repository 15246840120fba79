"""Detection against labelled series and a real history."""

import json

import pytest
import track_scores as scores


def detect(track, series):
    scores.write_series(track.folder / "series.csv", series)
    track("import", "series.csv")
    return scores.indices(track.json("changes"), len(series))


@pytest.fixture(scope="module")
def noise(shared):
    return scores.real_noise(shared)


def test_injected_steps(track, shared):
    labelled = json.loads((shared / "data/changepoints/injected_steps.json").read_text())
    found = detect(track, [series["values"] for series in labelled])
    assert scores.pooled([series["changes"] for series in labelled], found)[2] >= 0.99


@pytest.mark.parametrize("seed", [101, 102, 103])
def test_fresh_series(track, noise, seed):
    series, truths = scores.fresh_series(noise, seed)
    assert scores.pooled(truths, detect(track, series))[2] >= 0.97


def test_the_bad_run_of_may_is_one_event(history):
    alerts = history.json("alerts")
    [event] = [alert for alert in alerts if "2026-05-16" <= alert["date"] < "2026-05-19"]
    assert event["machine_event"]["benchmarks"] == 255
    assert event["changes"] == []
    assert [alert for alert in alerts if alert["machine_event"]] == [event]
    # Coming back is no improvement.
    assert sum(len(alert["changes"]) for alert in alerts if alert["date"].startswith("2026-05-19")) < 25


def test_lasting_rises_under_twenty_percent_are_found(history, shared):
    rises = [change for change in history.json("changes") if change["after"] > change["before"]]
    found = total = 0
    for operator, points in scores.read_history(shared).items():
        index_of = {date: index for index, (date, _) in enumerate(points)}
        truth = scores.lasting_rises([value for _, value in points])
        found += scores.hits(
            truth, [index_of[it["date"][:19]] for it in rises if it["benchmark"] == operator]
        )
        total += len(truth)
    assert total > 100
    assert found >= 0.8 * total


def test_a_clear_step_is_on_its_own_commit(history):
    [fall] = [it for it in history.json("changes", "--benchmark", "sqrt") if it["percent"] < -80]
    assert (fall["last_good"][:7], fall["commit"][:7]) == ("e44ff69", "40f6c13")


def test_reports_cover_their_period(history):
    day = history("report", "--period", "day", "--date", "2026-05-16").stdout
    assert "1 run and 1 alert" in day
    assert "machine event: 255 benchmarks" in day
    history("report", "--period", "week", "--date", "2026-05-22", "-o", "week.html")
    week = (history.folder / "week.html").read_text()
    assert "<h1>Performance from 2026-05-16 to 2026-05-22</h1><p>6 runs" in week
    assert 'href="https://github.com/tenstorrent/tt-metal/commit/6da1d386c8' in week
