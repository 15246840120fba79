"""Sweeps against the real API server, scheduler and Job controller, with only the shipped RBAC.

The first run installs them from conda-forge, unless `K8S_BIN` names a folder that has them.
"""

import json
import os
import sqlite3
import subprocess
import urllib.request
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml
from cluster_support import (
    CONFIG_MAPS,
    JOBS,
    PODS,
    TOKEN,
    ControlPlane,
    Kubelet,
    free_port,
    node,
    server,
    wait_for,
)

pytestmark = pytest.mark.long

GRID = 'operators = ["abs", "neg", "relu", "add"]\ntypes = ["f32"]\nshapes = ["2", "3x3", "4", "5"]'
CASES = 16
PICKY_COMPILER = """#!/bin/sh
for word; do case $word in *.c) cksum <"$word" | grep -q "[13579] " && exit 1;; esac; done
exec cc "$@"
"""


@pytest.fixture(scope="module")
def plane(root, shared, tmp_path_factory):
    folder, script = tmp_path_factory.mktemp("k8s"), shared / "tools/k8s-up.sh"
    subprocess.run([script, "up", folder], env=os.environ | {"K8S_PORT": str(free_port(3))}, check=True)
    try:
        plane = ControlPlane(folder, Path(os.environ.get("K8S_BIN", folder / "env/bin")))
        applied = plane.kubectl("apply", "--validate=strict", "--kustomize", root / "deploy/kubernetes")
        assert applied.stderr == "", "a warning, such as one of pod security"
        plane.kubectl(
            "-n", "tosac", "create", "secret", "generic", "tosac-tracker", f"--from-literal=token={TOKEN}"
        )
        yield plane
    finally:
        subprocess.run([script, "down", folder], check=True)


@pytest.fixture(autouse=True)
def kubelet(plane, tosac, tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(plane.kubeconfig_of("tosac-submitter")))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("TOSAC_DB", str(tmp_path / "lab.db"))
    monkeypatch.setenv("TOSAC_COMMIT", tmp_path.name)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "grid.toml").write_text(GRID)
    kubelet = Kubelet(plane, Path(tosac), tmp_path / "pods")
    kubelet.start()
    yield kubelet
    plane.request("DELETE", f"{JOBS}?propagationPolicy=Background")
    wait_for(lambda: kubelet.error or not plane.items(PODS))
    kubelet.stopping.set()
    kubelet.join()
    plane.request("DELETE", "/api/v1/nodes")
    assert kubelet.error is None


def submit(*arguments, target="interp"):
    common = ["sweep", "run", "--grid", "grid.toml", "--target", target, "--json"]
    return [*common, "--cluster", "--image", "tosac:test", *map(str, arguments)]


def start(tosac, *arguments):
    return subprocess.Popen([tosac, *arguments], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def stored(database="lab.db"):
    """How many sweeps, case results and tracked results there are."""
    counts = ", ".join(f"(SELECT count(*) FROM {table})" for table in ["sweeps", "sweep_results", "results"])
    return sqlite3.connect(database).execute(f"SELECT {counts}").fetchone()


def leftovers(plane):
    return plane.items(JOBS) + plane.items(f"{CONFIG_MAPS}?labelSelector=tosac/sweep")


def result_maps(plane):
    return plane.items(f"{CONFIG_MAPS}?labelSelector=tosac/role=results")


def test_eight_shards_over_four_nodes_agree_with_a_local_sweep(tosac, plane, kubelet, tmp_path):
    plane.add_nodes(*(node(f"n{number}") for number in range(4)))
    # A compiler that refuses sources with an odd checksum keeps the verdicts from being all alike.
    compiler = tmp_path / "picky-cc"
    compiler.write_text(PICKY_COMPILER)
    compiler.chmod(0o755)
    local = ["sweep", "run", "--grid", "grid.toml", "--target", "generic", "--json", "--db", "local.db"]
    here = json.loads(tosac(*local, "--cc", compiler, status=1).stdout)["results"]
    remote = submit("--shards", 8, "--cc", compiler, target="generic")
    there = json.loads(tosac(*remote, status=1).stdout)["results"]
    assert [(it["id"], it["verdict"]) for it in there] == [(it["id"], it["verdict"]) for it in here]
    assert len(there) == CASES and {it["verdict"] for it in there} == {"pass", "error"}
    assert len(kubelet.started) == 8 and not kubelet.shared_a_node
    assert {it["machine"]["name"] for it in there} == set(kubelet.nodes()) == {"n0", "n1", "n2", "n3"}
    assert {it["machine"]["cpu"] for it in there} == {here[0]["machine"]["cpu"]}
    assert leftovers(plane) == []


def test_a_shard_killed_midway_is_retried_and_stored_once(tosac, plane, kubelet):
    plane.add_nodes(node("n0"))
    with start(tosac, *submit("--shards", 2, "--seconds", 0.3, "--jobs", 1)) as client:
        wait_for(lambda: result_maps(plane))
        [victim] = kubelet.running
        kubelet.kill(victim)
        printed, remarks = client.communicate()
    assert (client.returncode, json.loads(printed)["passed"]) == (0, CASES), remarks
    assert "failed on n0: exit status 137" in remarks
    assert len(kubelet.started) == 3
    assert stored() == (1, CASES, CASES)


def test_a_killed_client_is_replaced(tosac, plane, kubelet):
    plane.add_nodes(node("n0"))
    command = submit("--shards", 4, "--seconds", 0.1)
    with start(tosac, *command) as client:
        wait_for(lambda: kubelet.started and stored()[1])
        kubelet.paused = True
        client.kill()
    assert 0 < stored()[1] < CASES
    kubelet.paused = False
    elsewhere = tosac("sweep", "attach", "--keep", "--db", "elsewhere.db", "--json")
    again = tosac(*command)
    assert "attaching" in again.stderr
    assert json.loads(again.stdout)["sweep"] == json.loads(elsewhere.stdout)["sweep"]
    assert stored() == stored("elsewhere.db") == (1, CASES, CASES)
    assert (len(kubelet.started), leftovers(plane)) == (4, [])


def test_uploads_to_a_tracker_count_once(tosac, plane, kubelet):
    plane.add_nodes(node("n0"), node("n1"))
    with server(tosac, "track", "serve", "--port", 0, "--db", "tracker.db", TOSAC_TOKEN=TOKEN) as url:
        tosac(*submit("--shards", 2, "--upload", url))
        again = tosac("sweep", "export").stdout.encode()
        request = urllib.request.Request(f"{url}/api/upload", again, {"Authorization": f"Bearer {TOKEN}"})
        assert json.load(urllib.request.urlopen(request))["recorded"]["known_results"] == CASES
    assert stored() == stored("tracker.db") == (1, CASES, CASES)
    assert all(pod["spec"]["automountServiceAccountToken"] is False for pod in kubelet.started)
    assert TOKEN not in json.dumps(kubelet.started)


def test_a_job_that_fails_says_why_and_can_be_run_again(tosac, plane):
    plane.add_nodes(node("n0"))
    with server(
        tosac, "track", "serve", "--port", 0, "--db", "tracker.db", TOSAC_TOKEN="another-token"
    ) as url:
        failed = tosac(*submit("--shards", 1, "--retries", 0, "--upload", url), status=1)
    assert "401" in failed.stderr and f"the {CASES} cases without a result" in failed.stderr
    tosac(*submit("--shards", 1))
    assert stored() == (1, CASES, CASES)


def test_no_pod_lands_on_a_cordoned_or_unfit_node(tosac, plane, kubelet):
    board = {"example.com/board": "1"}
    nodes = [
        node("fit", resources=board, taints=[{"key": "example.com/board", "effect": "NoSchedule"}]),
        node("cordoned", resources=board, unschedulable=True),
        node("old", features="SSE4", resources=board),
        node("boardless"),
        node("unnamed", resources=board),
        node("unlabelled", resources=board),
    ]
    for it in nodes[:-1]:
        it["metadata"]["labels"]["rack"] = "a"
    plane.add_nodes(*nodes)
    wishes = ["--node-selector", "rack=a", "--device-resource", "example.com/board", "--share-nodes"]
    unfit = ["--node", "cordoned,old,boardless,unlabelled,absent"]
    refusal = tosac(*submit(*wishes, *unfit, target="x86-avx2"), status=1).stderr
    assert sorted(refusal.splitlines()[1:]) == [
        "  absent: there is no such node",
        "  boardless: has no example.com/board",
        "  cordoned: cordoned",
        "  fit, unnamed: not named by --node",
        "  old: lacks AVX2, FMA3 for x86-avx2",
        "  unlabelled: lacks the label rack=a",
    ]
    assert leftovers(plane) == []
    tosac(*submit(*wishes, *unfit, "--node", "fit", "--op", "abs", target="x86-avx2"))
    assert kubelet.nodes() == ["fit"] * 4
    assert not kubelet.shared_a_node


def test_a_server_with_another_certificate_is_refused(tosac, plane, tmp_path):
    subject = ["-subj", "/CN=k8s-test", "-addext", "subjectAltName=IP:127.0.0.1"]
    files = ["-keyout", "other.key", "-out", "other.crt"]
    subprocess.run(["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject, *files], check=True)
    cluster = {"server": plane.url, "certificate-authority": str(tmp_path / "other.crt")}
    other = plane.config | {"clusters": [{"name": "test", "cluster": cluster}]}
    (tmp_path / "other").write_text(json.dumps(other))
    assert "invalid peer certificate" in tosac("sweep", "attach", "--kubeconfig", "other", status=1).stderr


def test_a_spec_too_large_for_one_config_map(tosac, plane, kubelet, tmp_path):
    plane.add_nodes(node("n0"))
    kubelet.paused = True
    shapes = json.dumps([f"{rows}x{columns}" for rows in range(1, 106) for columns in range(1, 106)])
    (tmp_path / "grid.toml").write_text(GRID.split("shapes")[0] + f"shapes = {shapes}")
    sweep = tosac(*submit("--shards", 2, "--detach")).stdout.strip()
    pieces = plane.items(f"{CONFIG_MAPS}?labelSelector=tosac/role=spec")
    assert sum(len(data) * 3 // 4 for piece in pieces for data in piece["binaryData"].values()) > 2**20
    kubelet.paused = False
    with start(tosac, "sweep", "attach", sweep) as client:
        wait_for(lambda: result_maps(plane) and stored()[1])
        tosac("sweep", "cancel", sweep)
        assert client.wait() == 1
    wait_for(lambda: not leftovers(plane))


def test_the_api_server_takes_the_dry_runs_manifests(tosac, plane, kubelet):
    plane.add_nodes(node("n0"))
    options = ["--node", "n0", "--tolerate", "lab", "--deadline", 600, "--namespace", "tosac", "--shards", 1]
    created = plane.kubectl(
        "create", "--validate=strict", "-f", "-", stdin=tosac(*submit("--dry-run", *options)).stdout
    )
    assert created.stderr == ""
    tosac("sweep", "attach")
    assert stored() == (1, CASES, CASES)


@pytest.fixture
def shipped_scheduler(tosac, plane, tmp_path):
    """Starts a tracker, and the extender and the scheduler as deployed, with their own account."""
    rows = ["date,machine,target,benchmark,value"]
    for name, noise in [("a-noisy", 20), ("b-usual", 3), ("c-quiet", 0.5), ("d-usual", 3)]:
        rows += [f"2026-01-{day + 1:02},{name},interp,b,{100 + noise * (day % 2)}" for day in range(10)]
        plane.add_nodes(node(name))
    (tmp_path / "history.csv").write_text("\n".join(rows))
    tosac("track", "import", "history.csv", "--db", "tracker.db")
    account = plane.kubeconfig_of("tosac-scheduler", "tosac-system")
    shipped = plane.request("GET", "/api/v1/namespaces/tosac-system/configmaps/tosac-scheduler")["data"][
        "config.yaml"
    ]
    with ExitStack() as stack:
        serve = ["track", "serve", "--port", 0, "--db", "tracker.db"]
        tracker = stack.enter_context(server(tosac, *serve, TOSAC_TOKEN=TOKEN))
        watch = ["--tracker", tracker, "--watch-nodes", "--kubeconfig", account]
        extender = stack.enter_context(server(tosac, "sweep", "extender", "--port", 0, *watch))

        def start_scheduler(by_name=True):
            config = yaml.safe_load(shipped) | {"clientConnection": {"kubeconfig": str(account)}}
            config["extenders"][0] |= {"urlPrefix": extender, "nodeCacheCapable": by_name}
            (tmp_path / "scheduler.yaml").write_text(json.dumps(config))
            command = [plane.programs / "kube-scheduler", "--config=scheduler.yaml", "--secure-port=0"]
            stack.callback(stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL)).kill)
            return tracker, extender

        yield start_scheduler


@pytest.mark.parametrize("by_name", [True, False])
def test_the_scheduler_follows_the_extender(tosac, plane, kubelet, shipped_scheduler, by_name):
    _, extender = shipped_scheduler(by_name)
    tosac(*submit("--scheduler", "tosac-scheduler", "--shards", 6, "--share-nodes"))
    assert kubelet.nodes() == ["c-quiet"] * 6
    tosac(*submit("--scheduler", "tosac-scheduler", "--shards", 6))
    assert set(kubelet.nodes()[6:]) == {"b-usual", "c-quiet", "d-usual"}

    with start(tosac, *submit("--scheduler", "tosac-scheduler", "--node", "a-noisy")) as client:
        assert any("its timings vary by 12.9 %" in line for line in client.stderr)
        client.kill()
    plane.kubectl("cordon", "c-quiet")
    question = json.dumps({"Pod": kubelet.started[0], "NodeNames": ["c-quiet"]}).encode()

    def refusals():
        return json.load(urllib.request.urlopen(f"{extender}/filter", question))["FailedAndUnresolvableNodes"]

    assert wait_for(refusals) == {"c-quiet": "cordoned"}


def test_the_nightly_job_runs_with_its_own_account(plane, kubelet, shipped_scheduler, tmp_path):
    tracker, _ = shipped_scheduler()
    kubelet.substitutes = {
        "--upload=http://tosac-tracker.tosac:8642": f"--upload={tracker}",
        "--grid=elementwise": f"--grid={tmp_path / 'grid.toml'}",
    }
    # No storage driver runs here, so the claim gets a volume by hand.
    size = {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "10Gi"}}
    claim = "/api/v1/namespaces/tosac/persistentvolumeclaims/tosac-nightly"
    volume = {"metadata": {"name": "nightly"}, "spec": size | {"hostPath": {"path": str(tmp_path)}}}
    plane.request("POST", "/api/v1/persistentvolumes", volume)
    bound = {
        "metadata": {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}},
        "spec": {"volumeName": "nightly"},
    }
    plane.request("PATCH", claim, bound)
    plane.kubectl("-n", "tosac", "create", "job", "tonight", "--from=cronjob/tosac-nightly")
    status = wait_for(lambda: plane.request("GET", f"{JOBS}/tonight")["status"].get("conditions"))
    assert status[0]["type"] == "SuccessCriteriaMet", [log.read_text() for log in tmp_path.glob("pods/*/log")]
    assert stored("tracker.db")[1] == CASES
    assert {pod["spec"]["containers"][0]["image"] for pod in kubelet.started} == {
        "registry.example.com/tosac:latest"
    }
