"""Devices of our own to launch on: a real sshd on loopback, and a stand-in for adb."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

UNPRIVILEGED = 65534

ADB = """#!/bin/bash
# Takes `-s SERIAL shell -T COMMAND`, as adb does, and runs the command here. Its output comes through a
# relay that stands for the cable: once that is gone, adb ends with 255.
[ "$2" = phone ] || {{ echo "adb: device '$2' not found" >&2; exit 1; }}
[ "$3 $4" = "shell -T" ] || exit 1
exec 3< <(TMPDIR={storage} exec sh -c "$5" 2>&1)
shell=$!
sh -c 'echo $$ >{link}; exec cat' <&3 || exit 255
wait $shell
"""


@dataclass(frozen=True)
class Remote:
    name: str
    """The value of `--device`."""
    storage: Path
    """Where the runner is put."""
    link: Path
    """Holds the id of the process that carries the present connection."""


def find_sshd(root: Path) -> Path:
    candidates = [Path(os.environ.get("SSHD", "")), root / ".venv/sshd/usr/sbin/sshd", Path("/usr/sbin/sshd")]
    found = next((path for path in candidates if path.is_file()), None)
    return found or pytest.fail("no sshd: run `.ci/run setup`, or set SSHD")


@pytest.fixture(scope="session")
def ssh(root):
    """It never runs as root. nss_wrapper gives it an account that exists nowhere else."""
    with (
        tempfile.TemporaryDirectory() as name,
        socket.socket() as probe,
        pytest.MonkeyPatch.context() as patch,
    ):
        home, user = Path(name), os.geteuid() or UNPRIVILEGED
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
        probe.close()
        for key in ("host_key", "user_key"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", home / key], check=True)
        (home / "storage").mkdir()
        files = {
            "passwd": f"board:x:{user}:{user}::{home}:{home}/shell",
            "group": f"board:x:{user}:",
            "shell": f'#!/bin/sh\necho $PPID >{home}/link\nTMPDIR={home}/storage exec sh "$@"',
            "known_hosts": f"[127.0.0.1]:{port} {(home / 'host_key.pub').read_text()}",
            "config": f"ListenAddress 127.0.0.1:{port}\nHostKey {home}/host_key\n"
            "PidFile none\nStrictModes no\n"
            f"AuthorizedKeysFile {home}/user_key.pub\nPasswordAuthentication no\nDisableForwarding yes",
        }
        for file, text in files.items():
            (home / file).write_text(text + "\n")
        (home / "shell").chmod(0o755)
        shutil.copy(find_sshd(root), home / "sshd")
        for path in [home, *home.iterdir()]:
            os.chown(path, user, -1)

        accounts = {"NSS_WRAPPER_PASSWD": f"{home}/passwd", "NSS_WRAPPER_GROUP": f"{home}/group"}
        identity = {"user": user, "group": user, "extra_groups": []} if os.geteuid() == 0 else {}
        command = [home / "sshd", "-D", "-E", home / "log", "-f", home / "config"]
        with subprocess.Popen(
            command, env={"LD_PRELOAD": "libnss_wrapper.so", **accounts}, **identity
        ) as server:
            while not (home / "log").exists() or "listening" not in (home / "log").read_text():
                assert server.poll() is None, "sshd did not start"
                time.sleep(0.02)
            options = f"-F none -i {home}/user_key -oIdentityAgent=none -oKexAlgorithms=curve25519-sha256"
            patch.setenv("TOSAC_SSH", f"ssh {options} -oUserKnownHostsFile={home}/known_hosts")
            yield Remote(f"ssh://board@127.0.0.1:{port}", home / "storage", home / "link")
            server.terminate()


@pytest.fixture
def adb(tmp_path, monkeypatch):
    remote = Remote("adb://phone", tmp_path / "storage", tmp_path / "link")
    remote.storage.mkdir()
    (tmp_path / "adb").write_text(ADB.format(storage=remote.storage, link=remote.link))
    (tmp_path / "adb").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    return remote


@pytest.fixture(params=["ssh", "adb"])
def remote(request):
    return request.getfixturevalue(request.param)
