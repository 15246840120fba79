"""The profile page, in Chromium, beside what the command prints."""

import csv
import json
import re

import pytest
from playwright.sync_api import expect

DEEPSEEK = "data/tt-metal/bh_8xp150_deepseek_v3_d_p.csv"
P100 = "data/tt-metal/bh_p100_dlv3.csv"
SEGFORMER = "data/tt-metal/ops_perf_results_2025_02_16_18_11_10.csv"
BH20 = "data/tt-metal/bh20_oft_integral_image_trace.csv"
PHONE = {"width": 375, "height": 760}


@pytest.fixture
def show(tosac, browser, tmp_path):
    """Opens a profile's page and gives the command's output too. The page must load nothing else."""
    page, faults, path = browser.new_page(viewport={"width": 1400, "height": 900}), [], tmp_path / "page.html"
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: message.type == "warning" or faults.append(message.text))
    page.on("request", lambda request: request.url == path.as_uri() or faults.append(request.url))

    def open_page(*arguments):
        printed = tosac("profile", *arguments, "--html", path, "--top", 0)
        page.goto(path.as_uri())
        return page, printed

    yield open_page
    page.context.close()
    assert faults == []


@pytest.fixture
def saved(tosac, tmp_path):
    """Saves a profile, so that a test can read the figures that its page has."""

    def save(*arguments):
        path = tmp_path / "saved.json"
        path.write_text(tosac("profile", *arguments, "--seconds", 0.02, "--json").stdout)
        return path

    return save


def rows(page, table):
    script = "(rows) => rows.map((row) => [...row.cells].map((cell) => cell.textContent))"
    return page.locator(f"#{table} tr").evaluate_all(script)


def assert_shows_what_was_printed(page, printed, cards="cards"):
    _, *tables, figures = printed.stdout.split("\n\n")
    for title, *lines in map(str.splitlines, tables):
        panel = page.locator("section", has=page.get_by_role("heading", name=title, exact=True))
        shown = rows(page, panel.get_attribute("id"))
        assert len(shown) == min(len(lines), 501)
        for line, cells in zip(lines, shown, strict=False):
            # The terminal loses the middle of a long cell.
            pattern = ".+".join(map(re.escape, " ".join(line.split()).split("…")))
            assert re.fullmatch(pattern, " ".join(" ".join(cells).split())), (line, cells)
    script = "(cards) => cards.map((card) => [...card.children].map((part) => part.textContent))"
    on_cards = [f"{a:<15} {b} ({c})" for a, b, c in page.locator(f"#{cards} .card").evaluate_all(script)]
    assert on_cards == [line for line in figures.splitlines() if not line.startswith(("roofs", "signposts"))]
    assert page.locator("#notes li").all_text_contents() == re.findall("note: (.*)", printed.stderr)


@pytest.mark.parametrize(
    ("file", "flags", "setting", "texts"),
    [
        (
            DEEPSEEK,
            [],
            "8 x Blackhole",
            ["79.5 ms", "11.7 ms", "uneven devices", "their imbalance", "device 7"],
        ),
        (P100, ["--id-range", "5-90"], "Blackhole; only lines 5-90", ["assume a P150", "86 kernels"]),
        (P100, ["--arch", "p100", "--id-range", "-9"], "Blackhole P100; only up to line 9", ["448.0 GB/s"]),
        (SEGFORMER, [], "Wormhole (a guess)", ["781 calls, outside the total", "5.18 ms"]),
        (
            BH20,
            ["--start-signpost", "integral_image_end"],
            'Blackhole (a guess); only after "integral_image_end"',
            ["10875138 ns in 14 kernels"],
        ),
    ],
)
def test_a_report_reads_as_the_command_prints_it(show, shared, file, flags, setting, texts):
    page, printed = show(shared / file, *flags)
    assert_shows_what_was_printed(page, printed)
    assert page.text_content("#setting") == setting and f"({setting})\n" in printed.stdout
    assert [text for text in texts if text not in page.text_content("main")] == []


def test_a_model_opens_on_its_unprofiled_time_and_sums_its_layers(show, saved, shared):
    path = saved(shared / "models/wide/trained_lstm.tflite")
    page, printed = show(path)
    assert_shows_what_was_printed(page, printed)
    profile = json.loads(path.read_text())
    title, value, _ = page.locator("#cards .card").first.locator("*").all_text_contents()
    number, unit = value.split()
    nanoseconds = float(number) * {"ns": 1, "µs": 1e3, "ms": 1e6}[unit]
    assert title == "unprofiled" and nanoseconds == pytest.approx(profile["unprofiled_ns"], rel=0.006)
    lstm = [op for op in profile["ops"] if "LSTM" in op["operator"]]
    layer = next(row for row in rows(page, "layers") if "LSTM" in row[3])
    assert [layer[2], layer[5]] == [f"{100 * sum(op['share'] for op in lstm):.1f} %", str(len(lstm))] and len(
        lstm
    ) > 1


def test_the_filter_matches_what_is_shown_and_names_keep_their_ends(show, saved, shared):
    path = saved(shared / "models/int8/kws_ref_model.tflite")
    page, _ = show(path)
    ops = json.loads(path.read_text())["ops"]
    depthwise = [op for op in ops if "depthwise" in (op["operator"] + op["name"].split(";")[0]).lower()]
    page.get_by_label("Filter: Kernels").fill("Depthwise")
    share = 100 * sum(op["share"] for op in depthwise)
    expect(page.locator("#kernels [role=status]")).to_have_text(
        f"{len(depthwise)} of {len(ops)}, {share:.1f} % of the total"
    )
    page.get_by_label("Filter: Kernels").fill("FusedBatchNormV3")
    assert any("FusedBatchNormV3" in op["name"] for op in ops) and rows(page, "kernels")[1:] == []

    page.set_viewport_size(PHONE)
    start, end = page.locator("#layers td.name", has_text="activation_1/Relu").locator(".name > *").all()
    assert start.evaluate("(part) => part.scrollWidth > part.clientWidth")
    assert end.evaluate("(part) => part.scrollWidth <= part.clientWidth") and "_1/" in end.text_content()


def test_a_comparison_opens_on_the_largest_changes(show, shared, tmp_path):
    with (shared / P100).open(newline="") as file:
        header, *body = csv.reader(file)
    duration, width = header.index("DEVICE KERNEL DURATION [ns]"), header.index("INPUT_0_X_PAD[LOGICAL]")
    for at, added in [(300, 900_000), (200, 400_000), (100, -int(body[100][duration]) // 2)]:
        body[at][duration] = int(body[at][duration]) + added
    body[200][width] = "96[77]"
    with (tmp_path / "now.csv").open("w", newline="") as file:
        csv.writer(file).writerows([header, *body])
    page, printed = show(tmp_path / "now.csv", "--compare", shared / P100)
    assert_shows_what_was_printed(page, printed, cards="changes")
    headings, *changes = rows(page, "changed-kernels")
    first, reshaped, *others = (dict(zip(headings, row, strict=True)) for row in changes[:4])
    assert (first["id"], first["difference"]) == ("302", "+900 µs") and "->" in first["shapes"]
    assert (reshaped["id"], reshaped["change"]) == ("202", "new") and ",77]" in reshaped["shapes"]
    assert {(row["id"], row["id before"], row["change"]) for row in others} == {
        ("", "202", "gone"),
        ("102", "", "-50.0 %"),
    }
    assert [page.locator(f"#changed-kernels tr:has(.{tone})").count() for tone in ("worse", "better")] == [
        2,
        2,
    ]
    assert rows(page, "changed-operators")[1][0:3:2] == ["+900 µs", body[300][0]]


def test_every_row_of_a_long_table_can_be_reached(show, tmp_path):
    path = tmp_path / "long.csv"
    path.write_text("OP CODE,DEVICE KERNEL DURATION [ns]\n" + "Add,1000\n" * 1200 + "Last,900000\n")
    page, _ = show(path, "--compare", path)
    status = page.locator("#changed-kernels [role=status]")
    expect(status).to_have_text("1,201 in all, rows 1 to 500")
    page.locator("#changed-kernels").get_by_role("button", name="Next").click()
    expect(status).to_have_text("1,201 in all, rows 501 to 1,000")
    page.get_by_label("Filter: Kernels").fill("add")
    page.click("#timeline", position={"x": 900, "y": 36})
    expect(page.locator("#kernels tr.chosen")).to_contain_text("Last")


def test_the_views_share_one_selection_and_bring_it_into_view(show, shared):
    page, _ = show(shared / DEEPSEEK)
    expect(page.locator("#roofline circle")).to_have_count(6)
    lines = page.locator("#kernels tbody tr")
    page.click("#timeline", position={"x": 73, "y": 36})
    expect(lines.first).to_have_class("chosen")
    for _ in range(25):
        page.keyboard.press("ArrowRight")
    expect(lines.last).to_have_class("chosen")
    line, box = lines.last.bounding_box(), page.locator("#kernels .scroll").bounding_box()
    assert box["y"] < line["y"] < box["y"] + box["height"]
    page.locator("#roofline circle").last.click()
    expect(page.locator("#kernels tr.chosen")).to_contain_text("Matmul")

    page.click("#zoom-all")
    whole = float(page.get_attribute("#timeline", "data-span"))
    page.click("#zoom-in")
    assert float(page.get_attribute("#timeline", "data-span")) == whole / 2

    page.click("#kernels th >> text=share")
    slowest = page.locator("#cards .card", has_text="slowest kernel").locator("strong").text_content()
    expect(lines.first).to_contain_text(slowest)
    for size in [page.viewport_size, PHONE]:
        page.set_viewport_size(size)
        page.locator("#uneven tbody td").first.click()
        expect(page.locator("#detail-name")).to_be_in_viewport()
        expect(page.locator("#facts")).to_contain_text(f"(id {rows(page, 'uneven')[1][0]})")
        assert page.evaluate("document.documentElement.scrollWidth") <= size["width"]


def test_a_model_has_a_lane_for_each_core(show, saved, shared):
    page, _ = show(saved(shared / "models/int8/kws_ref_model.tflite", "--threads", 2))
    expect(page.locator("#roofline")).to_contain_text("integer")
    expect(page.locator("#detail")).to_contain_text("imbalance")
    coloured_rows = page.evaluate(
        """() => {
            const canvas = document.getElementById("timeline");
            return [36, 76].map((y) => {
                const row = canvas.getContext("2d").getImageData(110, y, canvas.width - 110, 1).data;
                return row.some((red, at) => at % 4 === 0 && Math.abs(red - row[at + 2]) > 80);
            });
        }"""
    )
    assert coloured_rows == [True, True] and page.evaluate("profile.lanes") == ["core 0", "core 1"]


def test_names_stay_text(show, tmp_path):
    name = "</script><img src=x onerror=console.log(1)>/*data*/"
    for file, duration in [("before.csv", 100), ("now.csv", 150)]:
        with (tmp_path / file).open("w", newline="") as report:
            csv.writer(report).writerows([["OP CODE", "DEVICE KERNEL DURATION [ns]"], [name, duration]])
    page, _ = show(tmp_path / "now.csv", "--compare", tmp_path / "before.csv")
    expect(page.locator("#detail h2")).to_have_text(name)
    expect(page.locator("#changed-kernels tbody tr")).to_contain_text("+50.0 %")
    expect(page.locator("img")).to_have_count(0)
