"""What needs no cluster: the manifests, and the extender's protocol."""

import base64
import gzip
import json
import ssl
import subprocess
import threading
import urllib.error
import urllib.request
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import yaml
from cluster_support import CPU_FEATURE, TOKEN, node, server


@pytest.fixture(autouse=True)
def no_cluster(monkeypatch, tmp_path):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("TOSAC_DB", str(tmp_path / "lab.db"))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "grid.toml").write_text(
        'operators = ["abs", "neg", "relu"]\ntypes = ["f32"]\nshapes = ["2", "3"]'
    )


SUBMIT = ["sweep", "run", "--grid", "grid.toml", "--cluster", "--image", "tosac:test"]


def dry_run(tosac, *arguments):
    *pieces, job = yaml.safe_load_all(tosac(*SUBMIT, "--dry-run", *arguments).stdout)
    packed = b"".join(base64.b64decode(data) for piece in pieces for data in piece["binaryData"].values())
    return job, json.loads(gzip.decompress(packed))


def test_shards_are_balanced_by_earlier_timings(tosac, tmp_path):
    tosac("sweep", "run", "--grid", "grid.toml", "--target", "interp", "--db", "earlier.db")
    earlier = json.loads(tosac("sweep", "export", "--db", "earlier.db").stdout)
    for result, seconds in zip(earlier["results"], [1, 1, 1, 5, 1, 1], strict=True):
        result["seconds"] = seconds
    (tmp_path / "earlier.json").write_text(json.dumps(earlier))
    tosac("sweep", "import", "earlier.json")
    job, (alone, rest) = dry_run(tosac, "--shards", 2)
    assert (alone["cases"], len(rest["cases"])) == ([earlier["results"][3]["case"]], 5)
    assert (job["spec"]["completionMode"], job["spec"]["completions"]) == ("Indexed", 2)
    assert dry_run(tosac, "--shards", 50)[0]["spec"]["completions"] == 6
    assert json.loads(tosac("sweep", "export").stdout)["sweep"] == earlier["sweep"]


@pytest.mark.parametrize(
    ("arguments", "needs"),
    [
        ("--target host", ""),
        ("--target x86-avx2", "amd64 AVX2 FMA3"),
        ("--target aarch64", "arm64"),
        ("--target aarch64-dotprod", "arm64 ASIMDDP"),
        ("--target aarch64-dotprod --device qemu", ""),
    ],
)
def test_the_target_chooses_the_nodes_labels(tosac, arguments, needs):
    labels = dry_run(tosac, *arguments.split())[0]["spec"]["template"]["spec"]["nodeSelector"]
    found = {value if value != "true" else key.removeprefix(CPU_FEATURE) for key, value in labels.items()}
    assert found == set(needs.split())


def test_wrong_usage_and_a_missing_kubeconfig(tosac):
    assert "--cluster" in tosac("sweep", "run", "--grid", "grid.toml", "--node", "a", status=2).stderr
    assert "--cluster" in tosac("sweep", "run", "--grid", "grid.toml", "--namespace", "a", status=2).stderr
    assert "--image" in tosac("sweep", "run", "--cluster", status=2).stderr
    assert "kubeconfig" in tosac(*SUBMIT, status=1).stderr


@pytest.fixture
def ask(tosac, tmp_path):
    """Asks an extender that knows `quiet`, `usual` and `noisy`. `usual` measured last."""
    rows = ["date,machine,target,benchmark,value"]
    for name, noise, days in [("quiet", 0.5, 10), ("usual", 1, 11), ("noisy", 20, 10)]:
        rows += [f"2026-01-{day + 1:02},{name},x86-avx2,b,{100 + noise * (day % 2)}" for day in range(days)]
    (tmp_path / "history.csv").write_text("\n".join(rows))
    tosac("track", "import", "history.csv")
    with server(tosac, "sweep", "extender", "--port", 0) as url:

        def ask(verb, question):
            with urllib.request.urlopen(f"{url}/{verb}", json.dumps(question).encode()) as answer:
                return json.load(answer)

        yield ask


def shard(tosac, *arguments):
    return dry_run(tosac, "--target", "x86-avx2", *arguments)[0]["spec"]["template"]


NODES = [
    node("quiet") | {"future": {"field": 1}},
    node("noisy"),
    node("old", features="SSE4"),
    node("cordoned", unschedulable=True),
    node("unnamed"),
]


def test_filter_gives_each_node_its_reason(tosac, ask):
    pod = shard(tosac, "--node", "quiet,noisy,old,cordoned")
    whole = ask("filter", {"Pod": pod, "Nodes": {"items": NODES}, "NodeNames": None})
    assert whole["Nodes"]["items"] == NODES[:1]
    assert whole["FailedAndUnresolvableNodes"] == {
        "noisy": "its timings vary by 12.9 %, above 5 %",
        "old": "lacks AVX2, FMA3 for x86-avx2",
        "cordoned": "cordoned",
        "unnamed": "not named by --node",
    }
    named = ask("filter", {"pod": pod, "nodenames": ["quiet", "noisy", "unnamed"]})
    assert (named["NodeNames"], set(named["FailedAndUnresolvableNodes"])) == (["quiet"], {"noisy", "unnamed"})
    untimed = ask("filter", {"Pod": shard(tosac, "--share-nodes"), "NodeNames": ["noisy"]})
    assert untimed["NodeNames"] == ["noisy"]


def test_prioritize_prefers_the_quiet_and_the_baselines_nodes(tosac, ask):
    names = ["noisy", "new", "quiet", "usual"]
    by_name = ask("prioritize", {"Pod": shard(tosac), "NodeNames": names})
    assert [(it["Host"], it["Score"]) for it in by_name] == [
        ("noisy", 0),
        ("new", 3),
        ("quiet", 6),
        ("usual", 7),
    ]
    assert (
        ask("prioritize", {"Pod": shard(tosac), "Nodes": {"items": [node(name) for name in names]}})
        == by_name
    )


def test_other_pods_pass_untouched_and_nonsense_is_refused(ask):
    question = {"Pod": {"metadata": {"name": "web"}}, "Nodes": {"items": NODES}}
    assert ask("filter", question)["Nodes"]["items"] == NODES
    assert {it["Score"] for it in ask("prioritize", question)} == {0}
    with pytest.raises(urllib.error.HTTPError, match="400"):
        ask("filter", {"Pod": {}})


def test_results_carry_the_images_commit(tosac, tmp_path, monkeypatch):
    monkeypatch.setenv("TOSAC_COMMIT", "submitter")
    _, shards = dry_run(tosac, "--target", "interp", "--seconds", 0, "--shards", 6)
    (tmp_path / "spec").mkdir()
    (tmp_path / "spec/00000").write_bytes(gzip.compress(json.dumps(shards).encode()))
    monkeypatch.setenv("TOSAC_COMMIT", "image")
    monkeypatch.setenv("TOSAC_TOKEN", TOKEN)
    with server(tosac, "track", "serve", "--port", 0) as url:
        tosac("sweep", "shard", "--spec", "spec", "--index", 0, "--upload", url)
    assert [run["commit"] for run in json.loads(tosac("track", "export").stdout)["runs"]] == ["image"]


@contextmanager
def serving(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as mock:
        threading.Thread(target=mock.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{mock.server_port}"
        finally:
            mock.shutdown()


def answer(handler, reply):
    body = json.dumps(reply).encode()
    handler.send_response(200)
    handler.send_header("Content-Length", str(len(body)))
    handler.end_headers()
    handler.wfile.write(body)
    handler.wfile.flush()


def test_a_trackers_large_reply_is_read_whole_with_the_token(tosac, monkeypatch):
    class Tracker(BaseHTTPRequestHandler):
        def do_GET(self):
            assert self.headers["Authorization"] == f"Bearer {TOKEN}"
            answer(self, {"pad": "x" * (11 << 20), "machines": {"noisy": {"noise_percent": 50, "runs": []}}})

    monkeypatch.setenv("TOSAC_TOKEN", TOKEN)
    question = json.dumps({"Pod": shard(tosac), "NodeNames": ["noisy"]}).encode()
    with (
        serving(Tracker) as tracker,
        server(tosac, "sweep", "extender", "--port", 0, "--tracker", tracker) as url,
        urllib.request.urlopen(f"{url}/filter", question) as reply,
    ):
        assert "vary by 50" in json.load(reply)["FailedAndUnresolvableNodes"]["noisy"]


@pytest.mark.parametrize("is_authority", [True, False])
def test_the_api_server_is_reached_through_https_proxy(tosac, tmp_path, monkeypatch, is_authority):
    def certify(name, *arguments):
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", f"{name}.key"]
        command = ["openssl", "req", "-x509", *key, "-out", f"{name}.pem", "-subj", f"/CN={name}", *arguments]
        subprocess.run(command, check=True, capture_output=True)

    certify("root")
    signed = ["-CA", "root.pem", "-CAkey", "root.key", "-addext", "basicConstraints=CA:FALSE"]
    certify("server", "-addext", "subjectAltName=DNS:cluster.invalid", *([] if is_authority else signed))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("server.pem", "server.key")
    tunnels = []

    class ApiServer(BaseHTTPRequestHandler):
        def do_GET(self):
            answer(self, {"metadata": {}, "items": []})

    class Proxy(BaseHTTPRequestHandler):
        """It plays the server too, so nothing leaves this machine."""

        def do_CONNECT(self):
            tunnels.append(self.path)
            self.send_response(200)
            self.end_headers()
            with tls.wrap_socket(self.connection.dup(), server_side=True) as inner:
                ApiServer(inner, self.client_address, self.server)

    trusted = str(tmp_path / ("server.pem" if is_authority else "root.pem"))
    config = {
        "clusters": [
            {"name": "c", "cluster": {"server": "https://cluster.invalid", "certificate-authority": trusted}}
        ],
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        "current-context": "c",
    }
    (tmp_path / "kubeconfig").write_text(json.dumps(config))
    with serving(Proxy) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", proxy)
        done = tosac("sweep", "attach", "--kubeconfig", "kubeconfig", status=1)
    assert tunnels == ["cluster.invalid:443"] and "no sweep" in done.stderr
