"""Runs what the pages tell their reader to type."""

import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest
from docs_pages import PAGES, ROOT, blocks, commands, parse
from docs_scratch import Scratch, prepare
from docs_special import SPECIAL, Long, RunBy, is_quick, treatment

EXAMPLE = "examples/digits/digits.tflite"
COMMANDS = [command for page in PAGES for command in commands(page)]


@pytest.fixture
def scratch(tmp_path: Path, tosac: os.PathLike[str], shared: Path) -> Iterator[Scratch]:
    with ExitStack() as cleanup:
        yield Scratch(tmp_path, Path(tosac), shared, cleanup)


def unaccounted(markdown: str) -> list[str]:
    found = []
    for block in parse(markdown):
        if block.language not in ("sh", "python", "rust", "c", "toml", "json", "text"):
            found.append(f"line {block.line}: label the fence `sh` for commands, or `text` for output")
        new = [command for command in block.commands() if not (is_quick(command) or treatment(command))]
        found += [f"line {block.line}: no test runs `{command}`; see docs_special.py" for command in new]
    return found


def test_every_command_is_accounted_for() -> None:
    assert [f"{page}, {fault}" for page in PAGES for fault in unaccounted((ROOT / page).read_text())] == []


def test_a_new_command_is_noticed() -> None:
    assert unaccounted("```sh\ntosac doctor  # runs\n```\n") == []
    for text in ("sh\nmake install", "sh\ntosac run m --device adb://phone", "\ntosac doctor"):
        assert len(unaccounted(f"```{text}\n```\n")) == 1


@pytest.mark.parametrize("pattern", SPECIAL)
def test_a_special_case_is_still_true(pattern: str) -> None:
    matches = [command for command in COMMANDS if re.match(pattern, command)]
    assert matches, "no page has such a command"
    paths = re.findall(r"\b(?:benchmarks|conformance|crates|deploy)/\S+", " ".join(matches))
    assert [path for path in paths if not (ROOT / path).exists()] == []
    if isinstance(how := SPECIAL[pattern], RunBy):
        assert f"def {how.test}(" in (ROOT / "conformance" / how.file).read_text()


@pytest.mark.parametrize("page", [page for page in PAGES if any(map(is_quick, commands(page)))])
def test_quick_commands(page: str, scratch: Scratch) -> None:
    prepare(scratch, page)
    for command in filter(is_quick, commands(page)):
        scratch.run(command)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(b.language == "python" for b in blocks(page))]
)
def test_python_examples(page: str, scratch: Scratch) -> None:
    prepare(scratch, page)
    scratch.run("python -W error -", "".join(b.text for b in blocks(page) if b.language == "python"))


def test_the_readme_shows_what_its_first_commands_print(scratch: Scratch) -> None:
    typed, printed, *_ = blocks("README.md")
    assert scratch.run(typed.commands()[-1]) == printed.text


def test_bash_completes_commands_flags_and_values(scratch: Scratch) -> None:
    def offers(*words: str) -> list[str]:
        call = f"COMP_WORDS=({' '.join(words)}); COMP_CWORD={len(words) - 1}"
        call += f"; _tosac tosac {words[-1]} {words[-2]}"
        return scratch.run(f"source <(tosac completions bash); {call}; echo ${{COMPREPLY[@]}}").split()

    assert offers("tosac", "ins") == ["inspect"]
    assert offers("tosac", "track", "bis") == ["bisect"]
    assert offers("tosac", "run", "--keep") == ["--keep-state"]
    assert offers("tosac", "compile", "--emit", "l") == ["loops", "lib"]


def test_the_release_archive_holds_a_working_command(scratch: Scratch) -> None:
    # Compressing the binary itself would take seconds.
    scratch.write("wrapper", '#!/bin/sh\nexec "$TOSAC" "$@"\n')
    scratch.run(f"'{ROOT}/.github/archive' ./wrapper some-target dist; tar -xzf dist/*-some-target.tar.gz")
    (folder,) = scratch.path.glob("tosac-*-some-target")
    assert "agrees" in scratch.run(f"./{folder.name}/tosac check {EXAMPLE}")
    scripts = {path.name: "keep-state" in path.read_text() for path in (folder / "completions").iterdir()}
    assert scripts == {"tosac.bash": True, "_tosac": True, "tosac.fish": True}


def long_commands(page: str) -> list[str]:
    return [f"{line} {how.added}" for line in commands(page) if isinstance(how := treatment(line), Long)]


@pytest.mark.long
@pytest.mark.parametrize("page", [page for page in PAGES if long_commands(page)])
def test_long_commands(page: str, scratch: Scratch) -> None:
    # cargo and pip keep their toolchains and settings there.
    scratch.env["HOME"] = os.environ["HOME"]
    for command in long_commands(page):
        scratch.run(f"cd '{ROOT}'; {command}" if re.search(r"\bcargo ", command) else command)


@pytest.mark.long
def test_cargo_installs_the_command(tmp_path: Path) -> None:
    (install,) = {command for command in COMMANDS if command.startswith("cargo install")}
    env = os.environ | {"CARGO_INSTALL_ROOT": str(tmp_path)}
    subprocess.run(["bash", "-c", install], cwd=ROOT, env=env, check=True)
    assert "agrees" in subprocess.check_output([tmp_path / "bin/tosac", "check", ROOT / EXAMPLE], text=True)
