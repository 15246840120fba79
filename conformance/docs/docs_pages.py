"""Reads the fenced blocks of the project's Markdown pages."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES = [
    str(path.relative_to(ROOT))
    for pattern in ("*.md", "docs/*.md", "examples/*/*.md")
    for path in sorted(ROOT.glob(pattern))
]


@dataclass(frozen=True)
class Block:
    line: int
    language: str
    text: str

    def commands(self) -> list[str]:
        """Each on one line, with single spaces and no comment."""
        lines = self.text.replace("\\\n", " ").splitlines() if self.language == "sh" else []
        return [" ".join(words) for line in lines if (words := re.sub(r"(^|\s)# .*", "", line).split())]


def parse(markdown: str) -> list[Block]:
    fences = re.finditer(r"(?ms)^ *```(\w*)\n(.*?)^ *```$", markdown)
    return [Block(markdown.count("\n", 0, fence.start()) + 1, fence[1], fence[2]) for fence in fences]


def blocks(page: str) -> list[Block]:
    return parse((ROOT / page).read_text())


def commands(page: str) -> list[str]:
    return [command for block in blocks(page) for command in block.commands()]
