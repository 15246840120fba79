"""Results neither merge, split nor flip without a word."""

import json
import shutil
import subprocess

import pytest
from track_scores import HISTORY
from track_support import Tracker


def load(track, text, *flags, status=0):
    (track.folder / "table.csv").write_text(text)
    return track("import", "table.csv", *flags, status=status)


def series(track):
    """Each benchmark's samples, run after run."""
    found = {}
    for run in track.runs():
        for result in run["results"]:
            found.setdefault(result["benchmark"], []).append(result["samples"])
    return found


def changes(track):
    return [(it["benchmark"], it["direction"], round(it["percent"])) for it in track.json("changes")]


def test_shapes_and_types_are_benchmarks_of_their_own(track):
    rows = [f"2026-01-01,a,add,{shape},bf16,{time}" for shape, time in [("1x8", 1), ("8x8", 5), ("9x9", 9)]]
    load(track, "\n".join(["date,commit,op,shape,dtype,time (us)", *rows]))
    # Another order and spelling of the headings and the name, and only one shape.
    load(track, "Date;Commit;DType;Op;Shape;Time (ms)\n2026-01-02;b;bf16;ADD;1x8;0,002\n")
    assert changes(track) == [("add/dtype=bf16/shape=1x8", "regression", 100)]


@pytest.mark.parametrize("setting", ["threads", "size"])
def test_a_setting_in_a_wide_table_is_no_benchmark(track, setting):
    load(track, f"date,{setting},add,mul\n2026-01-01,1,80,90\n2026-01-01,2,41,46\n")
    expected = {"add": [80, 41], "mul": [90, 46]}
    assert series(track) == {
        f"{op}/{setting}={n + 1}": [[it[n]]] for op, it in expected.items() for n in range(2)
    }


@pytest.mark.parametrize(
    ("table", "flags", "names"),
    [
        ("date,op,tiling,value\n{0},a,x,11\n{0},a,y,12", "--key tiling", ["a/tiling=x", "a/tiling=y"]),
        ("date,op,heat,value\n{0} 1:00,a,61,11\n{0} 1:01,a,62,12", "--ignore heat", ["a"]),
        ("date,unroll,a\n{0},1,11\n{0},4,12", "--key unroll", ["a/unroll=1", "a/unroll=4"]),
        ("date,tiling,a\n{0},x,11\n{0},y,12", "--key tiling", ["a/tiling=x", "a/tiling=y"]),
        ("date,op,fwd,bwd\n{0},a,11,12", "--value fwd,bwd", ["a bwd", "a fwd"]),
        ('date,op,value\n{0},a,"1,234"', "--decimal point", ["a"]),
        ("date;op;version;value\n{0};a;1.2;1,234", "--decimal comma", ["a"]),
        ("date,op,score\n{0},a,11", "--better higher", ["a"]),
        ("date,op,unit,value\n{0},a,widgets,11", "--better lower", ["a"]),
    ],
)
def test_what_a_table_leaves_open_stops_the_import_and_names_the_flag(track, table, flags, names):
    table, flags = table.format("2026-01-01"), flags.split()
    assert flags[0] in load(track, table, status=1).stderr
    load(track, table, *flags)
    assert sorted(series(track)) == names


def test_halved_gains_are_regressions(track):
    units = ["TOPS", "IOPS", "rps", "tok/s/user", "speedup", "accuracy"]
    for day, value in [(1, 80), (2, 40)]:
        date = f"2026-01-0{day}"
        load(
            track,
            "date,op,unit,value\n" + "".join(f"{date},unit {n},{it},{value}\n" for n, it in enumerate(units)),
        )
        load(track, f"date,time,{','.join(units)}\n{date},1{f',{value}' * len(units)}\n", "--unit", "ms")
        for n, unit in enumerate(units):
            load(track, f"date,op,{unit}\n{date},heading {n},{value}\n")
            load(track, f"date,op,value ({unit})\n{date},brackets {n},{value}\n")
        # It is said once.
        load(track, f"date,op,score\n{date},elo,{value}\n", *(["--better", "higher"] if day == 1 else []))
    assert [change[1:] for change in changes(track)] == [("regression", -50)] * (4 * len(units) + 1)


def test_a_series_keeps_its_unit(track):
    load(track, "date,op,unit,value\n2026-01-01,copy,MB/s,4000\n2026-01-01,add,,5\n")
    load(track, "date,op,unit,value\n2026-01-02,copy,GB/s,2\n")
    assert "--unit" in load(track, "date,op,value\n2026-01-03,copy,2000\n", status=1).stderr
    timed = "date,op,time (ms)\n2026-01-02,add,0.01\n"
    assert "rename unit" in load(track, timed, status=1).stderr
    track("rename", "unit", "", "us")
    load(track, timed)
    assert changes(track) == [("add", "regression", 100), ("copy", "regression", -50)]


def test_a_correction_is_never_averaged(track):
    table = "date,op,value\n2026-01-01,a,100\n2026-01-02,a,{}\n"
    load(track, table.format(1000))
    refused = load(track, table.format(100), status=1).stderr
    assert "stored as 1000, and is now 100" in refused and "--differing replace" in refused
    load(track, table.format(100), "--differing", "replace")
    load(track, table.format(102), "--differing", "add")
    load(track, table.format(102))
    assert series(track) == {"a": [[100], [100, 102]]}


def test_negative_times_are_refused(track):
    assert (
        'line 3, column "a (ms)"'
        in load(track, "date,a (ms)\n2026-01-01,1\n2026-01-02,-1\n", status=1).stderr
    )
    assert "negative" in load(track, '[{"name": "a", "unit": "ms", "value": -1}]', status=1).stderr


def test_a_table_and_a_harness_mean_the_same_machine_until_it_has_two_processors(track):
    load(track, "date,machine,op,value\n2026-01-01,lab1,a,100\n")
    load(track, "op,value\na,200\n", "--machine", "lab1")
    assert changes(track) == [("a", "regression", 100)]
    load(track, "op,value\na,900\n", "--machine", "lab1", "--cpu", "another")
    later = "date,machine,op,value\n2026-01-01,lab1,a,100\n2026-01-02,lab1,a,100\n"
    assert "--cpu" in load(track, later, status=1).stderr
    assert changes(track) == [("a", "regression", 100)]


@pytest.mark.parametrize("what", ["machine", "target", "benchmark"])
def test_renaming_merges_histories_with_their_notes_and_later_imports(track, what):
    def table(*rows):
        names = {"machine": "m", "target": "t", "benchmark": "b"}
        lines = [
            f"2026-01-0{day},{','.join((names | {what: name}).values())},{value}" for day, name, value in rows
        ]
        return "\n".join(["date,machine,target,benchmark,value", *lines])

    rows = [(1, "old", 100), (2, "old", 200), (3, "old", 200), (3, "new", 200), (4, "new", 400)]
    load(track, table(*rows[:3]))
    track("acknowledge", 2, "--note", "meant")
    load(track, table(*rows[3:]))
    assert "no " in track("rename", what, "absent", "new", status=1).stderr
    track("rename", what, "old", "new")
    copy = Tracker(track.binary, track.folder / "copy")
    copy.folder.mkdir()
    track("export", "-o", copy.folder / "all.json")
    copy("import", "all.json")
    for tracker in [track, copy]:
        load(tracker, table(*rows[:3], (5, "old", 400)))
        assert list(series(tracker).values()) == [[[100], [200], [200], [400], [400]]]
        assert [
            it["acknowledged"] and it["acknowledged"]["note"] for it in tracker.json("alerts", "--all")
        ] == ["meant", None]


def test_two_boards_do_not_become_one(track, shared):
    source = (shared / HISTORY).parent
    [run] = source.glob("*.json")
    lines = (shared / HISTORY).read_text().splitlines()
    (track.folder / "both").mkdir()
    (track.folder / "both/history.csv").write_text("\n".join([lines[0], *lines[-5:]]))
    shutil.copy(run, track.folder / "both")
    assert "--machine" in track("import", "both", "--unit", "ns", status=1).stderr
    track("import", "both/history.csv", "--unit", "ns")
    assert "--machine" in track("import", run, status=1).stderr
    for board in ["n150", "p100a"]:
        (folder := track.folder / "workflow" / board / "small").mkdir(parents=True)
        shutil.copy(run, folder)
        shutil.copy(run, track.folder / f"workflow/latest_{board}_small.json")
    assert 'merge "n150" and "p100a"' in track("import", "workflow", "--machine", "lab", status=1).stderr
    assert track.json("import", "workflow")["new_runs"] == 2


def test_hyperfines_parameters_tell_commands_apart(track):
    exports = ["--export-json", "h.json", "--export-csv", "h.csv"]
    command = [
        "hyperfine",
        "-N",
        "--runs",
        "2",
        "-L",
        "size",
        "3,4",
        "--prepare",
        "true {size}",
        *exports,
        "true",
    ]
    subprocess.run(command, cwd=track.folder, check=True, capture_output=True)
    track("import", "h.json", "h.csv")
    assert {name: list(map(len, runs)) for name, runs in series(track).items()} in [
        {"true/size=3": counts, "true/size=4": counts} for counts in [[2, 1], [1, 2]]
    ]


def test_hyperfine_2(track):
    def result(size, seconds, status=0):
        runs = [{"time_wall_clock": {"value": it, "unit": "second"}, "exit_code": status} for it in seconds]
        runs = [run | {"memory_peak_resident": {"value": 2048.0, "unit": "byte"}} for run in runs]
        return {
            "command": "./a",
            "name": "sort",
            "parameters": {"size": {"value": size}},
            "measurements": runs,
        }

    about = {"schema_version": 2, "primary_metric": "memory_peak_resident"}
    about["metadata"] = {"start_time": "2026-10-06T12:00:00Z"}
    load(track, json.dumps(about | {"results": [result("3", [0.5, 0.25]), result("4", [1], status=2)]}))
    [run] = track.runs()
    assert run["date"] == "2026-10-06T12:00:00Z" and run["results"][-1]["failure"] == "exit status 2"
    fields = ["unit", "mean", "stddev", "median", "min", "max"]
    headings = [
        f"{metric}_{field}" for metric in ["memory_peak_resident", "time_wall_clock"] for field in fields
    ]
    load(track, f"command,{','.join(headings)},parameter_size\nsort,KiB,2,0,2,2,2,ms,370,1,375,1,900,3\n")
    assert series(track)["sort/size=3"] == [[5e8, 2.5e8], [3.75e8]]
    assert series(track)["sort memory_peak_resident/size=3"] == [[2048, 2048], [2048]]


def test_models_of_one_name_and_builds_with_other_flags_stay_apart(track, tosac, monkeypatch):
    monkeypatch.chdir(track.folder)
    monkeypatch.delenv("CC", raising=False)

    def write(folder, operator):
        (track.folder / folder).mkdir(exist_ok=True)
        tosac("compile", f"op:{operator}", "--emit", "mlir", "-o", f"{folder}/model.mlir")

    def bench(folder, *flags):
        return tosac("bench", f"{folder}/model.mlir", "--target", "interp", "--seconds", 0.001, *flags)

    for folder, operator in [("a", "abs"), ("b", "neg"), ("copy", "abs")]:
        write(folder, operator)
        bench(folder, "--db", "lab.db")
        tosac("trace", "add", f"{folder}/model.mlir", "--db", "lab.db")
    traced = json.loads(tosac("trace", "list", "--json", "--db", "lab.db").stdout)
    assert {name for it in traced for name in it["models"]} == {"model.mlir", "b/model.mlir"}
    write("b", "floor")
    load(track, bench("b", "--json").stdout)
    bench("a", "--optimize", "size", "--db", "lab.db")
    assert [(run["results"][0]["benchmark"], run["target"]) for run in track.runs()] == [
        *[("model.mlir", "interp"), ("b/model.mlir", "interp")] * 2,
        ("model.mlir", "interp, --optimize size"),
    ]


def test_benchmarks_may_have_names_that_other_tables_use_for_settings(track):
    names = ["log", "round", "repeat", "layout", "model", "size", "batch"]
    load(track, f"date,trial,{','.join(names)}\n2026-01-01,1{',7.5' * len(names)}\n")
    load(track, "group,date,op,value\nsum,2026-01-01,mean,7.5\n")
    assert series(track) == dict.fromkeys([*names, "mean"], [[7.5]])
