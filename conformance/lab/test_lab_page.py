"""The profile page, in Chromium."""

import csv
import json
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def chromium():
    path = shutil.which("chromium")
    assert path, "these tests need chromium on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture
def show(tosac, chromium, tmp_path):
    """Opens a profile's page, and fails the test if the page has an error or loads anything."""
    page, faults, path = (
        chromium.new_page(viewport={"width": 1400, "height": 1400}),
        [],
        tmp_path / "page.html",
    )
    page.on("pageerror", faults.append)
    page.on("console", lambda message: message.type == "warning" or faults.append(message.text))
    page.on("request", lambda request: request.url == path.as_uri() or faults.append(request.url))

    def open_page(*arguments):
        profile = json.loads(tosac("profile", *arguments, "--html", path, "--json").stdout)
        page.goto(path.as_uri())
        return page, profile

    yield open_page
    page.close()
    assert faults == []


def test_the_views_share_one_selection(show, shared):
    page, profile = show(shared / "data/tt-metal/bh_8xp150_deepseek_v3_d_p.csv")
    slowest = max(profile["ops"], key=lambda op: op["duration_ns"])
    expect(page.locator("#cards")).to_contain_text("11.7 ms")
    expect(page.locator("#kernels tbody tr")).to_have_count(26)
    expect(page.locator("#roofline circle")).to_have_count(6)
    expect(page.locator("#detail h2")).to_have_text(slowest["name"])

    page.click("#timeline", position={"x": 107, "y": 36})
    expect(page.locator("#kernels tbody tr").first).to_have_class("chosen")
    page.keyboard.press("ArrowRight")
    expect(page.locator("#detail h2")).to_have_text(profile["ops"][1]["name"])
    page.locator("#roofline circle").last.click()
    expect(page.locator("#kernels tr.chosen")).to_contain_text("Matmul")

    page.click("#zoom-all")
    whole = float(page.get_attribute("#timeline", "data-span"))
    page.click("#zoom-in")
    assert float(page.get_attribute("#timeline", "data-span")) == whole / 2

    page.click("#kernels th >> text=Time")
    expect(page.locator("#kernels tbody tr").first).to_contain_text(slowest["name"])
    page.fill("#filter", "layernorm")
    expect(page.locator("#kernels tbody tr")).to_have_count(2)

    page.set_viewport_size({"width": 380, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_a_model_has_a_lane_for_each_core(show, shared):
    page, profile = show(shared / "models/int8/kws_ref_model.tflite", "--threads", 2, "--seconds", 0.05)
    expect(page.locator("#roofline")).to_contain_text("integer")
    expect(page.locator("#detail")).to_contain_text("Imbalance")
    coloured_rows = page.evaluate(
        """() => {
            const canvas = document.getElementById("timeline");
            return [36, 76].map((y) => {
                const row = canvas.getContext("2d").getImageData(110, y, canvas.width - 110, 1).data;
                return row.some((red, at) => at % 4 === 0 && Math.abs(red - row[at + 2]) > 80);
            });
        }"""
    )
    assert coloured_rows == [True, True] and profile["lanes"] == ["core 0", "core 1"]


def test_names_stay_text(show, tmp_path):
    name = "</script><img src=x onerror=console.log(1)>/*data*/"
    for file, duration in [("before.csv", 100), ("now.csv", 150)]:
        with (tmp_path / file).open("w", newline="") as report:
            csv.writer(report).writerows([["OP CODE", "DEVICE KERNEL DURATION [ns]"], [name, duration]])
    page, _ = show(tmp_path / "now.csv", "--compare", tmp_path / "before.csv")
    expect(page.locator("#detail h2")).to_have_text(name)
    expect(page.locator("#comparison tbody tr")).to_contain_text("+50.0 %")
    expect(page.locator("img")).to_have_count(0)
