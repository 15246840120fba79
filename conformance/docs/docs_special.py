"""The documented commands that the quick test does not run, and what is done about each."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Long:
    """A long test runs it, with these words added."""

    added: str = ""


@dataclass(frozen=True)
class RunBy:
    """Another test runs it, on a device, cluster or environment that it sets up."""

    file: str
    test: str


@dataclass(frozen=True)
class NotRun:
    reason: str


INSTALL = RunBy("python/test_python_install.py", "test_an_install_classifies_the_example")
CLUSTER = RunBy(
    "cluster/test_cluster_control_plane.py", "test_eight_shards_over_four_nodes_agree_with_a_local_sweep"
)

# The first pattern that matches the start of a command counts.
SPECIAL: dict[str, Long | RunBy | NotRun] = {
    r"cargo install .*--path": RunBy("docs/test_docs_commands.py", "test_cargo_installs_the_command"),
    r"pip install (\.|\"tosac @ git\+URL\")$": INSTALL,
    r"maturin build --release$": INSTALL,
    r"tosac .*--device ssh://": RunBy(
        "devices/test_devices_launcher.py", "test_a_remote_device_runs_checks_and_times"
    ),
    r"tosac track serve$": RunBy("track/test_track_server.py", "test_the_upload_api"),
    r"tosac sweep run .*--cluster": CLUSTER,
    r"kubectl apply -f deploy/kubernetes/": CLUSTER,
    r"python -m onnxruntime_genai.models.builder ": RunBy(
        "generate/test_generate_published.py", "test_smollm2"
    ),
    # These are tests themselves, so it is enough that they find some.
    r"(\w+=\S+ )*pytest ": Long("--collect-only -q"),
    r"\. \.venv/bin/activate$": Long(),
    r"cargo build ": Long(),
    r"python benchmarks/elementwise.py$": Long("--dtype int8"),
    r"python conformance/elementwise/eltwise_table.py$": Long(),
    r"python benchmarks/operators.py$": Long("'RESHAPE *' | grep 'of 1 cases'"),
    r"python3 -m venv peers ": Long(),
    r"peers/bin/python benchmarks/models/public.py$": Long("--seconds 0.1 'face_detection*' ocr_angle"),
    r"podman build ": NotRun("it needs a container engine and a registry"),
}

# Other commands must be of these programs, and must name no other machine.
QUICK = r"(\w+=\S+ )*(tosac|mkdir|source|python python/scripts/ops_stub.py)\b(?!.*(://|--cluster))"


def treatment(command: str) -> Long | RunBy | NotRun | None:
    return next((how for pattern, how in SPECIAL.items() if re.match(pattern, command)), None)


def is_quick(command: str) -> bool:
    return treatment(command) is None and re.match(QUICK, command) is not None
