"""Measures the profiler and sweeps, and draws the picture of docs/profiling.md.

Name one or more parts: report, sum, sweep, picture.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"
TOSAC = os.environ.get("TOSAC", str(ROOT / "target/release/tosac"))
MOBILENET = SHARED / "models/int8/tf2_mobilenet_v2_1.0_224_ptq.tflite"
REPORT_BYTES = 200_000_000


@dataclass
class Cost:
    seconds: float
    cpu_seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s ({self.cpu_seconds:.1f} s of CPU), {self.megabytes:.0f} MB"


def cost(*arguments: object) -> Cost:
    start = time.monotonic()
    process = subprocess.Popen([TOSAC, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, process.returncode, usage = os.wait4(process.pid, 0)
    if process.returncode != 0:
        raise SystemExit(f"tosac {arguments} failed")
    return Cost(time.monotonic() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)


def ask(*arguments: object) -> Any:
    done = subprocess.run([TOSAC, *map(str, arguments), "--json"], capture_output=True, check=True)
    return json.loads(done.stdout)


def report(folder: Path) -> None:
    """Each real report, with its rows repeated up to 200 MB."""
    large = folder / "large.csv"
    for source in sorted((SHARED / "data/tt-metal").glob("*.csv")):
        header, rows = source.read_bytes().split(b"\n", 1)
        with large.open("wb") as file:
            file.write(header + b"\n")
            while file.tell() < REPORT_BYTES:
                file.write(rows)
        print(f"{source.name}: table {cost('profile', large)}; JSON {cost('profile', large, '--json')}")


def kernel_sum(_: Path) -> None:
    """The sum of the kernels' times over the median of `bench`, in alternating runs."""
    for threads in (1, 2):
        flags = [MOBILENET, "--threads", threads, "--seconds", 0.5]
        ratios = [
            ask("profile", *flags)["total_ns"] / ask("bench", *flags)["median_us"] / 1000 for _ in range(7)
        ]
        low, middle, high = min(ratios), statistics.median(ratios), max(ratios)
        print(f"{threads} thread(s): {middle:.3f}, from {low:.3f} to {high:.3f}")


def sweep(folder: Path) -> None:
    """The int8 and float models, from a cold cache."""
    os.environ.update(TOSAC_CACHE_DIR=str(folder / "cache"), TOSAC_DB=str(folder / "lab.db"))
    print("trace:", cost("trace", "add", SHARED / "models/int8", SHARED / "models/float"))
    print("sweep:", cost("sweep", "run"))
    coverage = ask("sweep", "coverage")
    print(f"{coverage['exact']} of {coverage['configurations']} configurations are covered exactly")


def picture(folder: Path) -> None:
    """The picture in docs/profiling.md."""
    from playwright.sync_api import sync_playwright

    cost("profile", SHARED / "data/tt-metal/bh_8xp150_deepseek_v3_d_p.csv", "--html", folder / "page.html")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1400, "height": 1150})
        page.goto((folder / "page.html").as_uri())
        page.screenshot(path=ROOT / "docs/profile.png")


def main() -> None:
    parts = {"report": report, "sum": kernel_sum, "sweep": sweep, "picture": picture}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    for name in parser.parse_args().parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))


if __name__ == "__main__":
    main()
