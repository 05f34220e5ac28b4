"""Reads the items of a data set on the hub, named hf:NAME[:CONFIG[:SPLIT]]."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import NamedTuple

from structlens_fast._types import JsonObject
from structlens_fast.about import needs_extra
from structlens_fast.data.items import Item, Origin, Question
from structlens_fast.data.records import RecordReader
from structlens_fast.feedback import notice

HUB_PREFIX = "hf:"
MAX_HUB_CHARACTERS = 100_000_000
_LONGEST_CAUSE = 300  # characters, in a message
_PREFERRED_SPLITS = ("test", "validation", "dev")


class HubItems(NamedTuple):
    items: list[Item]
    examples: list[Item]  # of the dev split, if there is one
    split: str


def read_hub(name: str, reader: RecordReader) -> HubItems:
    with needs_extra("eval"):
        import datasets

    repository, _, rest = name.removeprefix(HUB_PREFIX).partition(":")
    config, _, split = rest.partition(":")
    try:
        splits = datasets.load_dataset(repository, config or None, streaming=True)
    except Exception as error:  # datasets and the hub client raise many types
        raise ValueError(f"cannot load {name}: {str(error).strip()[:_LONGEST_CAUSE]}") from error
    if split and split not in splits:
        raise ValueError(f"{name} has no split {split!r}; choose from {', '.join(splits)}")
    # CMMLU's rows do not say their subject. Each is a config.
    subject = config if "mmlu" in repository.lower() and config != "all" else ""

    candidates = [split] if split else _by_preference(splits)
    for split in candidates:
        items = _items(name, splits[split], subject, reader)
        if not _lacks_answers(items):
            break
    else:
        split = candidates[0]
        items = _items(name, splits[split], subject, reader)
    has_shots = "dev" in splits and split != "dev"
    examples = _items(name, splits["dev"], subject, reader) if has_shots else []
    return HubItems(items, examples, split)


def _by_preference(splits: Collection[str]) -> list[str]:
    """ANLI calls its test splits test_r1 and so on."""
    preferred = [
        split
        for stem in _PREFERRED_SPLITS
        for split in sorted(splits)
        if split.partition("_")[0] == stem
    ]
    return list(dict.fromkeys([*preferred, *splits]))


def _lacks_answers(items: list[Item]) -> bool:
    """As HellaSwag's test split does."""
    return all(isinstance(item, Question) and item.answer is None for item in items)


def _items(name: str, rows: Iterable[JsonObject], subject: str, reader: RecordReader) -> list[Item]:
    items: list[Item] = []
    characters = 0
    for number, row in enumerate(rows, start=1):
        try:
            items += reader.items(row, subject, Origin(name, f"row {number}"))
        except ValueError as error:
            raise ValueError(f"{name}, row {number}: {error}") from None
        characters += len(str(row))
        if characters > MAX_HUB_CHARACTERS:
            notice(f"only the first {number:,} rows of {name} were read")
            break
    return items
