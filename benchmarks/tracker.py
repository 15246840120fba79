"""Measures the tracker and the scheduler extender. docs/tracker.md has figures.

python benchmarks/tracker.py accuracy    F1 of change points; beside Apache Otava, if it is installed
python benchmarks/tracker.py speed       import, analysis and page loads, up to ten times the real history
python benchmarks/tracker.py extender    a `filter` call for 5,000 node names
"""

import argparse
import csv
import importlib
import json
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"
TOSAC = Path(os.environ.get("TOSAC", ROOT / "target/release/tosac")).resolve()
sys.path.insert(0, str(ROOT / "conformance/track"))
scores = importlib.import_module("track_scores")

WHEN_SHOWN = "() => document.querySelector('tbody tr, .alerts li')?.offsetHeight && performance.now()"

Series = Sequence[Sequence[float]]


def tosac(*arguments: object) -> str:
    return subprocess.run([TOSAC, *map(str, arguments)], check=True, stdout=subprocess.PIPE, text=True).stdout


@contextmanager
def server(*arguments: object) -> Iterator[str]:
    command = [str(word) for word in (TOSAC, *arguments, "--port", 0)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            assert process.stdout
            yield process.stdout.readline().strip()
        finally:
            process.terminate()


def by_tosac(series: Series) -> list[list[int]]:
    """Each series is on a machine of its own, so that none is helped by the others."""
    with tempfile.TemporaryDirectory() as folder:
        table, database = Path(folder, "series.csv"), Path(folder, "lab.db")
        scores.write_series(table, series, machine_each=True)
        tosac("track", "import", table, "--db", database)
        found: list[list[int]] = scores.indices(
            json.loads(tosac("track", "changes", "--json", "--db", database)), len(series)
        )
        return found


def by_otava(series: Series) -> list[list[int]]:
    otava = importlib.import_module("otava.series")

    def changes(values: Sequence[float]) -> list[int]:
        metrics, times = {"value": otava.Metric()}, list(range(len(values)))
        analysed = otava.Series("s", None, times, metrics, {"value": list(values)}, {}).analyze()
        return [point.index for point in analysed.change_points["value"]]

    return [changes(values) for values in series]


def accuracy() -> None:
    labelled = json.loads((SHARED / "data/changepoints/injected_steps.json").read_text())
    noise = scores.real_noise(SHARED)
    fresh = [scores.fresh_series(noise, seed) for seed in range(1000, 1005)]
    sets = {
        "injected steps": (
            [it["values"] for it in labelled],
            [it["changes"] for it in labelled],
            scores.pooled,
        ),
        "500 fresh series": (*(sum(part, []) for part in zip(*fresh, strict=True)), scores.pooled),
        "TCPD": (*scores.read_tcpd(SHARED), scores.tcpd_score),
    }
    detectors: dict[str, Callable[[Series], list[list[int]]]] = {"tosac": by_tosac, "Otava": by_otava}
    for detector, detect in detectors.items():
        for name, (series, truths, score) in sets.items():
            try:
                precision, recall, f1 = score(truths, detect(series))
            except ModuleNotFoundError:
                sys.exit("install apache-otava to compare with it")
            print(
                f"{detector:6} {name:17} precision {precision:.3f}  recall {recall:.3f}  F1 {f1:.3f}",
                flush=True,
            )


def write_history(path: Path, years: int, copies: int) -> None:
    """The real history, repeated in time and under further names."""
    with (SHARED / scores.HISTORY).open(newline="") as file:
        header, *rows = csv.reader(file)
    with path.open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(header[:2] + [f"{name}{copy or ''}" for copy in range(copies) for name in header[3:]])
        for repeat in range(years):
            table.writerows(
                [f"{int(row[0][:4]) + 2 * repeat}{row[0][4:]}", row[1], *row[3:] * copies] for row in rows
            )


def timed(*arguments: object) -> str:
    def processor_time() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    start, used = time.perf_counter(), processor_time()
    tosac(*arguments)
    return f"{time.perf_counter() - start:.2f} s (CPU {processor_time() - used:.2f} s)"


def speed() -> None:
    playwright = importlib.import_module("playwright.sync_api")
    with playwright.sync_playwright() as driver, tempfile.TemporaryDirectory() as folder:
        flags = ["--disable-background-networking"]
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        for name, years, copies in [("as it is", 1, 1), ("10x runs", 10, 1), ("10x benchmarks", 1, 10)]:
            table, database = Path(folder, "history.csv"), ["--db", Path(folder, f"{name}.db")]
            write_history(table, years, copies)
            print(f"{name}: import {timed('track', 'import', table, '--unit', 'ns', *database)}", end="")
            print(f", analysis {timed('track', 'alerts', *database)}")
            with server("track", "serve", *database) as url:
                for view in ["overview", "trend&benchmark=abs&span=all", "alerts", "compare"]:
                    loads = []
                    for _ in range(3):
                        page = browser.new_page()
                        page.goto(f"{url}#view={view}", wait_until="commit")
                        loads.append(page.wait_for_function(WHEN_SHOWN).json_value())
                        page.context.close()
                    print(f"  {view.split('&')[0]} page: {statistics.median(loads):.0f} ms", flush=True)


def extender() -> None:
    names = [f"node-{number:04}" for number in range(5000)]
    rows = [
        f"2026-01-0{day + 1},{name},b,{100 + day % 2 * int(name[-1])}" for name in names for day in range(6)
    ]
    pod = {"metadata": {"annotations": {"tosac/placement": json.dumps({"target": "x86-avx2"})}}}
    question = json.dumps({"Pod": pod, "NodeNames": names}).encode()
    with tempfile.TemporaryDirectory() as folder:
        table, database = Path(folder, "history.csv"), ["--db", Path(folder, "lab.db")]
        table.write_text("\n".join(["date,machine,benchmark,value", *rows]))
        tosac("track", "import", table, *database)
        with server("sweep", "extender", *database) as url:
            for verb in ["filter", "prioritize"]:
                times = []
                for _ in range(100):
                    start = time.perf_counter()
                    urllib.request.urlopen(url + verb, question).read()
                    times.append((time.perf_counter() - start) * 1e3)
                median, slowest = statistics.median(times), max(times)
                print(f"{verb}, 5,000 names: median {median:.1f} ms, slowest {slowest:.1f} ms")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    benchmarks = {benchmark.__name__: benchmark for benchmark in [accuracy, speed, extender]}
    parser.add_argument("benchmark", choices=benchmarks)
    benchmarks[parser.parse_args().benchmark]()
