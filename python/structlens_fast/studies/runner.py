"""Runs a study's batches, and stores each sample as it finishes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from structlens_fast.feedback import Progress
from structlens_fast.studies.files import PathLike
from structlens_fast.studies.store import Record, Store


def open_store(
    out: PathLike | None, kind: str, settings: dict[str, Any], count: int
) -> Store | None:
    return None if out is None else Store.resume(out, kind, settings, count)


def run_batches(
    kind: str,
    settings: dict[str, Any],
    batches: Sequence[Sequence[int]],
    compute: Callable[[Sequence[int]], list[Record]],
    out: PathLike | None,
    progress: Progress,
) -> list[Record]:
    """One record per sample, in order. Batches that `out` already holds are not run again."""
    count = sum(map(len, batches))
    store = open_store(out, kind, settings, count)
    records: dict[int, Record] = {}
    progress(kind, 0, count)
    for batch in batches:
        if store and all(map(store.has, batch)):
            records.update({index: store.read(index) for index in batch})
        else:
            for index, record in zip(batch, compute(batch), strict=True):
                records[index] = record
                if store:
                    store.write(index, record)
        progress(kind, len(records), count)
    return [records[index] for index in range(count)]
