"""Databases for the tracker's tests."""

from pathlib import Path

import pytest
from track_scores import HISTORY
from track_support import Tracker


@pytest.fixture(autouse=True)
def no_settings_from_outside(monkeypatch: pytest.MonkeyPatch) -> None:
    for name in ["TOSAC_SMTP", "TOSAC_MACHINE", "TOSAC_COMMIT", "TOSAC_BRANCH", "GITHUB_BASE_REF"]:
        monkeypatch.delenv(name, raising=False)
    # pytest-benchmark, which a test starts, measures nothing in what it takes for a parallel worker.
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")


@pytest.fixture
def track(tosac: Path, tmp_path: Path) -> Tracker:
    """An empty database."""
    return Tracker(Path(tosac), tmp_path)


@pytest.fixture(scope="session")
def history(tosac: Path, shared: Path, tmp_path_factory: pytest.TempPathFactory) -> Tracker:
    """Thirteen months of the Eltwise Performance Tracker. Tests leave it as they found it."""
    tracker = Tracker(Path(tosac), tmp_path_factory.mktemp("history"))
    settings = 'commit_url = "https://github.com/tenstorrent/tt-metal/commit/{commit}"\n'
    (tracker.folder / "tosac-track.toml").write_text(settings)
    tracker("import", shared / HISTORY, "--unit", "ns", "--machine", "N150", "--target", "32x32")
    return tracker
