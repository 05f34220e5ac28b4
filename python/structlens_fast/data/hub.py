"""Reads the items of a data set on the hub, named hf:NAME[:CONFIG[:SPLIT]]."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from structlens_fast._types import JsonObject
from structlens_fast.about import needs_extra
from structlens_fast.data.items import Item
from structlens_fast.data.records import to_items
from structlens_fast.feedback import notice

HUB_PREFIX = "hf:"
MAX_HUB_CHARACTERS = 100_000_000
_LONGEST_CAUSE = 300  # characters, in a message


def read_hub(name: str, seed: int) -> tuple[list[Item], list[Item]]:
    """The items, and those of the dev split if there is one."""
    with needs_extra("eval"):
        import datasets

    repository, _, rest = name.removeprefix(HUB_PREFIX).partition(":")
    config, _, split = rest.partition(":")
    try:
        splits = datasets.load_dataset(repository, config or None, streaming=True)
    except Exception as error:  # datasets and the hub client raise many types
        raise ValueError(f"cannot load {name}: {str(error).strip()[:_LONGEST_CAUSE]}") from error
    split = split or _default_split(splits)
    if split not in splits:
        raise ValueError(f"{name} has no split {split!r}; choose from {', '.join(splits)}")
    examples = _items(name, splits["dev"], seed) if "dev" in splits and split != "dev" else []
    return _items(name, splits[split], seed), examples


def _default_split(splits: Collection[str]) -> str:
    return next(split for split in ("test", "validation", *splits) if split in splits)


def _items(name: str, rows: Iterable[JsonObject], seed: int) -> list[Item]:
    items: list[Item] = []
    characters = 0
    for number, row in enumerate(rows, start=1):
        try:
            items += to_items(row, "", seed)
        except ValueError as error:
            raise ValueError(f"{name}, row {number}: {error}") from None
        characters += len(str(row))
        if characters > MAX_HUB_CHARACTERS:
            notice(f"only the first {number:,} rows of {name} were read")
            break
    return items
