"""Calls a study for a command, with the options that all commands share."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from structlens_fast._types import JsonObject
from structlens_fast.cli import output
from structlens_fast.cli.options import Common
from structlens_fast.studies.base import Result

R = TypeVar("R")


def call(study: Callable[..., R], *arguments: object, common: Common, **options: object) -> R:
    """Call `study` with the device, dtype and threads of `common`, and show its progress."""
    with output.progress_bars() as progress:
        return study(
            *arguments, threads=common.threads, progress=progress, **common.loading, **options
        )


def call_and_publish(
    study: Callable[..., Result],
    *arguments: object,
    out: Path | None,
    common: Common,
    report_options: JsonObject | None = None,
    **options: object,
) -> None:
    """Run a study in the folder `out`, or in a new one. Then write and print its report."""
    with output.results_folder(out) as folder:
        result = call(study, *arguments, common=common, out=folder, **options)
    output.publish(result, folder, common.as_json, **(report_options or {}))
