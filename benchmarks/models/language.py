"""Prints a table of `tosac generate` beside ONNX Runtime GenAI and llama.cpp, on one language model.

The runs take turns, each in a new process, and the best of each figure counts.
Needs Linux and onnxruntime-genai.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

# A model goes on repeating it, so no end token cuts a run short.
SENTENCE = "The river froze early that year, and the ferry stayed on the far bank until spring."
SHORT, USUAL, DEEP, NEW = 36, 300, 2000, 128

# A child's peak starts at its parent's size, so a small process does the measuring.
MEASURE = """import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print(time.perf_counter() - start, usage.ru_maxrss)
sys.exit(status != 0)"""

# Neither the time nor the memory of Python and its imports is counted.
GENAI = """import json, resource, sys, time
import numpy, onnxruntime_genai as genai
folder, text, new, threads = *sys.argv[1:3], *map(int, sys.argv[3:])
idle_kib, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
config = genai.Config(folder)
config.overlay(json.dumps({"model": {"decoder": {"session_options": {"intra_op_num_threads": threads}}}}))
model = genai.Model(config)
tokens, parameters = genai.Tokenizer(model).encode(text), genai.GeneratorParams(model)
parameters.set_search_options(max_length=len(tokens) + new, do_sample=False)
generator, loaded = genai.Generator(model, parameters), time.perf_counter()
generator.append_tokens(tokens)
generator.generate_next_token()
first = time.perf_counter()
while not generator.is_done():
    generator.generate_next_token()
end = time.perf_counter()
assert len(generator.get_sequence(0)) == len(tokens) + new
print(json.dumps([len(tokens) / (first - loaded), (new - 1) / (end - first), end - start, idle_kib]))"""


@dataclass
class Run:
    prompt_rate: float
    decoding_rate: float
    seconds: float
    peak_kib: int


@dataclass
class Prompt:
    text: str
    tokens: int


def measured(*command: object) -> tuple[Any, float, int]:
    """The JSON that a command prints, its time and its peak memory."""
    words = [sys.executable, "-I", "-S", "-c", MEASURE, *map(str, command)]
    done = subprocess.run(words, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{command[0]} failed: {done.stderr[-1000:]}")
    printed, seconds, peak = done.stdout.rsplit(maxsplit=2)
    return json.loads(printed), float(seconds), int(peak)


def generate(arguments: argparse.Namespace, text: str, *flags: str) -> tuple[Any, float, int]:
    return measured(
        arguments.tosac, "generate", arguments.folder, "--raw", "--json", "--prompt", text, *flags
    )


def run_tosac(arguments: argparse.Namespace, threads: int, prompt: Prompt, new: int) -> Run:
    reply, seconds, peak = generate(arguments, prompt.text, f"--max-tokens={new}", f"--threads={threads}")
    assert len(reply["tokens"]) == new
    return Run(reply["prompt_tokens_per_s"], reply["tokens_per_s"] or 0, seconds, peak)


def run_genai(arguments: argparse.Namespace, threads: int, prompt: Prompt, new: int) -> Run:
    figures, _, peak = measured(sys.executable, "-c", GENAI, arguments.folder, prompt.text, new, threads)
    prompt_rate, decoding_rate, seconds, idle = figures
    return Run(prompt_rate, decoding_rate, seconds, peak - idle)


def run_llama(arguments: argparse.Namespace, threads: int, prompt: Prompt, new: int) -> Run:
    """It feeds random tokens and chooses none. A rate is taken after its warm-up, and a start without."""
    command = [arguments.llama_bench, "-m", arguments.gguf, "-t", threads, "-r", 1, "-o", "json"]
    if new == 1:
        return Run(0, 0, *measured(*command, "-p", prompt.tokens, "-n", 0, "--no-warmup")[1:])
    reading = measured(*command, "-p", prompt.tokens, "-n", 0)[0][0]["avg_ts"] if prompt.tokens < DEEP else 0
    (writing,), seconds, peak = measured(*command, "-p", 0, "-n", new - 1, "-d", prompt.tokens)
    return Run(reading, writing["avg_ts"], seconds, peak)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="as GenAI's model builder writes it")
    parser.add_argument("--gguf", type=Path, help="the model for llama.cpp, which is left out without it")
    parser.add_argument("--llama-bench", default="llama-bench")
    parser.add_argument("--tosac", default=os.environ.get("TOSAC", "target/release/tosac"))
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()

    def prompt_of(tokens: int) -> Prompt:
        def repeated(count: int) -> Prompt:
            text = " ".join([SENTENCE] * count)
            return Prompt(text, len(generate(arguments, text, "--max-tokens=0")[0]["prompt_tokens"]))

        each = repeated(2).tokens - repeated(1).tokens
        return repeated(-(-tokens // each))

    short, usual, deep = map(prompt_of, (SHORT, USUAL, DEEP))
    runners: dict[str, Callable[..., Run]] = {"tosac": run_tosac, "GenAI": run_genai}
    runners |= {"llama.cpp": run_llama} if arguments.gguf else {}
    headings = [
        f"prompt of {usual.tokens}, tokens/s",
        "decoding, tokens/s",
        f"decoding after {deep.tokens:,}",
    ]
    headings += [f"start, {short.tokens} tokens and the first new one, s", "peak memory, MB"]
    print(f"| | threads | {' | '.join(headings)} |\n|---|{'--:|' * 6}")
    for threads in arguments.threads:
        rounds: dict[str, list[list[Run]]] = {name: [] for name in runners}
        for _ in range(arguments.rounds):
            for name, runner in runners.items():
                run = partial(runner, arguments, threads)
                rounds[name].append([run(short, 1), run(usual, NEW), run(deep, NEW)])
                time.sleep(0.3)
        for name, runs in rounds.items():
            starts, usuals, deeps = zip(*runs, strict=True)
            cells = [
                f"{max(it.prompt_rate for it in usuals):,.0f}",
                f"{max(it.decoding_rate for it in usuals):,.0f}",
                f"{max(it.decoding_rate for it in deeps):,.0f}",
                f"{min(it.seconds for it in starts):.2f}",
                f"{min(it.peak_kib for it in usuals) * 1024 / 1e6:,.0f}",
            ]
            print(f"| {name} | {threads} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
