"""The code in the README and the manual runs, and their links lead somewhere.

A page's Python blocks run top to bottom in one namespace, in an empty folder. A block is skipped
if the line above it is `<!-- not run -->`.
"""

import re
import sys
import textwrap
from pathlib import Path
from types import ModuleType
from urllib.parse import unquote, urlsplit

import pytest

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(
    r"(?P<skip>^ *<!-- not run -->\s*\n)?^ *```(?P<language>\w*).*\n(?P<code>(?:.*\n)*?) *``` *$",
    re.MULTILINE,
)
LINK = re.compile(r"\]\(([^)\s]+)|(?:src|href)=\"([^\"]+)\"")

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda path: path.stem)


def python_blocks(text):
    """Each block to run, after blank lines that make tracebacks show the page's line numbers."""
    return [
        "\n" * text.count("\n", 0, block.start("code")) + textwrap.dedent(block["code"])
        for block in FENCE.finditer(text)
        if block["language"] == "python" and not block["skip"]
    ]


def anchors(page):
    """The fragments that GitHub gives a page's headings."""
    headings = re.findall(r"^#+ +(.+)$", FENCE.sub("", page.read_text("utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", each.strip().lower()).replace(" ", "-") for each in headings}


def broken_links(page):
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", page.read_text("utf-8")))
    broken = []
    for link in map("".join, LINK.findall(prose)):
        parts = urlsplit(link)
        if parts.scheme:
            continue
        target = page.parent / unquote(parts.path) if parts.path else page
        names_heading = parts.fragment and target.suffix == ".md"
        if not target.exists() or (names_heading and parts.fragment not in anchors(target)):
            broken.append(link)
    return broken


@each_page
def test_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # A real module, so that the classes that a page defines can be pickled.
    module = ModuleType("manual_page")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    for block in python_blocks(page.read_text("utf-8")):
        exec(compile(block, str(page), "exec"), vars(module))


@each_page
def test_links_resolve(page):
    assert broken_links(page) == []


def test_only_python_blocks_that_are_not_marked_are_run():
    text = (
        "```python\na = 1\n```\n\n```toml\nb = 2\n```\n\n"
        "<!-- not run -->\n```python\nc = 3\n```\n\n- item\n  ```python\n  d = 4\n  ```\n"
    )
    assert python_blocks(text) == ["\na = 1\n", "\n" * 15 + "d = 4\n"]


def test_missing_files_and_headings_are_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# The `first` one\n[a](#the-first-one) [b](page.md#second) ![c](gone.png) `x[i](y)`\n"
    )
    assert broken_links(page) == ["page.md#second", "gone.png"]
