"""Reads files, folders and hub data sets. Every command gets its input through here."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from structlens_fast._types import JsonObject
from structlens_fast.about import needs_extra
from structlens_fast.data.files import read_path
from structlens_fast.data.items import Item, Origin, Question, kind_of
from structlens_fast.data.records import RecordReader
from structlens_fast.feedback import notice

HUB_PREFIX = "hf:"
MAX_HUB_CHARACTERS = 100_000_000
_LONGEST_CAUSE = 300  # characters, in a message
SPLITS_TO_SCORE = ("test", "validation", "dev")
SPLITS_TO_FIT = ("train", "validation", "dev")
_SINGULAR = {"texts": "text", "questions": "question", "summaries": "summary", "chats": "chat"}


class HubItems(NamedTuple):
    items: list[Item]
    examples: list[Item]  # of the dev split, if there is one
    split: str


def read_hub(name: str, reader: RecordReader, preferred: Sequence[str]) -> HubItems:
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

    candidates = [split] if split else _by_preference(splits, preferred)
    if not split and candidates[0].startswith("test") and "test" not in preferred:
        notice(f"{name} has only test splits, so do not score the result on {candidates[0]}")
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


def _by_preference(splits: Collection[str], stems: Sequence[str]) -> list[str]:
    """Order the splits from the most to the least wanted. "test_r1" counts as a test split."""
    preferred = [
        split for stem in stems for split in sorted(splits) if split.partition("_")[0] == stem
    ]
    tests_last = sorted(splits, key=lambda split: split.startswith("test"))
    return list(dict.fromkeys([*preferred, *tests_last]))


def _lacks_answers(items: list[Item]) -> bool:
    """Tell whether all items are questions without answers, as in HellaSwag's test split."""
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


@dataclass(frozen=True, eq=False)
class Corpus:
    """The texts, questions, summaries or chats that `read_corpus` found in one source.

    Attributes
    ----------
    name : str
    items : list
        Strings, questions, summaries or chats, as `kind` says.
    examples : list
        Solved questions from a dev split, which serve as shots.
    fields, fields_left_out : tuple of str
        The records' fields that the items come from, and those that were not used.
    split : str
        Of a hub data set.
    origins : list of (item, (source, id))
        Where each item was read.
    """

    name: str
    items: list[Any] = field(repr=False)
    examples: list[Question] = field(default_factory=list, repr=False)
    fields: tuple[str, ...] = ()
    fields_left_out: tuple[str, ...] = field(default=(), repr=False)
    split: str = field(default="", repr=False)
    origins: list[tuple[Item, Origin]] = field(default_factory=list, repr=False)

    @property
    def kind(self) -> str:
        """The kind of the items: "texts", "questions", "summaries" or "chats"."""
        return kind_of(self.items[0])

    def origins_of(self, items: Sequence[Item]) -> list[Origin]:
        """Say where each of `items` was read. An item from no file gets its index as its id."""
        places = {id(item): index for index, item in enumerate(self.items)}
        read = {id(item): origin for item, origin in self.origins}
        return [read.get(id(item)) or Origin(self.name, str(places[id(item)])) for item in items]

    def describe(self) -> str:
        """Say in one line what was read."""
        kind = _SINGULAR[self.kind] if len(self.items) == 1 else self.kind
        line = f"{self.name}: {len(self.items):,} {kind}"
        if self.split:
            line += f" in the split {self.split}"
        if self.fields:
            line += f", from the fields {', '.join(self.fields)}"
        if self.fields_left_out:
            line += f" (not used: {', '.join(self.fields_left_out)})"
        return line


Source: TypeAlias = str | os.PathLike[str] | Corpus
Sources: TypeAlias = Source | Sequence[Source]


def read_corpus(source: Source, seed: int = 42, *, field: str | None = None) -> Corpus:
    """Read texts, multiple-choice questions, summaries or chats.

    Parameters
    ----------
    source : str or path
        A text, JSON, JSONL, CSV, TSV or Parquet file, which may be gzipped; a folder of them; or
        `hf:NAME[:CONFIG[:SPLIT]]`.
    seed : int
        Shuffles the options of sets that list the right one first.
    field : str, optional
        Read this field or column of every record, as a text.

    Raises
    ------
    ValueError
        For a bad record, with its file and line.

    Returns
    -------
    Corpus

    Examples
    --------
    >>> _ = Path("quiz.csv").write_text("question,A,B,answer\\nIs 3 odd?,yes,no,A\\n")
    >>> corpus = sl.read_corpus("quiz.csv")
    >>> corpus.kind, corpus.items[0].options
    ('questions', ('yes', 'no'))
    """
    return read_source(source, seed, field, SPLITS_TO_SCORE)


def read_source(source: Source, seed: int, field: str | None, splits: Sequence[str]) -> Corpus:
    """Read like `read_corpus`. Of a hub data set, take the first of `splits` that it has."""
    if isinstance(source, Corpus):
        return source
    name = os.fspath(source)
    reader = RecordReader(seed, field)
    split = ""
    if name.startswith(HUB_PREFIX):
        items, examples, split = read_hub(name, reader, splits)
    elif os.path.exists(name):
        items, examples = read_path(Path(name), reader)
    else:
        raise FileNotFoundError(
            f"{name} does not exist (for a hub data set, write {HUB_PREFIX}NAME)"
        )
    if not items:
        raise ValueError(f"{name} is empty: it holds no text and no records")
    kinds = sorted({kind_of(item) for item in items})
    if len(kinds) > 1:
        raise ValueError(f"{name} mixes {' and '.join(kinds)}; give its files separately")
    shots = [item for item in examples if isinstance(item, Question)]
    return Corpus(
        name, items, shots, reader.fields_used, reader.fields_left_out, split, reader.origins
    )


def with_lines_joined(corpus: Corpus) -> Corpus:
    """Put a text back together whose records are its lines, as WikiText's on the hub are."""
    if corpus.kind != "texts" or not corpus.fields:
        return corpus
    if not all(text.count("\n") == 1 and text.endswith("\n") for text in corpus.items):
        return corpus
    return replace(corpus, items=["".join(corpus.items)])


def read_corpora(sources: Sources, seed: int) -> list[Corpus]:
    """Read one source, or each of a list of sources."""
    if isinstance(sources, str) or not isinstance(sources, Sequence):
        sources = [sources]
    if not sources:
        raise ValueError("there is no data")
    return [read_corpus(source, seed) for source in dict.fromkeys(sources)]


def answered(corpus: Corpus) -> Corpus:
    """Keep only the questions that have an answer."""
    if corpus.kind != "questions":
        raise ValueError(f"{corpus.name} holds {corpus.kind}, not multiple-choice questions")
    known = [question for question in corpus.items if question.answer is not None]
    if not known:
        raise ValueError(f"no question in {corpus.name} has an answer")
    if len(known) < len(corpus.items):
        notice(f"{len(corpus.items) - len(known)} questions in {corpus.name} have no answer")
    return replace(corpus, items=known)
