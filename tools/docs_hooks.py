"""MkDocs hooks that fill the reference pages from the package itself."""

from __future__ import annotations

import subprocess
import sys

from mkdocs.structure.pages import Page

TYPER_DOCS = ["structlens_fast.cli.app", "utils", "docs", "--name", "structlens-fast"]


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    if page.file.src_uri != "reference/commands.md":
        return markdown
    generated = subprocess.check_output([sys.executable, "-m", "typer", *TYPER_DOCS], text=True)
    _title, _, body = generated.partition("\n")
    return f"{markdown}\n{body}"
