"""A report: one page, with its figures and tables, and the files that hold them."""

from __future__ import annotations

import base64
import html
import io
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from structlens_fast.report.exports import table_csv
from structlens_fast.report.tables import Table, shown
from structlens_fast.storage.files import PathLike, staged_file

_PAGES = jinja2.Environment(loader=jinja2.PackageLoader(__package__), autoescape=True)
_PAGES.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}


def _png(figure: Figure) -> str:
    data = io.BytesIO()
    figure.savefig(data, format="png", dpi=100)
    return "data:image/png;base64," + base64.b64encode(data.getvalue()).decode()


_PAGES.filters.update(shown=shown, png=_png)


@dataclass(frozen=True, repr=False)
class Report:
    """Everything that is drawn from one result.

    Attributes
    ----------
    figures : dict of matplotlib figures
    tables : dict of Table
        Each has `columns` and `rows`.
    summary : list of str
        The tables that a terminal shows.
    """

    title: str
    settings: dict[str, Any]
    figures: dict[str, Figure]
    tables: dict[str, Table]
    summary: list[str]
    template: str = "page.html"
    data: Any = None
    extra_files: dict[str, Callable[[], str]] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"Report({self.title!r}, figures={list(self.figures)}, tables={list(self.tables)})"

    def html(self) -> str:
        """One page that needs no network."""
        return _PAGES.get_template(self.template).render(vars(self))

    def _repr_html_(self) -> str:
        page = html.escape(self.html())
        style = "width:100%;height:900px;border:0"
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'

    def save(self, folder: PathLike, *, overwrite: bool = False) -> None:
        """Writes report.html, each figure as PNG and PDF, each table as CSV, and any trees."""
        root = Path(folder)
        # The byte-order mark is what makes Excel read a CSV file as UTF-8.
        files: dict[str, Any] = {
            **{
                f"{name}.{to}": figure
                for name, figure in self.figures.items()
                for to in ("png", "pdf")
            },
            **{f"tables/{name}.csv": "\ufeff" + table_csv(t) for name, t in self.tables.items()},
            **self.extra_files,
            "report.html": self.html,
        }
        if not overwrite and (taken := [name for name in files if (root / name).exists()]):
            raise FileExistsError(f"{root / taken[0]} already exists; choose a new folder")
        for name, content in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            with staged_file(root / name) as staging:
                if isinstance(content, Figure):
                    content.savefig(staging, format=name[-3:], dpi=110)
                else:
                    text = content() if callable(content) else content
                    staging.write_text(text, encoding="utf-8", newline="\n")
