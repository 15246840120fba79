"""Prints a table of tosac and XNNPACK on one thread and on several.

The runs take turns, so that a busy moment slows all alike. The ceiling is what the cores give to as many
independent single-threaded runs at once, which share only the caches and the memory.
"""

import argparse
import json
import statistics
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from ai_edge_litert import interpreter
from cases import make_input, model_files
from entrants import TOSAC, call
from peers import PEERS, fastest_us
from report import figure, table


def tosac_us(model: Path, threads: int, copies: int, arguments: argparse.Namespace) -> float:
    """The time for each result, from the slowest of `copies` processes at once."""
    command = [
        arguments.tosac,
        "bench",
        model,
        f"--threads={threads}",
        f"--seconds={arguments.seconds}",
        "--json",
    ]
    with ThreadPoolExecutor(copies) as pool:
        printed = pool.map(lambda _: call(*command), range(copies))
    return float(max(json.loads(text)["min_us"] for text in printed) / copies)


def xnnpack_us(model: Path, threads: int, arguments: argparse.Namespace) -> float:
    details, rng = interpreter.Interpreter(str(model)).get_input_details(), np.random.default_rng(0)
    inputs = [make_input(detail["shape"], np.dtype(detail["dtype"]), rng) for detail in details]
    return fastest_us(PEERS["xnnpack"].load(model, [], threads, interpreter).bind(inputs), arguments.seconds)


def measure(model: Path, arguments: argparse.Namespace) -> list[float]:
    runs: list[Callable[[], float]] = [
        lambda: tosac_us(model, 1, 1, arguments),
        lambda: tosac_us(model, arguments.threads, 1, arguments),
        lambda: tosac_us(model, 1, arguments.threads, arguments),
        lambda: xnnpack_us(model, 1, arguments),
        lambda: xnnpack_us(model, arguments.threads, arguments),
    ]
    rounds = [[run() for run in runs] for _ in range(arguments.rounds)]
    return [min(times) for times in zip(*rounds, strict=True)]


def markdown(times: dict[str, list[float]], threads: int) -> str:
    ratios = {
        name: [one / many, one / copies, peer_one / one, peer_many / many]
        for name, (one, many, copies, peer_one, peer_many) in times.items()
    }
    rows = [[name, *map(figure, times[name][:2]), *(f"{it:.2f}x" for it in ratios[name])] for name in times]
    means = [f"{statistics.geometric_mean(column):.2f}x" for column in zip(*ratios.values(), strict=True)]
    header = [
        "model",
        "1 thread, us",
        f"{threads} threads, us",
        "gain",
        "ceiling",
        "lead on 1",
        f"lead on {threads}",
    ]
    return table(header, [*rows, ["geometric mean", "", "", *means]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, help="files or folders")
    parser.add_argument("--tosac", default=TOSAC)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.2, help="of timing, in each turn")
    arguments = parser.parse_args()
    files = model_files(arguments.models)
    print(markdown({model.stem: measure(model, arguments) for model in files}, arguments.threads))


if __name__ == "__main__":
    main()
