"""Runs a study's batches, shared between ranks, and stores each sample as it finishes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from structlens_fast.feedback import Progress
from structlens_fast.storage.files import PathLike
from structlens_fast.storage.results_folder import Manifest, Record, Store
from structlens_fast.studies import ranks


def open_store(
    out: PathLike | None, kind: str, settings: dict[str, Any], count: int
) -> Store | None:
    if any(other != settings for other in ranks.gather(settings)):
        raise ValueError(
            "the ranks differ in their model, data or settings; to let each work alone, set "
            "STRUCTLENS_FAST_SHARE=0"
        )
    manifest = Manifest(kind, settings, count)
    return ranks.in_turn(lambda: None if out is None else Store.resume(out, manifest))


def run_batches(
    kind: str,
    settings: dict[str, Any],
    batches: Sequence[Sequence[int]],
    compute: Callable[[Sequence[int]], list[Record]],
    out: PathLike | None,
    progress: Progress,
) -> list[Record]:
    """One record per sample, in order, on every rank. What `out` holds is not run again."""
    count, (rank, size) = sum(map(len, batches)), ranks.world()
    store, mine = open_store(out, kind, settings, count), batches[rank::size]
    records: dict[int, Record] = {}
    for batch in mine:
        progress(kind, len(records), sum(map(len, mine)))
        if store and all(map(store.has, batch)):
            records |= {index: store.read(index) for index in batch}
            continue
        for index, record in zip(batch, compute(batch), strict=True):
            records[index] = record
            if store:
                store.write(index, record)
    progress(kind, len(records), len(records))
    records = {index: record for part in ranks.gather(records) for index, record in part.items()}
    for index, record in records.items():
        if store and rank == 0 and not store.has(index):  # the machines share no disk
            store.write(index, record)
    return [records[index] for index in range(count)]
