"""`track serve` without a browser: its API, who may read, and the static site's files."""

import json
import urllib.error
import urllib.request

import pytest
from track_support import TOKEN

READ_TOKEN = "a-token-for-reading"
BEARER = {"Authorization": f"Bearer {TOKEN}"}


def request(url, body=None, method=None, **headers):
    try:
        with urllib.request.urlopen(urllib.request.Request(url, body, headers, method=method)) as response:
            is_json = response.headers.get_content_type() == "application/json"
            return response.status, json.load(response) if is_json else response.read()
    except urllib.error.HTTPError as error:
        return error.code, json.load(error)


def test_the_upload_api(track):
    rows = b"date,benchmark,value\n2026-01-01,x,1\n"
    with track.serve("--max-upload", 1) as url:
        assert url.startswith("http://127.0.0.1:")
        upload = f"{url}api/upload?machine=rig&commit=abc"
        assert request(upload, rows)[0] == 401
        assert request(upload, rows, Authorization=f"Bearer {TOKEN}x")[0] == 401
        assert request(upload, rows + b"\n" * 2**20, **BEARER)[0] == 413
        assert request(upload, iter([rows, b"\n" * 2**20]), **BEARER)[0] == 413
        status, answer = request(upload, rows + b"2026-01-02,x,slow\n", **BEARER)
        assert status == 400 and "line 3" in answer["error"]
        assert request(f"{url}data/index.json", Host="elsewhere.invalid")[0] == 403
        assert track.runs() == []
        assert [request(upload, rows, **BEARER)[1]["recorded"]["new_results"] for _ in range(2)] == [1, 0]
    assert [(run["machine"]["name"], run["commit"]) for run in track.runs()] == [("rig", "abc")]


@pytest.mark.parametrize(
    ("flags", "has_read_token", "is_private"),
    [
        ([], False, False),
        ([], True, True),
        (["--host", "0.0.0.0"], False, True),
        (["--host", "0.0.0.0"], True, True),
        (["--host", "0.0.0.0", "--public"], False, False),
    ],
)
def test_who_may_read_and_write(track, monkeypatch, flags, has_read_token, is_private):
    track.add([(0, "c0", "kernel", 100), (1, "c1", "kernel", 200)])
    if has_read_token:
        monkeypatch.setenv("TOSAC_READ_TOKEN", READ_TOKEN)
    reader = {"Authorization": f"Bearer {READ_TOKEN}"}
    with track.serve(*flags) as url:
        url = url.replace("0.0.0.0", "127.0.0.1")
        [testbed] = request(f"{url}data/index.json", **BEARER)[1]["testbeds"]
        pieces = [
            "index",
            "machines",
            "all-coverage-0",
            f"{testbed['id']}-summary-0",
            f"{testbed['id']}-runs-0",
        ]
        for path, status in [*((f"data/{piece}.json", 200) for piece in pieces), ("api/sweeps/none", 404)]:
            assert request(url + path, **BEARER)[0] == status
            assert request(url + path)[0] == (401 if is_private else status)
            assert request(url + path, **reader)[0] == (401 if is_private and not has_read_token else status)
        assert [request(url + path)[0] for path in ("", "healthz", "tosac-assets/app.js")] == [200] * 3
        for headers in [{}, reader]:
            assert request(f"{url}api/upload", b"date,benchmark,value\n2026-02-01,x,1\n", **headers)[0] == 401
            assert request(f"{url}api/alerts/2/acknowledgement", method="PUT", **headers)[0] == 401
    assert len(track.runs()) == 2 and len(track.json("alerts")) == 1


def test_acknowledging_what_someone_else_has_is_a_conflict(track):
    track.add([(0, "c0", "kernel", 100), (1, "c1", "kernel", 200)])
    [alert] = track.json("alerts")
    with track.serve() as url:
        address = f"{url}api/alerts/2/acknowledgement"
        assert request(address, b'{"note": "first"}', "PUT", **BEARER)[0] == 200
        late = json.dumps({"note": "second", "findings": alert["findings"]}).encode()
        for method in ["PUT", "DELETE"]:
            status, answer = request(address, late, method, **BEARER)
            assert status == 409 and "first" in answer["error"]
        assert track.json("alerts", "--all")[0]["acknowledged"]["note"] == "first"
        assert request(address, None, "DELETE", **BEARER)[0] == 200
        assert request(f"{url}api/alerts/1/acknowledgement", None, "PUT", **BEARER)[0] == 400
    assert len(track.json("alerts")) == 1


def contents(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def test_an_export_keeps_the_users_files_and_withdraws_removed_runs(track):
    site, own = track.folder / "site", {"app.js": "mine()", "icon.svg": "<svg/>", "data/prices.js": "let a;"}
    (site / "data").mkdir(parents=True)
    for name, text in own.items():
        (site / name).write_text(text)
    track.add([(0, "c0", "kernel", 100)])
    table = track.folder / "other.csv"
    table.write_text("date,commit,benchmark,value\n2026-02-01,embargoed,prototype,424242\n")
    track("import", table, "--machine", "unreleased")
    secrets = ["embargoed", "prototype", "424242", "unreleased"]
    track("serve", "--export", site)
    assert all(secret in str(contents(site)) for secret in secrets)
    track("remove", 2)
    track("serve", "--export", site)
    assert not any(secret in str(contents(site)) for secret in secrets)
    assert own.items() <= contents(site).items()


@pytest.mark.parametrize("name", ["index.html", "data/index.js"])
def test_an_export_writes_nothing_if_a_file_is_in_its_way(track, name):
    site = track.folder / "site"
    (site / "data").mkdir(parents=True)
    (site / name).write_text("mine")
    track.add([(0, "c0", "kernel", 100)])
    assert name in track("serve", "--export", site, status=1).stderr
    assert contents(site) == {name: "mine"}
