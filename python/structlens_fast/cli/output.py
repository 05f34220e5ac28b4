"""Results go to standard output, and progress to standard error."""

from __future__ import annotations

import itertools
import json
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import rich.box
import rich.progress
import rich.table
from rich.console import Console
from rich.text import Text

from structlens_fast.feedback import Progress
from structlens_fast.report.tables import Table, printable, shown
from structlens_fast.studies import ranks


def say(message: str) -> None:
    if ranks.world()[0] == 0:
        print(message, file=sys.stderr)


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """Bars on a terminal; in a log, a line every ten seconds."""
    console, tasks, due = Console(stderr=True), {}, time.monotonic()
    bars = rich.progress.Progress(
        console=console, transient=True, disable=not console.is_terminal or ranks.world()[0] > 0
    )

    def update(stage: str, done: int, total: int) -> None:
        nonlocal due
        if stage not in tasks:
            tasks[stage] = bars.add_task(stage)
        bars.update(tasks[stage], completed=done, total=total)
        if not console.is_terminal and time.monotonic() >= due and stage != "layers":
            say(f"{stage}: {done} of {total}")
            due = time.monotonic() + 10

    with bars:
        yield update


def unused_path(stem: str, suffix: str = "") -> Path:
    paths = (Path(f"{stem}-{n}".removesuffix("-1") + suffix) for n in itertools.count(1))
    return next(path for path in paths if not path.exists())


@contextmanager
def results_folder(out: Path | None) -> Iterator[Path]:
    """`out`, or the first unused default name. After Ctrl-C, says how to go on."""
    folder = out or ranks.gather(unused_path("structlens-results"))[0]
    try:
        yield folder
    except KeyboardInterrupt:
        say(f"Interrupted. Repeat the command with --out {folder} to resume.")
        raise


def _plain(value: Any) -> Text:
    """No markup and no control characters from users' text."""
    return Text(printable(shown(value)))


def print_tables(tables: Iterable[Table]) -> None:
    console = Console(width=None if sys.stdout.isatty() else 200)
    for table in tables:
        grid = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False)
        for index, column in enumerate(table.columns):
            words = any(isinstance(row[index], str) for row in table.rows)
            grid.add_column(_plain(column), justify="left" if words else "right", overflow="fold")
        for row in table.rows:
            grid.add_row(*map(_plain, row))
        console.print(_plain(table.title), style="bold")
        console.print(grid)
        console.print(_plain(table.note), end="\n\n" if table.note else "\n", style="dim")


def print_json(content: Any) -> None:
    """Strict JSON: what is undefined becomes null."""
    loose = json.dumps(content, default=lambda v: v.tolist() if hasattr(v, "tolist") else str(v))
    print(json.dumps(json.loads(loose, parse_constant=lambda _: None)))


def publish(result: Any, folder: Path | None, as_json: bool, **options: Any) -> None:
    """Writes a result's report into its own folder, and prints the main tables."""
    if ranks.world()[0] > 0:
        return
    from structlens_fast.report.build import build_report

    with progress_bars() as progress:
        report = build_report(result, progress=progress, **options)
    if folder:
        report.save(folder, overwrite=True)
    if as_json:
        names = [name for name in report.tables if name in (*report.summary, "scores", "questions")]
        tables = {name: report.tables[name].records() for name in names}
        arrays = {n: getattr(result, n) for n in ("influence", "similarity") if hasattr(result, n)}
        print_json({"folder": folder, "settings": report.settings, **tables, **arrays})
    else:
        print_tables(report.tables[name] for name in report.summary)
    if folder:
        say(f"Results are in {folder}; open {folder / 'report.html'}")
