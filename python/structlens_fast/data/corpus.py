"""Reads files, folders and hub data sets. Every command gets its input through here."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

from structlens_fast.data.files import SUFFIXES, read_path
from structlens_fast.data.hub import HUB_PREFIX, read_hub
from structlens_fast.data.items import Question, kind_of
from structlens_fast.data.texts import as_texts
from structlens_fast.feedback import notice


@dataclass(frozen=True, eq=False)
class Corpus:
    """Items of one kind.

    Attributes
    ----------
    name : str
    items : list
        Strings, questions or summaries, as `kind` says.
    examples : list
        Solved questions from a dev split, which serve as shots.
    """

    name: str
    items: list[Any] = field(repr=False)
    examples: list[Question] = field(default_factory=list, repr=False)

    @property
    def kind(self) -> str:
        """One of "texts", "questions" and "summaries"."""
        return kind_of(self.items[0])


Source: TypeAlias = str | os.PathLike[str] | Corpus
Sources: TypeAlias = Source | Sequence[Source]


def read_corpus(source: Source, seed: int = 42) -> Corpus:
    """Read texts, multiple-choice questions or summaries.

    Parameters
    ----------
    source : str or path
        A text, JSON, JSONL or CSV file, a folder of them, or `hf:NAME[:CONFIG[:SPLIT]]`.
    seed : int
        Shuffles the options of sets that list the right one first.

    Raises
    ------
    ValueError
        For a bad record, with its file and line.
    """
    if isinstance(source, Corpus):
        return source
    name = os.fspath(source)
    if name.startswith(HUB_PREFIX):
        items, examples = read_hub(name, seed)
    elif os.path.exists(name):
        items, examples = read_path(Path(name), seed)
    else:
        raise FileNotFoundError(
            f"{name} does not exist (for a hub data set, write {HUB_PREFIX}NAME)"
        )
    if not items:
        raise ValueError(f"{name} is empty: it holds no text and no records")
    kinds = sorted({kind_of(item) for item in items})
    if len(kinds) > 1:
        raise ValueError(f"{name} mixes {' and '.join(kinds)}; give its files separately")
    return Corpus(name, items, [item for item in examples if isinstance(item, Question)])


def read_corpora(sources: Sources, seed: int) -> list[Corpus]:
    """One source, or a list of them."""
    if isinstance(sources, str) or not isinstance(sources, Sequence):
        sources = [sources]
    if not sources:
        raise ValueError("there is no data")
    return [read_corpus(source, seed) for source in dict.fromkeys(sources)]


def _names_a_source(text: str) -> bool:
    looks_like_a_file = re.fullmatch(r"\S+", text) is not None and text.endswith(SUFFIXES)
    return text.startswith(HUB_PREFIX) or os.path.exists(text) or looks_like_a_file


def read_texts(given: Source | Iterable[str], seed: int) -> list[str]:
    """Running text, from strings or from any source. A string is a source only if it names one."""
    if isinstance(given, str):
        if not _names_a_source(given):
            return as_texts(given)
    elif not isinstance(given, os.PathLike | Corpus):
        return as_texts(given)
    items = read_corpus(given, seed).items
    return [item if isinstance(item, str) else item.as_text() for item in items]


def answered(corpus: Corpus) -> Corpus:
    """The questions whose answer is given."""
    if corpus.kind != "questions":
        raise ValueError(f"{corpus.name} holds {corpus.kind}, not multiple-choice questions")
    known = [question for question in corpus.items if question.answer is not None]
    if not known:
        raise ValueError(f"no question in {corpus.name} has an answer")
    if len(known) < len(corpus.items):
        notice(f"{len(corpus.items) - len(known)} questions in {corpus.name} have no answer")
    return Corpus(corpus.name, known, corpus.examples)
