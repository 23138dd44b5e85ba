"""An MkDocs hook that adds the API reference and a page for each example.

The reference has the names that the packages' `__init__.pyi` stubs list, so it cannot go stale.
"""

import ast
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).resolve().parents[1]
EXAMPLE_LINK = re.compile(r"\]\(\.\./(examples/\w+)\.py\)")


def reference_pages(package: str = "neurometa") -> dict[str, str]:
    """By module name, the page of a package and those of the modules that it lists."""
    stub = ROOT.joinpath(*package.split("."), "__init__.pyi")
    page = f"# `{package}`\n\n::: {package}\n    options:\n      show_root_heading: false\n"
    if not stub.exists():
        return {package: page}
    pages = {package: f"{page}      members: false\n"}
    for line in ast.parse(stub.read_text("utf-8")).body:
        if isinstance(line, ast.ImportFrom):
            name = f"{package}.{line.names[0].name}"
            if line.module is None:
                pages |= reference_pages(name)
            else:
                pages[package] += f"\n::: {name}\n"
    return pages


def example_pages() -> dict[str, str]:
    return {
        path.stem: f"# `{path.name}`\n\n````python\n{path.read_text('utf-8')}````\n"
        for path in sorted((ROOT / "examples").glob("*.py"))
    }


def on_files(files: Files, config: MkDocsConfig) -> None:
    for folder, pages in {"reference": reference_pages(), "examples": example_pages()}.items():
        paths = {name: f"{folder}/{name}.md" for name in pages}
        for name, path in paths.items():
            files.append(File.generated(config, path, content=pages[name]))
        config.nav.append({folder.title(): [{name: path} for name, path in paths.items()]})


def on_page_markdown(markdown: str, **_: object) -> str:
    """Links to the examples' files, which work in a clone, lead to their pages on the site."""
    return EXAMPLE_LINK.sub(r"](\1.md)", markdown)
