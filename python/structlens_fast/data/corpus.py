"""Reads files, folders and hub data sets. Every command gets its input through here."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias

from structlens_fast.data.files import read_path
from structlens_fast.data.hub import HUB_PREFIX, read_hub
from structlens_fast.data.items import Item, Origin, Question, kind_of
from structlens_fast.data.records import RecordReader
from structlens_fast.feedback import notice

_SINGULAR = {"texts": "text", "questions": "question", "summaries": "summary", "chats": "chat"}


@dataclass(frozen=True, eq=False)
class Corpus:
    """Items of one kind.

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
        """One of "texts", "questions", "summaries" and "chats"."""
        return kind_of(self.items[0])

    def origins_of(self, items: Sequence[Item]) -> list[Origin]:
        """Of some of its items. One that was not read from a file is known by its index."""
        places = {id(item): index for index, item in enumerate(self.items)}
        read = {id(item): origin for item, origin in self.origins}
        return [read.get(id(item)) or Origin(self.name, str(places[id(item)])) for item in items]

    def describe(self) -> str:
        """One line that says what was read."""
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
    """
    if isinstance(source, Corpus):
        return source
    name = os.fspath(source)
    reader = RecordReader(seed, field)
    split = ""
    if name.startswith(HUB_PREFIX):
        items, examples, split = read_hub(name, reader)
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


def read_corpora(sources: Sources, seed: int) -> list[Corpus]:
    """One source, or a list of them."""
    if isinstance(sources, str) or not isinstance(sources, Sequence):
        sources = [sources]
    if not sources:
        raise ValueError("there is no data")
    return [read_corpus(source, seed) for source in dict.fromkeys(sources)]


def answered(corpus: Corpus) -> Corpus:
    """The questions whose answer is given."""
    if corpus.kind != "questions":
        raise ValueError(f"{corpus.name} holds {corpus.kind}, not multiple-choice questions")
    known = [question for question in corpus.items if question.answer is not None]
    if not known:
        raise ValueError(f"no question in {corpus.name} has an answer")
    if len(known) < len(corpus.items):
        notice(f"{len(corpus.items) - len(known)} questions in {corpus.name} have no answer")
    return replace(corpus, items=known)
