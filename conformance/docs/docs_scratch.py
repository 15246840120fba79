"""A scratch checkout, and the files that each page assumes its reader has."""

import json
import os
import shutil
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import onnx
from docs_pages import ROOT
from generate_decoders import random_decoder
from PIL import Image
from tflite_builder import Graph, Signature, serialize

COPIED = ["benchmarks", "conformance", "docs", "examples", "python"]
DIGITS = "examples/digits"


class Scratch:
    """Its home folder is scratch too, and the command under test is first on its path."""

    def __init__(self, folder: Path, tosac: Path, shared: Path, cleanup: ExitStack) -> None:
        self.path, self.shared, self.cleanup = folder / "tosac", shared, cleanup
        for name in COPIED:
            shutil.copytree(
                ROOT / name, self.path / name, ignore=shutil.ignore_patterns("target", "*.so", "__pycache__")
            )
        shutil.copy(ROOT / "pytest.ini", self.path)
        for name in ("home", "bin"):
            (folder / name).mkdir()
        links = {"shared": shared, "bin/tosac": tosac, "tosac/target": ROOT / "target"}
        for name, source in (links | {"tosac/.venv": ROOT / ".venv"}).items():
            (folder / name).symlink_to(source)
        programs = [str(folder / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]]
        outside = ("TOSAC_DB", "XDG_", "GITHUB_", "GIT_")
        self.home = folder / "home"
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(outside)}
        self.env |= {"PATH": os.pathsep.join(programs), "TOSAC": str(tosac), "HOME": str(self.home)}

    def run(self, command: str, stdin: str = "") -> str:
        done = subprocess.run(
            ["bash", "-ec", command], cwd=self.path, env=self.env, input=stdin, capture_output=True, text=True
        )
        assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
        return done.stdout

    def write(self, name: str, text: str) -> None:
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        if text.startswith("#!"):
            path.chmod(0o755)

    def copy(self, source: str | Path, name: str) -> None:
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(self.path / source, self.path / name)


def a_model(scratch: Scratch) -> None:
    scratch.copy(f"{DIGITS}/digits.tflite", "model.tflite")


def an_onnx_model(scratch: Scratch) -> None:
    header = '<ir_version: 10, opset_import: ["" : 21]>'
    graph = "main (float[n, 3, h, w] x) => (float[n, 3, 1, 1] y) { y = GlobalMaxPool(x) }"
    onnx.save(onnx.parser.parse_model(f"{header} {graph}"), scratch.path / "model.onnx")
    np.save(scratch.path / "x.npy", np.ones((1, 3, 8, 8), np.float32))


def a_language_model(scratch: Scratch) -> None:
    random_decoder(scratch.path / "smol", "plain")


def pictures_and_arrays(scratch: Scratch) -> None:
    a_model(scratch)
    scratch.copy(f"{DIGITS}/labels.txt", "labels.txt")
    scratch.copy(f"{DIGITS}/seven.png", "validation/seven/0.png")
    Image.open(scratch.path / DIGITS / "seven.png").convert("RGB").save(scratch.path / "photo.jpg")
    graph, sample = Graph(), np.ones((2, 3), np.float32)
    graph.ending_in("ADD", [graph.input(sample, name=name) for name in "ab"], np.float32)
    (scratch.path / "pair.tflite").write_bytes(serialize(graph))
    for name in "ab":
        np.save(scratch.path / f"{name}.npy", sample)


def a_model_with_a_signature(scratch: Scratch) -> None:
    graph = Graph()
    image = graph.input(np.ones((1, 96, 96, 3), np.float32), name="image")
    graph.ending_in("RELU", [image], np.float32)
    encode = Signature("encode", {"image": image}, {"code": graph.outputs[0]})
    (scratch.path / "model.tflite").write_bytes(serialize(graph, signatures=[encode]))


def tosa_files(scratch: Scratch) -> None:
    a_model(scratch)
    for form in ("tosa", "mlir"):
        scratch.run(f"tosac compile model.tflite --emit {form} -o model.{form}")
    np.save(scratch.path / "x.npy", np.zeros((1, 28, 28, 1), np.int8))


def a_recurrent_model(scratch: Scratch) -> None:
    scratch.copy(scratch.shared / "models/wide/dtln_noise_suppression.tflite", "dtln.tflite")
    np.save(scratch.path / "frames.npy", np.zeros((3, 1, 1, 257), np.int8))


def a_board(scratch: Scratch) -> None:
    """QEMU's STM32F405, whose flash is at the page's address."""
    a_model(scratch)
    board = "qemu-system-arm -M netduinoplus2 -nodefaults -display none -nic none -semihosting"
    scratch.write("flash-and-run.sh", f'#!/bin/sh\nexec {board} -kernel "$1"\n')


def a_report(scratch: Scratch) -> None:
    a_model(scratch)
    report = (scratch.shared / "data/tt-metal/bh20_oft_integral_image_trace.csv").read_text()
    scratch.write("ops_perf_results.csv", report.replace("integral_image_start", "decode", 1))


def a_folder_of_models(scratch: Scratch) -> None:
    scratch.copy(f"{DIGITS}/digits.tflite", "models/digits.tflite")


def a_test(scratch: Scratch) -> None:
    body = "    assert (tosac.ops.mul(np.float32([2]), 3) == 6).all()\n"
    scratch.write("tests/test_matmul.py", f"import numpy as np\nimport tosac\ndef test_sizes():\n{body}")


class Slack(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.end_headers()


def a_project_that_got_slower(scratch: Scratch) -> None:
    """Twelve measured commits from v1.2 to main, a branch after them, and a webhook on loopback."""
    git = "git -c user.name=Test -c user.email=test@example.invalid"
    scratch.write("bench", "#!/bin/sh\ncat results.json\n")
    scratch.write("Makefile", ".PHONY: all bench\nall:\nbench:\n\t@./bench\n")
    scratch.run(f"{git} init --initial-branch=main")
    for day in range(1, 13):
        value = (100 if day < 7 else 150) + day % 3 / 10
        scratch.write("results.json", json.dumps([{"name": "log_sigmoid", "unit": "ns", "value": value}]))
        scratch.run(f"{git} add bench Makefile results.json; {git} commit -m 'Change {day}'")
        scratch.run(f"tosac track import results.json --date 2026-01-{day:02}")
    scratch.run(f"{git} tag v1.2 main~11; {git} switch -c feature; {git} commit --allow-empty -m Propose")

    server = scratch.cleanup.enter_context(HTTPServer(("127.0.0.1", 0), Slack))
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    scratch.cleanup.callback(server.shutdown)
    scratch.env |= {"URL": f"http://127.0.0.1:{server.server_port}", "NO_PROXY": "127.0.0.1"}


ASSUMED: dict[str, Callable[[Scratch], None]] = {
    "docs/cli.md": pictures_and_arrays,
    "docs/devices.md": a_board,
    "docs/generate.md": a_language_model,
    "docs/moving.md": an_onnx_model,
    "docs/onnx.md": an_onnx_model,
    "docs/profiling.md": a_report,
    "docs/recurrent.md": a_recurrent_model,
    "docs/sweeps.md": a_folder_of_models,
    "docs/tflite.md": a_model_with_a_signature,
    "docs/tosa.md": tosa_files,
    "docs/tracker.md": a_project_that_got_slower,
    "docs/ttperf.md": a_test,
}


def prepare(scratch: Scratch, page: str) -> None:
    """The README assumes nothing, and a page that is not listed only `model.tflite`."""
    if page != "README.md":
        ASSUMED.get(page, a_model)(scratch)
