"""Gets tosac and its peers ready for one model, and times them in turns."""

import contextlib
import hashlib
import json
import os
import resource
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from cases import Case, Result, agreement
from peers import PEERS, megabytes, processor_s

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
TOSAC = os.environ.get("TOSAC", str(ROOT / "target/release/tosac"))
CONVERSIONS = ROOT / "target/peer-models"
PATIENCE_S = 300
TURNS = 8


class Failed(Exception):
    """A peer cannot run a model."""


@dataclass(frozen=True)
class Entrant:
    figures: Result
    turn: Callable[[float], float]
    """Runs for some seconds, and gives the microseconds of the fastest run."""


Entry = contextlib.AbstractContextManager[Entrant]


def failure(status: int, log: str) -> Failed:
    if status < 0:
        return Failed(f"ended by signal {-status}")
    complaints = [line for line in log.splitlines() if "rror" in line or "xception" in line]
    named = next((line for line in complaints if not line.startswith((" ", "WARNING"))), "failed")
    return Failed(" ".join(word for word in named.split() if "/" not in word)[:120])


def call(*command: object, environment: dict[str, str] | None = None) -> str:
    words = [str(word) for word in command]
    try:
        done = subprocess.run(words, capture_output=True, text=True, timeout=PATIENCE_S, env=environment)
    except subprocess.TimeoutExpired:
        raise Failed(f"no result in {PATIENCE_S} s") from None
    if done.returncode:
        raise failure(done.returncode, done.stderr)
    return done.stdout


def converted(model: Path, form: str, folder: Path) -> Path:
    if model.suffix == f".{form}":
        return model
    path = folder / f"{hashlib.sha256(model.read_bytes()).hexdigest()[:16]}.{form}"
    folder.mkdir(parents=True, exist_ok=True)
    if not path.exists():
        try:
            call(sys.executable, HERE / "convert.py", model, path)
        except Failed as cause:
            raise Failed(f"conversion: {cause}") from None
    return path


@contextlib.contextmanager
def tosac(case: Case, program: str, *flags: str) -> Iterator[Entrant]:
    environment = {**os.environ, "TOSAC_CACHE_DIR": str(case.scratch / "cache")}
    common = [str(case.model), *case.flags, *flags]
    for number, value in enumerate(case.inputs):
        np.save(case.scratch / f"in{number}.npy", value)
        common.append(f"--input={case.scratch}/in{number}.npy")
    command = [program, "bench", *common, "--json"]
    start = processor_s(resource.RUSAGE_CHILDREN)
    with subprocess.Popen([*command, "--seconds=0"], stdout=subprocess.DEVNULL, env=environment) as cold:
        peak_mb = 0.0
        while cold.poll() is None:
            peak_mb = max(peak_mb, megabytes(cold.pid, "VmHWM"))
            time.sleep(0.002)
    compile_s = processor_s(resource.RUSAGE_CHILDREN) - start

    def bench(seconds: float) -> Result:
        return dict(json.loads(call(*command, f"--seconds={seconds}", environment=environment)))

    call(program, "run", *common, "--output-dir", case.scratch / "out", environment=environment)
    figures = {
        "compile_s": compile_s,
        "peak_mb": peak_mb,
        "version": f"{call(program, '--version').split()[-1]} ({bench(0)['target']})",
        **agreement(case, [np.load(path) for path in (case.scratch / "out").iterdir()]),
    }
    yield Entrant(figures, lambda seconds: bench(seconds)["min_us"])


@contextlib.contextmanager
def peer(case: Case, name: str, threads: int = 1, conversions: Path = CONVERSIONS) -> Iterator[Entrant]:
    """The peer's process sleeps between its turns."""
    model = converted(case.model, PEERS[name].form, conversions)
    inputs, outputs, log = (case.scratch / f"{name}-{part}" for part in ("in.npz", "out.npz", "log"))
    np.savez(inputs, *case.inputs)
    command = map(str, [sys.executable, HERE / "peers.py", name, model, inputs, outputs, threads])
    pipe = subprocess.PIPE
    with (
        log.open("w") as errors,
        subprocess.Popen([*command], 0, stdin=pipe, stdout=pipe, stderr=errors, process_group=0) as process,
    ):

        def answer(question: str) -> bytes:
            assert process.stdin and process.stdout
            with contextlib.suppress(BrokenPipeError):
                process.stdin.write(question.encode())
            if not select.select([process.stdout], [], [], PATIENCE_S)[0]:
                raise Failed(f"no result in {PATIENCE_S} s")
            if line := process.stdout.readline():
                return line
            raise failure(process.wait(), log.read_text(errors="replace"))

        try:
            figures = {**json.loads(answer("")), **agreement(case, list(np.load(outputs).values()))}
            yield Entrant(figures, lambda seconds: float(answer(f"{seconds}\n")))
        finally:
            # With any compiler that it has started.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def race(entries: Mapping[str, Entry], seconds: float) -> dict[str, Result]:
    """Each one's figures, or why it failed. With turns, a slow moment of the machine slows all alike."""
    results: dict[str, Result] = {}
    entrants: dict[str, Entrant] = {}
    with contextlib.ExitStack() as stack:
        for name, entry in entries.items():
            try:
                entrants[name] = stack.enter_context(entry)
                results[name] = {"us": float("inf"), **entrants[name].figures}
            except Failed as cause:
                results[name] = {"failed": str(cause)}
        for name in [*entrants] * TURNS:
            try:
                if "us" in results[name]:
                    results[name]["us"] = min(results[name]["us"], entrants[name].turn(seconds / TURNS))
            except Failed as cause:
                results[name] = {"failed": str(cause)}
    return results
