"""A real control plane on loopback, and a stand-in for the kubelets that it lacks."""

import base64
import json
import os
import re
import signal
import socket
import ssl
import subprocess
import threading
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

Object = dict[str, Any]
NAMESPACE = "tosac"
PODS = f"/api/v1/namespaces/{NAMESPACE}/pods"
CONFIG_MAPS = f"/api/v1/namespaces/{NAMESPACE}/configmaps"
JOBS = f"/apis/batch/v1/namespaces/{NAMESPACE}/jobs"
CPU_FEATURE = "feature.node.kubernetes.io/cpu-cpuid."
TOKEN = "a-token-for-tests"


def free_port(count: int = 1) -> int:
    """The first of `count` free ports in a row."""
    for first in range(20000 + os.getpid() % 1000 * 10, 32000, count):
        try:
            for port in range(first, first + count):
                socket.create_server(("127.0.0.1", port)).close()
            return first
        except OSError:
            continue
    raise OSError("no free port")


def wait_for(condition: Callable[[], Any]) -> Any:
    deadline = time.monotonic() + 180
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited three minutes in vain"
        time.sleep(0.1)
    return value


@contextmanager
def server(*command: object, **variables: str) -> Iterator[str]:
    """Runs one of tosac's servers, and yields the address that it prints."""
    words = [str(word) for word in command]
    with subprocess.Popen(words, env=os.environ | variables, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            url = process.stdout.readline().strip()
            assert url, "the server did not start"
            yield url.rstrip("/")
        finally:
            process.terminate()


def node(name: str, features: str = "AVX2 FMA3", resources: Object | None = None, **spec: object) -> Object:
    labels = {"kubernetes.io/hostname": name, "kubernetes.io/arch": "amd64"}
    labels |= {CPU_FEATURE + feature: "true" for feature in features.split()}
    capacity = {"cpu": "16", "memory": "16Gi", "pods": "50"} | (resources or {})
    status = {
        "capacity": capacity,
        "allocatable": capacity,
        "conditions": [{"type": "Ready", "status": "True"}],
    }
    return {"metadata": {"name": name, "labels": labels}, "spec": spec, "status": status}


class ControlPlane:
    """The administrator's view of what `k8s-up.sh` started in `folder`."""

    def __init__(self, folder: Path, programs: Path) -> None:
        self.folder, self.programs = folder, programs
        self.config = yaml.safe_load((folder / "kubeconfig").read_text())
        cluster = self.config["clusters"][0]["cluster"]
        self.url = cluster["server"]
        assert self.url.startswith("https://127.0.0.1:")
        tls = ssl.create_default_context(cafile=cluster["certificate-authority"])
        handlers = [urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls)]
        self.opener = urllib.request.build_opener(*handlers)

    def request(self, method: str, path: str, body: object = None) -> Any:
        """The answer, or None if the object is gone."""
        headers = {
            "Authorization": f"Bearer {self.config['users'][0]['user']['token']}",
            "Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json",
        }
        data = None if body is None else json.dumps(body).encode()
        try:
            with self.opener.open(
                urllib.request.Request(self.url + path, data, headers, method=method)
            ) as answer:
                return json.load(answer)
        except urllib.error.HTTPError as error:
            assert error.code == 404, error.read()
            return None

    def items(self, path: str) -> list[Object]:
        items: list[Object] = self.request("GET", path)["items"]
        return items

    def add_nodes(self, *nodes: Object) -> None:
        for it in nodes:
            self.request("POST", "/api/v1/nodes", it)

    def kubectl(self, *arguments: object, stdin: str = "") -> subprocess.CompletedProcess[str]:
        own = ["--kubeconfig", self.folder / "kubeconfig", "--cache-dir", self.folder / "cache"]
        command = [str(word) for word in (self.programs / "kubectl", *own, *arguments)]
        done = subprocess.run(command, input=stdin, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done

    def kubeconfig_of(self, account: str, namespace: str = NAMESPACE) -> Path:
        """A kubeconfig with the rights of a service account, and no others."""
        path = self.folder / f"{account}.kubeconfig"
        if not path.exists():
            tokens = f"/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token"
            token = self.request("POST", tokens, {"spec": {}})["status"]["token"]
            context = {"name": "test", "context": {"cluster": "test", "user": "test", "namespace": namespace}}
            users = [{"name": "test", "user": {"token": token}}]
            path.write_text(json.dumps(self.config | {"users": users, "contexts": [context]}))
        return path


class Kubelet(threading.Thread):
    """Runs each bound pod's own command as a process, and reports its status as a kubelet would.

    The pod gets only the variables, volumes and account that its manifest asks for. Volumes are
    folders, and their mount paths are replaced in the command and the variables.
    """

    def __init__(self, plane: ControlPlane, tosac: Path, folder: Path) -> None:
        super().__init__()
        self.plane, self.tosac, self.folder = plane, tosac, folder
        self.stopping = threading.Event()
        self.paused = False
        self.substitutes: dict[str, str] = {}
        self.started: list[Object] = []
        self.running: dict[str, tuple[Object, subprocess.Popen[bytes]]] = {}
        self.shared_a_node = False
        self.error: BaseException | None = None

    def nodes(self) -> list[str]:
        return [pod["spec"]["nodeName"] for pod in self.started]

    def run(self) -> None:
        try:
            while not self.stopping.wait(0.2):
                self.step()
        except BaseException as error:
            self.error = error
        for name in self.running:
            self.kill(name)

    def kill(self, name: str) -> None:
        process = self.running[name][1]
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def step(self) -> None:
        for name, (pod, process) in list(self.running.items()):
            if (status := process.poll()) is not None:
                log = (self.folder / name / "log").read_text()
                ended = {
                    "exitCode": status if status >= 0 else 128 - status,
                    "message": log[-2000:] if status else "",
                }
                self.report(pod, "Failed" if status else "Succeeded", {"terminated": ended})
                del self.running[name]
        known = {pod["metadata"]["uid"] for pod in self.started}
        for pod in self.plane.items(PODS):
            name = pod["metadata"]["name"]
            if "deletionTimestamp" in pod["metadata"]:
                if name in self.running:
                    self.kill(name)
                self.plane.request("DELETE", f"{PODS}/{name}?gracePeriodSeconds=0")
            elif "nodeName" in pod["spec"] and pod["metadata"]["uid"] not in known and not self.paused:
                self.launch(pod)

    def report(self, pod: Object, phase: str, state: Object) -> None:
        [container] = pod["spec"]["containers"]
        about = {"name": container["name"], "image": container["image"], "imageID": "", "restartCount": 0}
        status = {
            "phase": phase,
            "containerStatuses": [about | {"ready": phase == "Running", "state": state}],
        }
        self.plane.request("PATCH", f"{PODS}/{pod['metadata']['name']}/status", {"status": status})

    def variable(self, pod: Object, entry: Object) -> str:
        if "value" in entry:
            return str(entry["value"])
        if secret := entry["valueFrom"].get("secretKeyRef"):
            data = self.plane.request("GET", f"/api/v1/namespaces/{NAMESPACE}/secrets/{secret['name']}")[
                "data"
            ]
            return base64.b64decode(data[secret["key"]]).decode()
        value: Any = pod
        for plain, quoted in re.findall(r"(\w+)|\['(.*)'\]", entry["valueFrom"]["fieldRef"]["fieldPath"]):
            value = value[plain or quoted]
        return str(value)

    def launch(self, pod: Object) -> None:
        spec, name = pod["spec"], pod["metadata"]["name"]
        [container] = spec["containers"]
        home, volumes = self.folder / name, {volume["name"]: volume for volume in spec["volumes"]}
        variables = {"PATH": os.environ["PATH"], "HOME": str(home), "KUBECONFIG": str(home / "no-account")}
        mounts = {}
        for mount in container["volumeMounts"]:
            folder = mounts[mount["mountPath"]] = home / mount["name"]
            folder.mkdir(parents=True)
            for source in volumes[mount["name"]].get("projected", {}).get("sources", []):
                if "serviceAccountToken" in source:
                    variables["KUBECONFIG"] = str(self.plane.kubeconfig_of(spec["serviceAccountName"]))
                elif "configMap" in source:
                    stored = self.plane.request("GET", f"{CONFIG_MAPS}/{source['configMap']['name']}") or {}
                    for key, encoded in stored.get("binaryData", {}).items():
                        (folder / key).write_bytes(base64.b64decode(encoded))

        def inside(text: str) -> str:
            text = re.sub(r"\$\((\w+)\)", lambda match: variables[match[1]], text)
            return next(
                (f"{to}{text[len(path) :]}" for path, to in mounts.items() if text.startswith(path)), text
            )

        variables |= {entry["name"]: inside(self.variable(pod, entry)) for entry in container["env"]}
        assert container["command"][0] == "tosac"
        command = [str(self.tosac), *map(inside, container["command"][1:])]
        # The tracker's Service has no address here, so a test may say where it is.
        command = [self.substitutes.get(word, word) for word in command]
        neighbours = [
            other for other, _ in self.running.values() if other["spec"]["nodeName"] == spec["nodeName"]
        ]
        self.shared_a_node |= bool(neighbours)
        with (home / "log").open("w") as log:
            process = subprocess.Popen(
                command, cwd=home, env=variables, stdout=log, stderr=log, process_group=0
            )
        self.running[name] = (pod, process)
        self.started.append(pod)
        self.report(pod, "Running", {"running": {}})
