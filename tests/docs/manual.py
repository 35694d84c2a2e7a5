"""The fenced blocks of README.md, CONTRIBUTING.md and docs/, for the tests that run them.

Usage: manual.py TEMPLATE OUTPUT, which puts each block named between two @ in its place.
"""

import re
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
TOP_PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md"]
PAGES = {page.name: page for page in [*TOP_PAGES, *sorted(ROOT.glob("docs/*.md"))]}
FENCED = re.compile(r"^ *```(\S*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
# A test claims a block by calling `block` with two literals.
CLAIM = re.compile(r'\bblock\(\s*"([^"]+)",\s*"([^"]+)",?\s*\)')


class Block(NamedTuple):
    page: str
    language: str
    text: str


def blocks(page: str) -> list[Block]:
    return [Block(page, *found) for found in FENCED.findall(PAGES[page].read_text("utf-8"))]


def block(page: str, words: str) -> str:
    """The one block of that page that has those words."""
    found = [each.text for each in blocks(page) if words in each.text]
    assert len(found) == 1, f"{len(found)} blocks of {page} have {words!r}"
    return found[0]


def assert_shows(shown: str, output: str, varying: str = "(?!)") -> None:
    """`...` stands for any text, and what matches `varying` may differ."""
    shown, output = (re.sub(varying, "?", text) for text in (shown, output))
    pattern = ".*".join(map(re.escape, shown.replace("\n...\n", "\n...").split("...")))
    assert re.fullmatch(pattern, output, re.DOTALL), f"the manual has\n{shown}\nfor\n{output}"


if __name__ == "__main__":
    template, output = map(Path, sys.argv[1:])
    filled = re.sub(f"@{CLAIM.pattern}@", lambda m: block(m[1], m[2]), template.read_text("utf-8"))
    output.write_text(filled, "utf-8")
