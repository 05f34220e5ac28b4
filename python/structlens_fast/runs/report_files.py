"""Write a report's files, and list them, so that a later one replaces only those."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from structlens_fast.about import PROGRAM, WRITTEN_BY
from structlens_fast.runs.atomic_write import (
    matching_files,
    read_marker,
    refuse_foreign,
    staged_file,
    write_json,
)

FORMAT_VERSION = 1
PAGE = "report.html"
LISTING = ".report-files.json"
_END_OF_OUR_TITLE = f" - {PROGRAM}</title>".encode()


def report_files(folder: Path, usual_patterns: Iterable[str]) -> list[Path]:
    """Find the files that a report wrote in `folder`.

    Early reports left no listing. If the page is ours, the `usual_patterns` stand in for one.
    """
    listed = read_marker(folder / LISTING).get("files")
    if isinstance(listed, list):
        # Starting from what the folder holds, an edited list cannot reach outside it.
        names = {LISTING, *map(str, listed)}
        present = matching_files(folder, ["*", "*/*"])
        return [path for path in present if path.relative_to(folder).as_posix() in names]
    page = folder / PAGE
    if page.is_file() and _END_OF_OUR_TITLE in page.read_bytes():
        return matching_files(folder, {PAGE, *usual_patterns})
    return []


def write_report(
    folder: Path, contents: Mapping[str, bytes | Callable[[], str]], overwrite: bool
) -> None:
    """Write each file by its name. A text is made only when its turn comes."""
    own = set(report_files(folder, contents))
    for name in contents:
        if not overwrite and (folder / name).exists():
            raise FileExistsError(f"{folder / name} already exists; choose a new folder")
        refuse_foreign(folder / name, own)

    # The listing goes first, so that an interrupted report can be written again.
    folder.mkdir(parents=True, exist_ok=True)
    names = sorted({*contents, *(path.relative_to(folder).as_posix() for path in own)})
    with staged_file(folder / LISTING) as staging:
        listing = {"format_version": FORMAT_VERSION, "written_by": WRITTEN_BY, "files": names}
        write_json(staging, listing)
    for name, content in contents.items():
        path = folder / name
        path.parent.mkdir(exist_ok=True)
        with staged_file(path) as staging:
            staging.write_bytes(content if isinstance(content, bytes) else content().encode())
