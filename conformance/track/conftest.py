"""Databases and a webhook for the tracker's tests."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from track_scores import HISTORY
from track_support import Tracker


@pytest.fixture(autouse=True)
def no_settings_from_outside(monkeypatch: pytest.MonkeyPatch) -> None:
    for name in ["TOSAC_SMTP", "TOSAC_MACHINE", "TOSAC_COMMIT", "TOSAC_BRANCH"]:
        monkeypatch.delenv(name, raising=False)
    for name in ["GITHUB_BASE_REF", "GITHUB_HEAD_REF", "GITHUB_REF", "GITHUB_SHA"]:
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


class Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status = self.server.statuses.pop(0) if self.server.statuses else 200
        self.server.attempts.append(self.headers["Idempotency-Key"])
        if status == 200:
            self.server.received.setdefault(self.path, []).append(body)
        self.send_response(status)
        self.send_header("Content-Length", "0")
        self.send_header("Retry-After", "0")
        self.end_headers()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hook():
    with ThreadingHTTPServer(("127.0.0.1", 0), Hook) as server:
        server.statuses, server.attempts, server.received = [], [], {}
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()
