"""`tosac profile` on real reports of tt-metal's profiler, against what ttperf and tt-perf-report print."""

import csv
import json

import pytest

BH20 = "bh20_oft_integral_image_trace.csv"
OFT = "ops_perf_results_2025_09_18_11_39_20.csv"
P100 = "bh_p100_dlv3.csv"
DEEPSEEK = "bh_8xp150_deepseek_v3_d_p.csv"
SEGFORMER = "ops_perf_results_2025_02_16_18_11_10.csv"
OLDEST = "ops_perf_results_SEG_ENCODER_2024_10_04_01_36_08.csv"

# The file, our flags, and the reference's total and count of device operators.
REFERENCES = [
    (BH20, [], 11398328, 21),
    (BH20, ["--start-signpost", "integral_image_end"], 10875138, 14),
    (BH20, ["--start-signpost", "integral_image_start", "--end-signpost", "integral_image_end"], 523190, 7),
    (OFT, [], 999206798, 621),
    (OFT, ["--start-signpost", "OftNet module started", "--end-signpost", "OftNet finished"], 999206798, 621),
    (P100, [], 8697954, 387),
    (DEEPSEEK, [], 11676150, 26),
    (DEEPSEEK, ["--no-merge-devices"], 79468720, 208),
    (SEGFORMER, [], 5182351, 398),
    (OLDEST, [], 127591364, 519),
]


@pytest.fixture
def data(shared):
    return shared / "data/tt-metal"


def rows_of(path):
    with path.open(newline="") as file:
        return list(csv.reader(file))


def save(path, rows, encoding="utf-8", **dialect):
    with path.open("w", newline="", encoding=encoding) as file:
        csv.writer(file, **dialect).writerows(rows)
    return path


def through_a_spreadsheet(source, folder, case):
    header, *rows = ([case(cell) for cell in row] for row in rows_of(source))
    blank = [""] * len(header)
    table = [["Profile of the nightly run", *blank[1:]], [], header, *rows[:5], blank, [], *rows[5:], blank]
    return save(folder / source.name, table, "utf-8-sig", delimiter=";", lineterminator="\r\n")


def profile(tosac, *arguments):
    return json.loads(tosac("profile", *arguments, "--json").stdout)


@pytest.mark.parametrize("case", [None, str.lower, str.upper])
@pytest.mark.parametrize(("name", "flags", "total", "count"), REFERENCES)
def test_reference_totals(tosac, data, tmp_path, name, flags, total, count, case):
    path = through_a_spreadsheet(data / name, tmp_path, case) if case else data / name
    found = profile(tosac, path, *flags)
    assert (round(found["total_ns"]), len(found["ops"])) == (total, count)


@pytest.mark.parametrize("column", ["DEVICE KERNEL DURATION [ns]", "OP CODE"])
def test_a_missing_column_is_named(tosac, data, tmp_path, column):
    rows = rows_of(data / BH20)
    at = rows[0].index(column)
    path = save(tmp_path / "ops.csv", [row[:at] + row[at + 1 :] for row in rows])
    assert column in tosac("profile", path, status=1).stderr


def test_host_rows_and_per_core_columns(tosac, data):
    found = profile(tosac, data / SEGFORMER)
    assert sum(group["count"] for group in found["host"]) == 781
    cores = next(op for op in found["ops"] if op["operator"] == "Matmul")["cores"]
    figures = [cores[key] for key in ("count", "min_ns", "max_ns", "mean_ns", "waiting_ns")]
    assert figures == [64, 3093, 3683, 3555, 3723 - 3555]


def test_rooflines_agree_with_the_profilers_own_model(tosac, data):
    """PM COMPUTE is tt-metal's ideal time for a product, here on all 110 cores."""
    header, *rows = rows_of(data / DEEPSEEK)
    ops = profile(tosac, data / DEEPSEEK, "--no-merge-devices")["ops"]
    products = [op for op in ops if op["operator"] == "MatmulDeviceOperation"]
    assert len(products) == 48
    for op in products:
        ideal_ns = op["macs"] / (op["roofline"]["roof_gmacs"] / op["core_count"] * 110)
        assert ideal_ns == pytest.approx(float(rows[op["id"] - 2][header.index("PM COMPUTE [ns]")]), rel=0.01)


def test_every_output_holds_the_same_kernels(tosac, data, tmp_path, stored):
    table, trace, db = tmp_path / "ops.csv", tmp_path / "trace.json", tmp_path / "lab.db"
    text = tosac("profile", data / DEEPSEEK, "--csv", table, "--trace", trace, "--db", db).stdout
    assert "11676150 ns in 26 kernels" in text and "79468720 ns" in text
    durations = [float(row["duration_ns"]) for row in csv.DictReader(table.read_text().splitlines())]
    assert round(sum(durations)) == round(stored(db)["bh_8xp150_deepseek_v3_d_p/total"]) == 11676150

    spans = [event for event in json.loads(trace.read_text())["traceEvents"] if event["ph"] == "X"]
    assert [1000 * span["dur"] for span in spans if span["tid"] == 0] == pytest.approx(durations)
    assert 1000 * sum(span["dur"] for span in spans if span["tid"] > 0) == pytest.approx(79468720)


def test_compare_finds_the_operator_that_changed(tosac, data, tmp_path):
    (tmp_path / "before.json").write_text(tosac("profile", data / P100, "--json").stdout)
    rows = rows_of(data / P100)
    at = rows[0].index("DEVICE KERNEL DURATION [ns]")
    added = int(rows[3][at])
    rows[3][at] = 2 * added
    found = profile(tosac, save(tmp_path / "now.csv", rows), "--compare", tmp_path / "before.json")
    assert found["total_ns"] - found["baseline_ns"] == added
    assert [(op["operator"], op["change"]) for op in found["ops"] if op["change"]] == [(rows[3][0], 1.0)]


def test_an_input_is_not_overwritten(tosac, data, tmp_path):
    path = save(tmp_path / "ops.csv", rows_of(data / BH20))
    assert "overwritten" in tosac("profile", path, "--csv", path, status=2).stderr
    assert len(rows_of(path)) == 28
