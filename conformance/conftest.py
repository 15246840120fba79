"""What every conformance test shares: the command under test, the outside material and `--long`."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from playwright.sync_api import Browser

ROOT = Path(__file__).resolve().parents[1]


@dataclass(frozen=True)
class Tosac:
    """Runs the command. `str()` of it is the path of the binary."""

    path: Path

    def __call__(self, *arguments: object, status: int = 0) -> subprocess.CompletedProcess[str]:
        """Run with these arguments, and fail the test on any other exit status."""
        command = [str(word) for word in (self.path, *arguments)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)
        assert done.returncode == status, f"{' '.join(command)}\n{done.stdout}{done.stderr}"
        return done

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        return str(self.path)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--long", action="store_true", help="also run the tests marked `long`")


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if not config.getoption("--long"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("long")])
        items[:] = [item for item in items if not item.get_closest_marker("long")]


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    """Keep compiled models out of the user's own cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TOSAC_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def root() -> Path:
    """The checkout."""
    return ROOT


@pytest.fixture(scope="session")
def tosac() -> Tosac:
    """The binary that `$TOSAC` names, or the release build."""
    path = Path(os.environ.get("TOSAC", ROOT / "target/release/tosac")).resolve()
    if not path.is_file():
        pytest.fail(f"{path} is missing: run `cargo build --release -p tosac-cli`, or set TOSAC")
    return Tosac(path)


@pytest.fixture(scope="session")
def shared() -> Path:
    """Outside models, images, data and judges, which are kept beside the checkout."""
    path = ROOT.parent / "shared"
    if not (path / "models").is_dir():
        pytest.fail(f"{path} is missing: the conformance tests need the models in it")
    return path


@pytest.fixture(scope="session")
def digits() -> Path:
    """The project's own small classifier. seven.png and labels.txt are beside it."""
    return ROOT / "examples/digits/digits.tflite"


@pytest.fixture(scope="module")
def browser() -> Iterator["Browser"]:
    """One Chromium for all of a file's tests."""
    from playwright.sync_api import expect, sync_playwright

    # Only a failing test waits this long; a busy machine must not cause one.
    expect.set_options(timeout=60_000)
    path = shutil.which("chromium") or pytest.fail("the browser tests need chromium on PATH")
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-gpu"]
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path, args=quiet) as it:
        yield it


@pytest.fixture(scope="session")
def race(tosac: Tosac, shared: Path) -> Callable[..., None]:
    """Fails unless these files or folders of `shared/models` give the outputs of LiteRT's reference."""

    def exact(models: list[str], flags: str, threads: int = 1) -> None:
        command = [sys.executable, str(shared / "tools/race.py"), "exact", f"--tosac={tosac}"]
        command += [f"--flags={flags}", f"--threads={threads}"]
        command += [str(shared / "models" / model) for model in models]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr

    return exact
