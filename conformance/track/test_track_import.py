"""Imports of what the real tools write, and the store's promises."""

import csv
import io
import json
import os
import sqlite3
import statistics
import subprocess
import sys
import time

import pytest
from track_scores import HISTORY
from track_support import HOSTILE, Repository, Tracker


def results(track):
    return {result["benchmark"]: result for run in track.runs() for result in run["results"]}


def shell(track, *command, **options):
    return subprocess.run(command, cwd=track.folder, check=True, capture_output=True, text=True, **options)


def test_hyperfine(track):
    exports = ["--export-json", "h.json", "--export-csv", "h.csv"]
    shell(track, "hyperfine", "-N", "--runs", "4", "--ignore-failure", *exports, "true", "false")
    track("import", "h.json")
    real = json.loads((track.folder / "h.json").read_text())["results"][0]
    assert results(track)["true"]["samples"] == pytest.approx([seconds * 1e9 for seconds in real["times"]])
    assert results(track)["false"]["failure"] == "exit status 1"
    track("import", "h.csv", "--prefix", "csv")
    assert results(track)["csv/true"]["samples"] == pytest.approx([real["median"] * 1e9])


def test_google_benchmark(track):
    (track.folder / "b.cc").write_text("""
        #include <benchmark/benchmark.h>
        static void Spin(benchmark::State& state) {
          for (auto _ : state) for (int i = 0; i < state.range(0); i++) benchmark::DoNotOptimize(i);
          state.SetComplexityN(state.range(0));
        }
        static void Broken(benchmark::State& state) { state.SkipWithError("no device"); }
        BENCHMARK(Spin)->Arg(8)->Arg(64)->Unit(benchmark::kMicrosecond)->Complexity();
        BENCHMARK(Broken);
        BENCHMARK_MAIN();
    """)
    shell(track, "c++", "b.cc", "-lbenchmark", "-o", "b")
    run = ["./b", "--benchmark_min_time=0.001", "--benchmark_repetitions=3"]
    table = shell(track, *run, "--benchmark_out=b.json", "--benchmark_format=csv")
    (track.folder / "b.csv").write_text(table.stderr + table.stdout)
    real = json.loads((track.folder / "b.json").read_text())["benchmarks"]
    expected = [row["real_time"] * 1e3 for row in real if row["name"] == "Spin/64"]
    track("import", "b.json")
    assert set(results(track)) == {"Spin/8", "Spin/64", "Broken"}
    track("import", "b.csv", "--prefix", "csv")
    assert len(results(track)) == 6
    for prefix in ["", "csv/"]:
        assert results(track)[f"{prefix}Spin/64"]["samples"] == pytest.approx(expected, rel=1e-5)
        assert results(track)[f"{prefix}Broken"]["failure"] == "no device"


def test_pytest_benchmark(track):
    repository = Repository(track.folder)
    commit = repository.commit("Add", {"test_sum.py": "def test_sum(benchmark): benchmark(sum, range(99))"})
    shell(track, sys.executable, "-m", "pytest", "--benchmark-json=p.json", "--benchmark-max-time=0.01")
    repository.commit("Move on", {"other": 1})
    track("import", "p.json")
    [real] = json.loads((track.folder / "p.json").read_text())["benchmarks"]
    [run] = track.runs()
    assert (run["commit"], run["branch"]) == (commit, "main")
    samples = results(track)["test_sum.py::test_sum"]["samples"]
    assert statistics.median(samples) == pytest.approx(real["stats"]["median"] * 1e9)


@pytest.mark.long
def test_criterion(track):
    (track.folder / "Cargo.toml").write_text("""
        package = { name = "demo", version = "0.0.0", edition = "2024" }
        bench = [{ name = "demo", path = "demo.rs", harness = false }]
        dependencies.criterion = { version = "0.7", default-features = false }
        profile.bench.opt-level = 0
    """)
    (track.folder / "demo.rs").write_text("""
        fn sums(c: &mut criterion::Criterion) {
            c.bench_function("short", |b| b.iter(|| (0..9).sum::<u64>()));
            let mut group = c.benchmark_group("sums");
            group.bench_function("with a rather long name", |b| b.iter(|| (0..999).sum::<u64>()));
        }
        criterion::criterion_group!(all, sums);
        criterion::criterion_main!(all);
    """)
    quick = [
        "--warm-up-time",
        "0.05",
        "--measurement-time",
        "0.1",
        "--sample-size",
        "10",
        "--nresamples",
        "2000",
    ]
    env = os.environ | {"CARGO_TARGET_DIR": str(track.folder / "target")}
    for _ in range(2):
        printed = shell(track, "cargo", "bench", "--", *quick, env=env).stdout
    (track.folder / "console.txt").write_text(printed)
    estimates = track.folder / "target/criterion/short/new/estimates.json"
    real = json.loads(estimates.read_text())
    track("import", "target/criterion")
    track("import", "console.txt", "--prefix", "console")
    track("import", estimates, "--prefix", "alone")
    found = {name: statistics.median(result["samples"]) for name, result in results(track).items()}
    long_name = "sums/with a rather long name"
    assert set(found) == {"short", long_name, "console/short", f"console/{long_name}", "alone/short"}
    assert found["short"] == pytest.approx(real["median"]["point_estimate"]) == found["alone/short"]
    assert found["console/short"] == pytest.approx(real["slope"]["point_estimate"], rel=1e-3)


def test_the_eltwise_trackers_folder_and_csv(track, shared):
    [source] = (shared / "data/eltwise-tracker").glob("*.json")
    real = json.loads(source.read_text())
    folder = track.folder / "data/workflow/p100a/small"
    folder.mkdir(parents=True)
    (folder / "run.json").write_bytes(source.read_bytes())
    (folder / "index.json").write_text('{"files": []}')
    with (folder / "run.csv").open("w", newline="") as file:
        table = csv.DictWriter(
            file, [key for key in real["results"][0] if key != "runs"], extrasaction="ignore"
        )
        table.writeheader()
        table.writerows(real["results"])
    track("import", "data")
    [run] = track.runs()
    assert (run["machine"]["name"], run["target"]) == ("p100a", "small")
    assert (run["date"], run["commit"]) == ("2026-08-21T20:01:01.424Z", real["metadata"]["git_commit_id"])
    expected = {row["operation_name"]: row["runs"] for row in real["results"]}
    failed = {name.removeprefix("test_"): [] for name in real["metadata"]["failed_test_names"]}
    assert {name: result["samples"] for name, result in results(track).items()} == failed | expected
    assert track.json("import", folder / "run.csv", "--prefix", "csv")["new_runs"] == 1
    assert results(track)["csv/abs"]["samples"] == [real["results"][0]["average_duration_ns"]]


def test_tt_metal_report(track, shared):
    track("import", shared / "data/tt-metal/ops_perf_results_2025_02_16_18_11_10.csv")
    assert track.runs()[0]["date"] == "2025-02-16T18:11:10Z"
    assert results(track)["ops_perf_results/total"]["samples"] == [5182351]


def test_our_own_json_joins_the_series_that_db_records(track, tosac):
    grid = ["--grid", "elementwise", "--op", "abs", "--target", "interp", "--seconds", "0"]
    tosac("sweep", "run", *grid, "--db", track.folder / "other.db")
    tosac("sweep", "export", "--db", track.folder / "other.db", "-o", track.folder / "sweep.json")
    swept = track.json("import", "sweep.json")["new_results"]
    assert swept == len(results(track)) > 0
    for command in ["bench", "profile"]:
        printed = tosac(
            command, "op:abs", "--seconds", "0.01", "--json", "--db", track.folder / "lab.db"
        ).stdout
        (track.folder / "own.json").write_text(printed)
        track("import", "own.json")
        places = [
            (run["machine"], run["target"], [it["benchmark"] for it in run["results"]])
            for run in track.runs()
        ]
        assert places[-1] == places[-2]


def test_an_undated_file_is_one_run_even_after_the_checkout_moves(track):
    repository = Repository(track.folder)
    first = repository.commit("First", {"a": 1})
    bmf = '{"size": {"file-size": {"value": 42}}}'
    (track.folder / "bmf.json").write_text(bmf)
    os.utime(track.folder / "bmf.json", (1e9, 1e9))
    track("import", "bmf.json")
    second = repository.commit("Second", {"a": 2})
    assert track.json("import", "bmf.json")["new_runs"] == 0
    (track.folder / "bmf.json").write_text(bmf)
    track("import", "bmf.json")
    assert [run["commit"] for run in track.runs()] == [first, second]


def test_an_import_is_atomic_and_idempotent(track):
    track.add([(0, "a", "x", 1), (0, "a", "x", 1), (1, "b", "x", 2)])
    before = track.runs()
    assert track.json("import", "rows.csv") == dict(
        new_runs=0, new_results=0, updated_results=0, known_results=2
    )
    (track.folder / "good.csv").write_text("date,benchmark,value\n2026-02-01,x,1\n")
    (track.folder / "bad.csv").write_text(f"date,benchmark,value\n2026-02-02,{'x' * 3000},1\n")
    assert "bad.csv" in track("import", "good.csv", "bad.csv", status=1).stderr
    assert track.runs() == before
    track("remove", 1, 99, status=1)
    track("remove", 1)
    assert track.runs() == before[1:]


def test_concurrent_importers_lose_nothing(track):
    for writer in range(6):
        rows = "".join(f"2026-01-{day:02},b{writer},{day}\n" for day in range(1, 29))
        (track.folder / f"{writer}.csv").write_text(f"date,benchmark,value\n{rows}")
    importers = [subprocess.Popen(track.command("import", track.folder / f"{n % 6}.csv")) for n in range(12)]
    assert [importer.wait() for importer in importers] == [0] * 12
    assert [[len(it["samples"]) for it in run["results"]] for run in track.runs()] == [[1] * 6] * 28


def test_a_killed_import_leaves_all_or_nothing(track, shared):
    track.add([(0, "a", "x", 1)])
    log = track.folder / "lab.db-wal"
    with subprocess.Popen(track.command("import", shared / HISTORY)) as importer:
        while importer.poll() is None and not (log.exists() and log.stat().st_size > 100_000):
            time.sleep(0.001)
        importer.kill()
    assert sqlite3.connect(track.folder / "lab.db").execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    assert track.json("import", shared / HISTORY)["new_results"] in (171600, 0)
    assert len(track.json("runs")) == 752


@pytest.mark.parametrize("name", ["all.json", "all.csv"])
def test_an_export_reads_back(track, name):
    track.add([(day, f"c{day}", hostile, 0.1 + day) for day in range(2) for hostile in HOSTILE[:3]])
    track.add([(2, "c2", HOSTILE[0], "timeout"), (2, "c2", HOSTILE[1], 1e-9), (2, "c2", HOSTILE[1], 3)])
    track("acknowledge", 2, "--note", "expected")
    track("export", "-o", name)
    copy = Tracker(track.binary, track.folder / "copy")
    copy.folder.mkdir()
    copy("import", track.folder / name)
    assert copy.runs() == track.runs()
    if name == "all.json":
        assert copy.json("alerts", "--all") == track.json("alerts", "--all")
    else:
        cells = [cell for row in csv.reader(io.StringIO((track.folder / name).read_text())) for cell in row]
        assert f"'{HOSTILE[1]}" in cells
        assert HOSTILE[1] not in cells
