"""Change-point scores and the reference analysis of the real history, independent of tosac."""

import csv
import json
import random
import statistics
from collections.abc import Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

MARGIN = 5
HISTORY = "data/eltwise-tracker/n150_small_history.csv"


def write_series(path: Path, series: Sequence[Sequence[float]], machine_each: bool = False) -> None:
    """Series `i` becomes the benchmark `si`; its point `j` is measured at the commit `cj`."""
    with path.open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["date", "commit", "machine", "benchmark", "value"])
        for number, values in enumerate(series):
            machine = f"m{number}" if machine_each else "m"
            for index, value in enumerate(values):
                day = datetime(2024, 1, 1) + timedelta(days=index)
                table.writerow([day.date(), f"c{index}", machine, f"s{number}", value])


def indices(changes: list[dict[str, Any]], count: int) -> list[list[int]]:
    """The output of `track changes --json` for a file from `write_series`, by series."""
    found: list[list[int]] = [[] for _ in range(count)]
    for change in changes:
        found[int(change["benchmark"][1:])].append(int(change["commit"][1:]))
    return found


def hits(truth: Sequence[int], found: Sequence[int]) -> int:
    """How many true changes have a found one of their own within the margin."""
    unused = set(found)
    for index in sorted(truth):
        near = [other for other in unused if abs(other - index) <= MARGIN]
        if near:
            unused.remove(min(near, key=lambda other: (abs(other - index), other)))
    return len(set(found)) - len(unused)


def f1(precision: float, recall: float) -> float:
    return 2 * precision * recall / (precision + recall) if precision + recall else 0.0


def pooled(truths: Sequence[Sequence[int]], founds: Sequence[Sequence[int]]) -> tuple[float, float, float]:
    """Precision, recall and F1, with the counts of all series together."""
    matched = sum(hits(truth, found) for truth, found in zip(truths, founds, strict=True))
    precision, recall = matched / max(1, sum(map(len, founds))), matched / sum(map(len, truths))
    return precision, recall, f1(precision, recall)


def read_tcpd(shared: Path) -> tuple[list[list[float]], list[list[list[int]]]]:
    """The series, and each one's changes according to each of its annotators."""
    folder = shared / "data/changepoints/tcpd"
    annotations = json.loads((folder / "annotations.json").read_text())
    names = sorted(path.stem for path in folder.glob("*.json") if path.stem != "annotations")
    series = [json.loads((folder / f"{name}.json").read_text())["series"][0]["raw"] for name in names]
    return series, [list(annotations[name].values()) for name in names]


def tcpd_score(labels: list[list[list[int]]], founds: Sequence[Sequence[int]]) -> tuple[float, float, float]:
    """The dataset's own measure: index 0 is a change for everyone, and series weigh the same."""
    rows = []
    for annotators, found in zip(labels, founds, strict=True):
        truths, claimed = [sorted({0, *truth}) for truth in annotators], sorted({0, *found})
        precision = hits(sorted(set().union(*truths)), claimed) / len(claimed)
        recall = statistics.mean(hits(truth, claimed) / len(truth) for truth in truths)
        rows.append((precision, recall, f1(precision, recall)))
    precision, recall, score = map(statistics.mean, zip(*rows, strict=True))
    return precision, recall, score


def read_history(shared: Path) -> dict[str, list[tuple[str, float]]]:
    """Each operator's dates and values."""
    with (shared / HISTORY).open(newline="") as file:
        header, *rows = csv.reader(file)
    return {
        header[column]: [(row[0], float(row[column])) for row in rows if row[column]]
        for column in range(3, len(header))
    }


def real_noise(shared: Path) -> list[list[float]]:
    """For each operator, the ratios of its values to their rolling median, without those beyond 10 %."""
    pools = []
    for points in read_history(shared).values():
        values = [value for _, value in points]
        around = (values[max(0, index - 10) : index + 11] for index in range(len(values)))
        ratios = [value / statistics.median(near) for value, near in zip(values, around, strict=True)]
        pools.append([ratio for ratio in ratios if abs(ratio - 1) < 0.1])
    return [pool for pool in pools if len(pool) >= 200]


def fresh_series(pools: list[list[float]], seed: int) -> tuple[list[list[float]], list[list[int]]]:
    """100 series of 200 points of shuffled real noise, with 0 to 3 steps of 3 to 25 % each."""
    rng = random.Random(seed)
    series, truths = [], []
    for number in range(100):
        changes = [0, 0]
        while any(later - earlier < 25 for earlier, later in zip(changes, changes[1:], strict=False)):
            changes = sorted(rng.sample(range(20, 180), number % 4))
        level, values = 2000.0, []
        for index, ratio in enumerate(rng.sample(rng.choice(pools), 200)):
            if index in changes:
                level *= 1 + rng.choice([-1, 1]) * rng.choice([0.03, 0.05, 0.1, 0.25])
            values.append(float(round(level * ratio)))
        series.append(values)
        truths.append(changes)
    return series, truths


def lasting_rises(values: Sequence[float]) -> list[int]:
    """Where five runs in a row all lie 5 % or more above the median of the five before, and under 20 %."""
    rises: list[int] = []
    for index in range(5, len(values) - 4):
        before, after = statistics.median(values[index - 5 : index]), values[index : index + 5]
        is_new = not rises or index - rises[-1] >= 5
        if min(after) >= 1.05 * before and is_new:
            rises.append(index)
    return [
        index
        for index in rises
        if statistics.median(values[index : index + 5]) < 1.2 * statistics.median(values[index - 5 : index])
    ]
