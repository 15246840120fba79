"""Every link between pages leads somewhere, and every page can be found from the README."""

import re
from pathlib import Path

from docs_pages import PAGES, ROOT


def prose(page: Path) -> str:
    return re.sub(r"(?ms)^ *```.*?^ *```$", "", page.read_text())


def links(page: Path) -> list[tuple[Path, str]]:
    """Each local link's file and anchor."""
    found = re.findall(r'(?:\]\(|src=")(?!\w+://)([^)"#]*)#?([^)"]*)', re.sub(r"`[^`\n]*`", "", prose(page)))
    return [((page.parent / file).resolve() if file else page, anchor) for file, anchor in found]


def anchors(page: Path) -> list[str]:
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_links_lead_somewhere() -> None:
    broken = [
        f"{page}: {file.name}#{anchor}"
        for page in PAGES
        for file, anchor in links(ROOT / page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert broken == []


def test_the_readme_lists_every_page() -> None:
    listed = {file for file, _ in links(ROOT / "README.md")}
    assert [page.name for page in (ROOT / "docs").glob("*.md") if page not in listed] == []
