"""The dashboard in Chromium, and its API. `TOSAC_SCREENSHOTS=docs/images` renews the manual's pictures."""

import csv
import json
import os
import re
import shutil
import urllib.error
import urllib.request
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright
from track_scores import read_history
from track_support import HOSTILE, TOKEN, Repository

# Only a failing test waits this long; a busy machine must not cause one.
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        path = shutil.which("chromium") or pytest.fail("the browser tests need chromium on PATH")
        yield playwright.chromium.launch(executable_path=path, args=["--disable-background-networking"])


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


def screenshot(page, name):
    if folder := os.environ.get("TOSAC_SCREENSHOTS"):
        page.screenshot(path=Path(folder) / f"tracker-{name}.png")


def names(page):
    return page.locator("tbody tr > :first-child a")


def download(page):
    with page.expect_download() as saved:
        page.get_by_role("button", name="Export CSV").click()
    with open(saved.value.path(), encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def test_the_table_shows_the_history_and_filters_travel_in_the_address(page, site, shared):
    values = read_history(shared)
    page.goto(site)
    newest = page.locator("thead th").nth(1)
    expect(newest).to_have_text("Aug 220bfb5ab")
    expect(newest.locator("a")).to_have_attribute("href", re.compile("/tt-metal/commit/0bfb5ab9df"))
    (_, before), (_, after) = values["abs"][-2:]
    expect(page.locator("tbody td").first).to_have_text(f"{after / 1000:.2f} µs{after / before - 1:+.1%}")

    page.get_by_label("Sort").select_option(label="Most improved")
    expect(names(page).first).to_have_text("mac")
    expect(page.locator("tbody td").first).to_have_class("better-4 marked")
    page.get_by_label("Category").select_option("trigonometry")
    page.get_by_label("Search").fill("COSH")
    page.get_by_label("Sort").select_option(label="Name")
    page.get_by_label("From", exact=True).fill("2026-05-15")
    page.get_by_label("To", exact=True).fill("2026-05-16")
    expect(page.locator("thead th")).to_have_count(4)

    shared_address = page.url
    page.goto("about:blank")
    page.goto(shared_address)
    expect(names(page)).to_have_text(["acosh", "cosh"])
    expect(page.get_by_label("Search")).to_have_value("COSH")
    expect(newest).to_contain_text("⚠ May 16")
    may = [value for date, value in values["cosh"] if "2026-05-15" <= date < "2026-05-17"]
    assert download(page)[2] == ["cosh", "trigonometry", "ns", f"{may[1]:.0f}", f"{may[0]:.0f}"]


def test_most_degraded_and_more_rows(page, site):
    page.goto(f"{site}#to=2026-05-26&sort=degraded-period")
    expect(names(page).first).to_have_text("ge")
    screenshot(page, "overview")
    expect(names(page)).to_have_count(100)
    page.get_by_role("button", name="Show more").click()
    expect(names(page)).to_have_count(259)


def test_the_trend_by_keyboard_alone(page, site):
    page.emulate_media(color_scheme="dark")
    page.goto(site)
    expect(names(page).first).to_be_visible()
    page.keyboard.press("/")
    page.keyboard.insert_text("logical_xor_")
    expect(names(page)).to_have_text(["logical_xor_"])
    for _ in range(60):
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


def test_the_chart_marks_changes_in_both_themes(page, site, history):
    page.emulate_media(color_scheme="dark")
    page.goto(f"{site}#view=trend&benchmark=polygamma")
    changes = history.json("changes", "--benchmark", "polygamma")
    expect(page.locator("tbody tr")).to_have_count(len(changes))
    expect(page.locator(f"tbody a[href$='{changes[-1]['commit']}']")).to_be_visible()
    page.wait_for_function("() => document.querySelector('#chart canvas').width > 1000")
    screenshot(page, "trend")
    # The line, a regression and an improvement, as blue, green and red bytes.
    assert {0xFFA38B, 0x808AFF, 0xBAD84F} <= set(page.evaluate(COLOURS_ON_CANVAS))
    page.get_by_label("Switch between light and dark").click()
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(245, 246, 249)")


def test_two_runs_compared(page, site):
    page.goto(f"{site}#view=alerts&kind=machine_event")
    page.get_by_role("link", name="2026-05-16").click()
    page.get_by_role("link", name="Compare with the run before").click()
    expect(page.locator(".card .value").first).to_have_text("+89.0%")
    expect(page.get_by_text("part of a machine event")).to_be_visible()
    page.get_by_label("After").select_option(value=page.get_by_label("Before").input_value())
    expect(page.locator(".card .value").first).to_have_text("0.0%")


def test_acknowledging_needs_the_token(page, site, history):
    page.goto(f"{site}#view=alerts")
    expect(page.locator(".alerts li").first).to_contain_text("mac")
    screenshot(page, "alerts")
    page.get_by_role("button", name="Acknowledge").first.click()
    page.get_by_label("Note").fill("a new kernel")
    page.get_by_label("Token").fill("a wrong token")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_have_text("That is not this server's token.")
    page.get_by_label("Token").fill(TOKEN)
    page.keyboard.press("Enter")
    expect(page.locator(".alerts li").first).not_to_contain_text("mac")
    assert history.json("alerts", "--all")[-1]["acknowledged"]["note"] == "a new kernel"
    page.get_by_label("State").select_option("acknowledged")
    page.get_by_role("button", name="Reopen").click()
    page.get_by_role("dialog").get_by_role("button", name="Reopen").click()
    expect(page.get_by_text("No alert matches.")).to_be_visible()


@pytest.mark.parametrize("view", ["overview", "trend&benchmark=mac", "alerts", "alert&run=710", "compare"])
def test_a_phone_needs_no_sideways_scrolling(page, site, view):
    page.set_viewport_size({"width": 375, "height": 760})
    page.goto(f"{site}#view={view}")
    expect(page.locator("tbody tr, .alerts li").first).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    if view == "overview":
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
    page.get_by_role("link", name=HOSTILE[0]).click()
    expect(page.locator("h1")).to_contain_text(HOSTILE[0])
    page.locator("tbody a").first.click()
    expect(page.get_by_role("region", name="Commits")).to_contain_text(HOSTILE[0])
    expect(page.get_by_role("button", name="Acknowledge")).to_have_count(0)
    assert page.locator("main img").count() == 0
    page.get_by_label("Machine").select_option(label=HOSTILE[0])
    expect(page.locator(".alerts span.commit")).to_have_text("javascript:alert(1)")
    assert page.title() == "Alerts · tosac tracker"


def test_coverage_and_results_that_arrive_while_serving(page, track, tosac, shared):
    database = ["--db", track.folder / "lab.db"]
    with track.serve() as url:
        page.goto(url)
        expect(page.get_by_text("There are no results yet")).to_be_visible()
        tosac("trace", "add", shared / "models/int8/kws_ref_model.tflite", *database)
        tosac("sweep", "run", "--op", "softmax", "--target", "interp", *database)
        coverage = json.loads(tosac("sweep", "coverage", "--json", *database).stdout)
        page.reload()
        expect(names(page)).to_have_text([re.compile("softmax")])
        page.get_by_role("link", name="Coverage").click()
        expect(page.locator(".card .detail").first).to_have_text(
            f"1 of {coverage['configurations']} configurations"
        )
        page.get_by_label("Show").select_option("gaps")
        expect(page.locator("tbody tr")).to_have_count(coverage["configurations"] - 1)


def request(url, body=None, **headers):
    try:
        with urllib.request.urlopen(urllib.request.Request(url, body, headers)) as response:
            return response.status, json.load(response)
    except urllib.error.HTTPError as error:
        return error.code, json.load(error)


def test_the_upload_api(track):
    rows, bearer = b"date,benchmark,value\n2026-01-01,x,1\n", {"Authorization": f"Bearer {TOKEN}"}
    with track.serve("--max-upload", 1) as url:
        assert url.startswith("http://127.0.0.1:")
        upload = f"{url}api/upload?machine=rig&commit=abc"
        assert request(upload, rows)[0] == 401
        assert request(upload, rows, Authorization=f"Bearer {TOKEN}x")[0] == 401
        assert request(upload, rows + b"\n" * 2**20, **bearer)[0] == 413
        assert request(upload, iter([rows, b"\n" * 2**20]), **bearer)[0] == 413
        status, answer = request(upload, rows + b"2026-01-02,x,slow\n", **bearer)
        assert status == 400 and "line 3" in answer["error"]
        assert request(f"{url}data/index.json", Host="elsewhere.invalid")[0] == 403
        assert track.runs() == []
        assert [request(upload, rows, **bearer)[1]["recorded"]["new_results"] for _ in range(2)] == [1, 0]
    assert [(run["machine"]["name"], run["commit"]) for run in track.runs()] == [("rig", "abc")]
