"""The dashboard in Chromium, beside the commands. `TOSAC_SCREENSHOTS=docs/images` renews its pictures."""

import csv
import json
import os
import re
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from playwright.sync_api import expect
from track_scores import read_history
from track_support import HOSTILE, TOKEN, Repository

PHONE = {"width": 375, "height": 760}


@pytest.fixture
def page(browser):
    """A page that fails its test on a script error or a request to anywhere else."""
    page = browser.new_page(viewport={"width": 1360, "height": 760}, locale="en-GB")
    problems, local = [], ("http://127.0.0.1", "file:", "blob:", "data:")
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: "Content Security" in message.text and problems.append(message.text))
    page.on("request", lambda request: request.url.startswith(local) or problems.append(request.url))
    yield page
    page.context.close()
    assert problems == []


@pytest.fixture(scope="module")
def site(history):
    with history.serve() as url:
        yield url


@pytest.fixture(scope="module")
def changes(history):
    """Each change as JSON, with the cells that the command prints for it."""
    printed = [re.split(r"  +", line) for line in history("changes").stdout.splitlines()[1:]]
    found = history.json("changes")
    for change, (date, name, before, after, percent, *_) in zip(found, printed, strict=True):
        change["cells"] = [
            name,
            percent,
            before,
            after,
            change["last_good"][:10],
            change["commit"][:10],
            date,
        ]
    return sorted(found, key=lambda change: -abs(change["percent"]))


def screenshot(page, name):
    if folder := os.environ.get("TOSAC_SCREENSHOTS"):
        page.screenshot(path=Path(folder) / f"tracker-{name}.png")


def settle(page):
    expect(page.locator("main:not([aria-busy]) #content > *").first).to_be_attached()


def visit(page, address):
    page.goto("about:blank")
    page.goto(address)
    settle(page)


def rows(page, label):
    settle(page)
    script = "(rows) => rows.map((row) => [...row.cells].map((cell) => cell.textContent))"
    return page.get_by_role("region", name=label, exact=True).locator("tbody tr").evaluate_all(script)


def names(page):
    return page.locator(".grid tbody th a")


def card(page, label):
    return page.locator(".card", has=page.locator(".label", has_text=label))


def download(page):
    with page.expect_download() as saved:
        page.get_by_role("button", name="Export CSV").click()
    with open(saved.value.path(), encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def import_table(track, text, *flags):
    (track.folder / "table.csv").write_text(text)
    track("import", "table.csv", *flags)


def test_the_overview_opens_on_the_open_regressions(page, site, changes):
    lasting = [it["cells"] for it in changes if it["direction"] == "regression" and not it["recovered"]]
    visit(page, site)
    assert [row[:7] for row in rows(page, "Open regressions")] == lasting[:8]
    screenshot(page, "overview")

    recent = [it for it in changes if it["direction"] == "regression" and it["date"] >= "2026-07-24"]
    assert [it["benchmark"] for it in recent] == ["polygamma", "digamma_bw", "cumsum", "cumprod"]
    expect(page.locator(".recent > span")).to_have_text([" ".join(it["cells"][:2]) for it in recent])
    expect(names(page).nth(3)).to_have_text("cumprod")
    for change, row in zip(recent, page.locator(".grid tbody tr").all(), strict=False):
        name, percent, *_ = change["cells"]
        assert row.locator("a, .chip, .marked small").all_text_contents() == [name, percent, percent]
    card(page, "Changes").get_by_role("link", name="4 worse").click()
    expect(page.get_by_label("From", exact=True)).to_have_value("2026-07-24")
    assert [row[:7] for row in rows(page, "Changes")] == [it["cells"] for it in recent]


def test_every_change_has_the_commands_figures(page, site, changes):
    visit(page, f"{site}#view=changes&kind=all&state=all&rows=5000")
    assert sorted(row[:7] for row in rows(page, "Changes")) == sorted(it["cells"] for it in changes)
    # Single results are put into words by the page, which must agree with the commands.
    levels = page.evaluate("(all) => all.map((it) => formatValue(it, 'ns'))", [it["after"] for it in changes])
    assert levels == [it["cells"][3] for it in changes]


def test_the_table_shows_the_history_and_filters_travel_in_the_address(page, site, shared):
    values = read_history(shared)
    visit(page, f"{site}#sort=name")
    newest = page.locator(".grid thead th").nth(3)
    expect(newest).to_have_text("Aug 220bfb5ab9df")
    expect(newest.locator("a")).to_have_attribute("href", re.compile("/tt-metal/commit/0bfb5ab9df"))
    (_, before), (_, after) = values["abs"][-2:]
    assert (
        rows(page, "Benchmarks by day")[0][3] == f"{after / 1000:.2f} µs{100 * (after / before - 1):+.1f} %"
    )
    page.get_by_role("button", name="Show more").click()
    expect(names(page)).to_have_count(120)
    expect(page.locator(".pager [role=status]")).to_have_text("120 of 259 benchmarks")

    page.get_by_label("Category").select_option("trigonometry")
    page.get_by_label("Search").fill("*COSH")
    page.get_by_label("From", exact=True).fill("2026-05-15")
    page.get_by_label("To", exact=True).fill("2026-05-16")
    expect(page.locator(".grid thead th")).to_have_count(5)
    visit(page, page.url)
    expect(names(page)).to_have_text(["acosh", "cosh"])
    expect(page.get_by_label("Search")).to_have_value("*COSH")
    expect(newest).to_contain_text("⚠ May 16")
    may = [value for date, value in values["cosh"] if "2026-05-15" <= date < "2026-05-17"]
    assert download(page)[2] == ["cosh", "trigonometry", "ns", f"{may[1]:.0f}", f"{may[0]:.0f}"]


def test_a_long_period_is_covered_whole_and_kept_for_the_trend(page, site, shared):
    points = [point for point in read_history(shared)["sqrt"] if "2025-08-01" <= point[0] < "2026-07-01"]
    visit(page, f'{site}#from=2025-08-01&to=2026-06-30&q="sqrt"')
    [[_, _, period, *days]] = rows(page, "Benchmarks by day")
    assert period == f"{100 * (points[-1][1] / points[0][1] - 1):+.1f} %" and len(days) == 90
    assert len(download(page)[0]) > 200
    names(page).click()
    expect(page.locator("#period")).to_have_text(f"{len(points)} runs, 2025-08-01 to 2026-06-30")
    page.get_by_role("link", name="Overview").click()
    expect(page.get_by_label("To", exact=True)).to_have_value("2026-06-30")


def test_a_day_ends_with_its_last_run_even_if_that_failed(page, track):
    days = "".join(f"2026-01-{day:02}T01:00,a,100\n2026-01-{day:02}T01:00,b,7\n" for day in range(1, 4))
    import_table(track, f"date,benchmark,value\n{days}2026-01-03T09:00,a,failed\n2026-01-03T09:00,b,7\n")
    with track.serve() as url:
        visit(page, url)
        assert [row[3] for row in rows(page, "Benchmarks by day")] == ["failed", "7.000.0 %"]
        card(page, "Benchmarks").get_by_role("link", name="1 failing or missing").click()
        expect(page.locator(".alerts li")).to_contain_text("1 failing (a)")


def test_an_address_that_names_nothing_says_so(page, site):
    visit(page, site)
    for address, named in [
        ("on=p100", "p100"),
        ("view=trends", "trends"),
        ("category=trig", "trig"),
        ("from=2026-13-01", "2026-13-01"),
        ("view=compare&a=9999", "9999"),
        ("view=compare&b=deadbeef", "deadbeef"),
        ("view=alert&run=9998", "9998"),
        ("view=alerts&state=closed", "closed"),
        ("view=trend&benchmark=absolute", "absolute"),
        ("view=trend&benchmark=abs&unit=MB", "MB"),
        ("view=coverage&target=vax", "vax"),
    ]:
        page.goto(f"{site}#{address}")
        expect(page.get_by_role("alert")).to_contain_text(f"“{named}”")
        expect(page.locator("table, .card")).to_have_count(0)
    page.get_by_role("link", name="Go on without it").click()
    expect(page.get_by_text("No model is traced yet")).to_be_visible()


def test_alerts_are_the_commands_and_are_found_by_any_of_their_benchmarks(page, site, history):
    def listed():
        settle(page)
        run = "Number(it.querySelector('a').hash.match(/run=(.*)/)[1])"
        script = f"(all) => all.map((it) => [{run}, it.children[1].textContent])"
        return page.locator(".alerts .text").evaluate_all(script)[::-1]

    visit(page, f"{site}#view=alerts&rows=1000")
    screenshot(page, "alerts")
    assert listed() == [[alert["run"], alert["summary"]] for alert in history.json("alerts")]
    for typed, pattern in [
        ("log_sigmoid", "*log_sigmoid*"),
        ('"log_sigmoid"', "log_sigmoid"),
        ("l?z*", "l?z*"),
    ]:
        page.get_by_label("Search").fill(typed)
        found = history.json("alerts", "--benchmark", pattern)
        runs = [alert["run"] for alert in found if alert["changes"] or alert["failures"]]
        assert [run for run, _ in listed()] == runs and len(runs) > 3


def test_an_alert_lists_its_changes(page, site, changes):
    visit(page, f"{site}#view=alert&run=738")
    expected = sorted(
        (it for it in changes if it["run"] == 738), key=lambda it: it["direction"], reverse=True
    )
    assert [row[:6] for row in rows(page, "Changes")] == [it["cells"][:6] for it in expected]
    assert rows(page, "Failures")[0][:2] == ["std_hw", "missing"]


def test_the_trend_by_keyboard_alone(page, site):
    page.emulate_media(color_scheme="dark")
    page.goto(site)
    expect(names(page).first).to_be_visible()
    page.keyboard.press("/")
    page.keyboard.insert_text("logical_xor_")
    expect(names(page)).to_have_text(["logical_xor_"])
    for _ in range(80):
        if page.evaluate("document.activeElement.textContent") != "logical_xor_":
            page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_contain_text("logical_xor_")
    expect(page.locator(".readout")).to_contain_text("2026-08-22")
    page.locator("#chart").focus()
    page.keyboard.press("ArrowLeft")
    expect(page.locator(".readout")).to_contain_text("2026-08-21")
    page.go_back()
    expect(page.get_by_label("Search")).to_have_value("logical_xor_")


COLOURS_ON_CANVAS = """() => {
    const canvas = document.querySelector("#chart canvas");
    const bytes = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data;
    return [...new Set(new Uint32Array(bytes.buffer))].map((pixel) => pixel & 0xffffff);
}"""


def test_the_chart_marks_changes_in_both_themes(page, site, changes):
    page.emulate_media(color_scheme="dark")
    visit(page, f"{site}#view=trend&benchmark=polygamma")
    expected = sorted((it["cells"] for it in changes if it["benchmark"] == "polygamma"), key=lambda it: it[6])
    assert [row[:6] for row in rows(page, "Changes")] == [cells[1:] for cells in reversed(expected)]
    page.wait_for_function("() => document.querySelector('#chart canvas').width > 1000")
    screenshot(page, "trend")
    # The line, a regression and an improvement, as blue, green and red bytes.
    assert {0xFFA38B, 0x808AFF, 0xBAD84F} <= set(page.evaluate(COLOURS_ON_CANVAS))
    page.get_by_label("Switch between light and dark").click()
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(245, 246, 249)")


# Keeps each line of text that the chart last drew, with its left and right ends.
WATCH_LABELS = """
    const { fillText, clearRect } = CanvasRenderingContext2D.prototype;
    CanvasRenderingContext2D.prototype.clearRect = function (...area) {
        window.labels = [];
        clearRect.apply(this, area);
    };
    CanvasRenderingContext2D.prototype.fillText = function (text, x, y) {
        const { actualBoundingBoxLeft: left, actualBoundingBoxRight: right } = this.measureText(text);
        window.labels.push({ text, x, left: x - left, right: x + right, align: this.textAlign });
        fillText.call(this, text, x, y);
    };
"""


@pytest.mark.parametrize("width", [375, 1360])
def test_axis_labels_differ_and_fit(page, track, width):
    runs = [
        f"2026-01-01T{hour:02}:00,{name}" for hour in range(11) for name in ("flat,ns", "wide,instructions")
    ]
    values = [1e9 + 40 * (at % 3) for at in range(len(runs))]
    import_table(track, "date,benchmark,unit,value\n" + "".join(map("{},{}\n".format, runs, values)))
    page.set_viewport_size({"width": width, "height": 760})
    page.add_init_script(WATCH_LABELS)
    with track.serve() as url:
        for name in ["flat", "wide"]:
            visit(page, f"{url}#view=trend&benchmark={name}")
            page.wait_for_function(
                "() => document.querySelector('#chart canvas').width > 300 && labels.length"
            )
            labels, room = page.evaluate("[labels, document.querySelector('#chart canvas').width]")
            assert all(0 <= label["left"] and label["right"] <= room for label in labels)
            upward = [label["text"] for label in labels if label["align"] == "right"]
            across = {}
            for label in labels:
                if label["align"] == "center":
                    across[label["x"]] = across.get(label["x"], "") + label["text"]
            assert len(set(upward)) == len(upward) > 1 and len(set(across.values())) == len(across) > 1


def test_two_runs_compared(page, site, history):
    visit(page, f"{site}#view=alerts&kind=machine_event")
    page.get_by_role("link", name="2026-05-16").click()
    page.get_by_role("link", name="Compare with the run before").click()
    expect(card(page, "Median change").locator(".value")).to_have_text("+89.0 %")
    expect(page.get_by_text("part of a machine event")).to_be_visible()

    # The 73 runs before run 315 have no results.
    page.get_by_label("After").fill("315")
    expect(page.locator(".sides")).to_contain_text(re.compile("^Run 241, .* Run 315, "))
    page.get_by_label("Before").fill("130C682")
    page.get_by_label("After").fill("cdd4c8c474")
    expect(page.locator(".sides")).to_contain_text(re.compile("^Run 737, .* Run 738, "))
    page.get_by_label("After").fill("2026-08-22")
    expect(page.locator(".sides")).to_contain_text("Run 751")


def test_times_and_rates_have_medians_of_their_own(page, track):
    results = [("a", "ms", 10, 20), ("b", "ms", 10, 20), ("c", "ops/s", 10, 5), ("d", "ops/s", 10, 5)]
    lines = [
        f"2026-01-0{1 + day},{name},{unit},{two[day]}\n" for name, unit, *two in results for day in (0, 1)
    ]
    import_table(track, "date,benchmark,unit,value\n" + "".join(lines))
    with track.serve() as url:
        visit(page, f"{url}#view=compare")
        expect(card(page, "Median change").locator(".value .worse")).to_have_text(["+100.0 %", "-50.0 %"])


def test_an_open_page_sees_news_and_keeps_other_peoples_notes(page, track):
    track.add((day, f"c{day}", name, 100) for day in range(12) for name in "ab")
    page.clock.install()
    with track.serve() as url:
        visit(page, url)
        expect(page.get_by_text("No regression is open.")).to_be_visible()
        page.get_by_label("Search").press_sequentially("?")
        track.add([(12, "c12", "a", 150), (12, "c12", "b", 200)])
        page.clock.run_for(5000)
        regressions = page.get_by_role("region", name="Open regressions").locator("tbody tr")
        expect(regressions).to_have_text([re.compile(r"b\+100.0 %"), re.compile(r"a\+50.0 %")])
        expect(page.get_by_label("Search")).to_be_focused()

        regressions.first.get_by_role("button", name="Acknowledge").click()
        page.get_by_label("Note").fill("a new kernel")
        page.get_by_label("Token").fill("a wrong token")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_have_text("That is not this server's token for writing.")
        page.get_by_label("Token").fill(TOKEN)
        page.keyboard.press("Enter")
        expect(regressions).to_have_count(1)

        regressions.first.get_by_role("button", name="Acknowledge").click()
        page.get_by_label("Note").fill("mine")
        track("acknowledge", 13, "--note", "theirs")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text(re.compile("nothing was changed.*theirs"))
        [alert] = track.json("alerts", "--all")
        notes = {it["benchmark"]: it["acknowledged"]["note"] for it in alert["findings"]}
        assert notes == {"a": "theirs", "b": "a new kernel"}
        page.get_by_role("button", name="Cancel").click()

        page.goto(f"{url}#view=alerts&state=acknowledged")
        expect(page.locator(".alerts .hint")).to_have_count(2)
        page.get_by_role("button", name="Reopen").click()
        page.get_by_role("dialog").get_by_role("button", name="Reopen").click()
        expect(page.get_by_text("No alert matches.")).to_be_visible()
        track("acknowledge", 13, "--note", "again")
        page.clock.run_for(5000)
        expect(page.locator(".alerts li")).to_contain_text("again")
    page.clock.run_for(5000)
    expect(page.get_by_text("The server does not answer")).to_be_visible()


def test_signing_in_to_a_private_dashboard(page, track):
    track.add([(0, "c0", "secret_kernel", 100), (1, "c1", "secret_kernel", 200)])
    with track.serve("--host", "0.0.0.0") as url:
        visit(page, url.replace("0.0.0.0", "127.0.0.1") + "#view=changes")
        page.get_by_label("Token").fill("a wrong tökén")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_have_text("That is not this server's token.")
        assert "secret_kernel" not in page.content()
        page.get_by_label("Token").fill(TOKEN)
        page.get_by_label("Stay signed in").check()
        page.get_by_role("button", name="Sign in").click()
        expect(page.get_by_role("link", name="secret_kernel")).to_be_visible()
        assert TOKEN not in page.url
        page.evaluate("sessionStorage.clear()")
        page.reload()
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
        assert "secret_kernel" not in page.content()
        page.reload()
        expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


def test_a_phone_shows_a_step_with_its_commits_and_never_scrolls_sideways(page, site):
    page.set_viewport_size(PHONE)
    for view in ["alerts", "compare", "trend&benchmark=mac", "alert&run=710", "changes", "overview"]:
        visit(page, f"{site}#view={view}")
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
        if view not in ("alerts", "compare"):
            step = page.locator(".list tbody tr").first
            step.evaluate("(row) => row.scrollIntoView({block: 'nearest'})")
            assert step.locator(".chip, .commit").count() == 3
            for part in step.locator(".chip, .commit").all():
                expect(part).to_be_in_viewport(ratio=1)
    screenshot(page, "phone")
    expect(page.get_by_label("Sort")).to_be_hidden()
    page.get_by_role("button", name="Filters").click()
    expect(page.get_by_label("Sort")).to_be_visible()


def test_hostile_text_stays_text_on_a_static_site(page, track):
    repository = Repository(track.folder)
    commits = [repository.commit("Start", {"a": 0}), repository.commit(HOSTILE[0], {"a": 1})]
    track.add((day, commits[day], name, 100 + 50 * day) for day in range(2) for name in HOSTILE)
    track("import", "rows.csv", "--machine", HOSTILE[0], "--commit", "javascript:alert(1)")
    track("serve", "--export", "site", "--repo", ".")
    page.goto((track.folder / "site/index.html").as_uri())
    expect(names(page)).to_have_text(sorted(HOSTILE))
    assert f"'{HOSTILE[1]}" in [row[0] for row in download(page)]
    page.get_by_role("link", name=HOSTILE[0]).first.click()
    expect(page.locator("h1")).to_contain_text(HOSTILE[0])
    page.locator("tbody a[href*='view=alert']").first.click()
    expect(page.get_by_role("region", name="Commits")).to_contain_text(HOSTILE[0])
    expect(page.get_by_role("button", name="Acknowledge")).to_have_count(0)
    assert page.locator("main img").count() == 0
    page.get_by_label("Machine").select_option(label=HOSTILE[0])
    expect(page.locator(".alerts span.commit")).to_have_text("javascript:alert(1)")
    assert page.title() == "Alerts · tosac tracker"


def test_coverage_is_that_of_the_chosen_target(page, track, tosac, shared):
    database = ["--db", track.folder / "lab.db"]

    def assert_shows(*flags):
        printed = tosac("sweep", "coverage", *flags, *database).stdout
        total, exact, share = re.search(r"(\d+) configurations: (\d+) exact \((.*?)\)", printed).groups()
        expect(card(page, "Tested exactly")).to_contain_text(f"{share}{exact} of {total} configurations")
        operators = json.loads(tosac("sweep", "coverage", *flags, "--json", *database).stdout)["by_operator"]
        keys = ["configurations", "exact", "failing", "differing", "missing"]
        shown = {name: figures for name, _, *figures in rows(page, "Coverage by operator")}
        assert shown == {name: [str(counts[key]) for key in keys] for name, counts in operators.items()}

    with track.serve() as url:
        visit(page, url)
        expect(page.get_by_text("There are no results yet")).to_be_visible()
        tosac("trace", "add", shared / "models/int8/ad01_int8.tflite", *database)
        tosac("sweep", "run", "--target", "interp", *database)
        tosac("sweep", "run", "--target", "generic", "--shard", "1/4", *database)
        with closing(sqlite3.connect(track.folder / "lab.db")) as db, db:
            case = "SELECT max(rowid) FROM sweep_results WHERE target = 'interp'"
            db.execute(f"UPDATE sweep_results SET verdict = 'mismatch' WHERE rowid = ({case})")
        visit(page, f"{url}#view=coverage")
        assert_shows("--target", "interp")
        expect(card(page, "Tested exactly").locator(".worse")).to_have_text("100.0 %")
        expect(card(page, "Tested exactly")).to_contain_text("1 with a wrong result")
        page.get_by_label("Machine").select_option(index=0)
        assert_shows("--target", "generic")
        expect(card(page, "Failing").locator(".value")).to_have_text("0")
        exact, total = map(
            int, re.findall(r"\d+", card(page, "Tested exactly").locator(".detail").inner_text())
        )
        page.get_by_label("Show").select_option("gaps")
        assert len(rows(page, "Untested configurations")) == total - exact > 0
        page.get_by_label("Show").select_option("")
        page.get_by_label("Target").select_option(label="Any")
        assert_shows()
