"""A report: one page, with its figures and tables, and the files that hold them."""

from __future__ import annotations

import base64
import html
import io
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import jinja2
from matplotlib.figure import Figure

from structlens_fast._types import JsonObject, PathLike
from structlens_fast.report.exports import table_csv
from structlens_fast.report.figures import FILE_DPI
from structlens_fast.report.tables import Table, shown
from structlens_fast.storage.files import staged_file

_PAGE_DPI = 100
_PAGES = jinja2.Environment(loader=jinja2.PackageLoader(__package__), autoescape=True)
_PAGES.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}


def _png(figure: Figure) -> str:
    data = io.BytesIO()
    figure.savefig(data, format="png", dpi=_PAGE_DPI)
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
    settings: JsonObject
    figures: dict[str, Figure]
    tables: dict[str, Table]
    summary: list[str]
    template: str = "page.html"
    data: JsonObject | None = None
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
        contents = self._files()
        for name in contents:
            if not overwrite and (root / name).exists():
                raise FileExistsError(f"{root / name} already exists; choose a new folder")
        for name, content in contents.items():
            path = root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            with staged_file(path) as staging:
                if isinstance(content, Figure):
                    content.savefig(staging, format=path.suffix.lstrip("."), dpi=FILE_DPI)
                else:
                    staging.write_text(content(), encoding="utf-8", newline="\n")

    def _files(self) -> dict[str, Figure | Callable[[], str]]:
        files: dict[str, Figure | Callable[[], str]] = {}
        for name, figure in self.figures.items():
            files[f"{name}.png"] = figure
            files[f"{name}.pdf"] = figure
        for name, table in self.tables.items():
            files[f"tables/{name}.csv"] = partial(_excel_csv, table)
        return {**files, **self.extra_files, "report.html": self.html}


def _excel_csv(table: Table) -> str:
    """The byte-order mark is what makes Excel read a CSV file as UTF-8."""
    return "\ufeff" + table_csv(table)
