"""Reads files, folders and hub data sets. Every command gets its input through here."""

from __future__ import annotations

import os
import random
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from structlens_fast.about import needs_extra
from structlens_fast.data.formats import SUFFIXES, BadRecord, read_records
from structlens_fast.data.items import Question, Summary
from structlens_fast.data.layouts import to_items
from structlens_fast.data.texts import as_texts
from structlens_fast.feedback import notice
from structlens_fast.trees.inputs import as_count

HUB_PREFIX = "hf:"
MAX_HUB_CHARACTERS = 100_000_000
_KINDS = {str: "texts", Question: "questions", Summary: "summaries"}
T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Corpus:
    """Items of one kind: strings, questions or summaries. `examples` come from a dev split."""

    name: str
    items: list[Any] = field(repr=False)
    examples: list[Question] = field(default_factory=list, repr=False)

    @property
    def kind(self) -> str:
        return _KINDS[type(self.items[0])]


def read_corpus(source: str | os.PathLike[str] | Corpus, seed: int = 42) -> Corpus:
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
    items, examples = _from_hub(name, seed) if name.startswith(HUB_PREFIX) else _local(name, seed)
    if not items:
        raise ValueError(f"{name} is empty: it holds no text and no records")
    if len(kinds := {_KINDS[type(item)] for item in items}) > 1:
        raise ValueError(f"{name} mixes {' and '.join(sorted(kinds))}; give its files separately")
    return Corpus(name, items, [item for item in examples if isinstance(item, Question)])


def _subject(path: Path) -> str:
    """In MMLU's and CMMLU's folders, the file's name. Elsewhere a name says too little."""
    split = r"(dev|val|test)"
    stem = path.stem.lower()
    named = re.fullmatch(split, path.absolute().parent.name.lower()) or re.search(
        f"_{split}$", stem
    )
    return re.sub(f"_{split}$", "", stem) if named and path.suffix.lower() == ".csv" else ""


def _read_file(path: Path, seed: int) -> list[Any]:
    items: list[Any] = []
    subject = _subject(path)
    try:
        for line, record in read_records(path):
            try:
                found = to_items(record, subject, seed)
            except ValueError as error:
                raise BadRecord(line, error) from None
            if items and found and type(found[0]) is not type(items[0]):
                raise BadRecord(
                    line, f"the records above are {_KINDS[type(items[0])]}; this is not"
                )
            items += found
    except ValueError as error:
        raise ValueError(f"{path}{',' if isinstance(error, BadRecord) else ':'} {error}") from None
    return items


def _files_under(folder: Path) -> list[Path]:
    def is_data(path: Path) -> bool:
        hidden = any(part.startswith((".", "~$")) for part in path.relative_to(folder).parts)
        about = path.stem.lower() in ("readme", "license", "licence")
        return path.is_file() and path.suffix.lower() in SUFFIXES and not hidden and not about

    return sorted(filter(is_data, folder.rglob("*")))


def _child(folder: Path, name: str) -> Path | None:
    return next((p for p in folder.iterdir() if p.name.lower() == name and p.is_dir()), None)


def _local(name: str, seed: int) -> tuple[list[Any], list[Any]]:
    path = Path(name)
    if not name or not path.exists():
        raise FileNotFoundError(
            f"{name} does not exist (for a hub data set, write {HUB_PREFIX}NAME)"
        )
    if path.is_dir() and _child(path, "dev") and (test := _child(path, "test")):
        items, examples = _local(str(test), seed)
        if examples:  # questions with their shots; a folder of texts is read whole
            return items, examples
    files = _files_under(path) if path.is_dir() else [path]
    items = [item for file in files for item in _read_file(file, seed)]
    folder = path.absolute() if path.is_dir() else path.absolute().parent
    dev = _child(folder.parent, "dev") if folder.name.lower() in ("test", "val") else None
    if dev is None or not items or not isinstance(items[0], Question):
        return items, []
    return items, [item for file in _files_under(dev) for item in _read_file(file, seed)]


def _from_hub(name: str, seed: int) -> tuple[list[Any], list[Any]]:
    with needs_extra("eval"):
        import datasets

    repository, config, split = (*name.removeprefix(HUB_PREFIX).split(":", 2), "", "")[:3]
    try:
        splits = datasets.load_dataset(repository, config or None, streaming=True)
    except Exception as error:  # datasets and the hub client raise many types
        raise ValueError(f"cannot load {name}: {str(error).strip()[:300]}") from error
    split = split or next((s for s in ("test", "validation") if s in splits), next(iter(splits)))
    if split not in splits:
        raise ValueError(f"{name} has no split {split!r}; choose from {', '.join(splits)}")
    has_dev = "dev" in splits and split != "dev"
    examples = list(_hub_items(name, splits["dev"], seed)) if has_dev else []
    return list(_hub_items(name, splits[split], seed)), examples


def _hub_items(name: str, rows: Iterable[Any], seed: int) -> Iterator[Any]:
    characters = 0
    for number, row in enumerate(rows, 1):
        try:
            yield from to_items(row, "", seed)
        except ValueError as error:
            raise ValueError(f"{name}, row {number}: {error}") from None
        if (characters := characters + len(str(row))) > MAX_HUB_CHARACTERS:
            notice(f"only the first {number:,} rows of {name} were read")
            return


def sample(items: Sequence[T], count: int | None, seed: int) -> list[T]:
    """`count` items at random, in their original order; all of them if there are no more."""
    if count is None or as_count(count, "samples") >= len(items):
        return list(items)
    return [items[i] for i in sorted(random.Random(seed).sample(range(len(items)), count))]


def read_corpora(sources: Any, seed: int) -> list[Corpus]:
    """One source, or a list of them."""
    listed = sources if isinstance(sources, list | tuple) else [sources]
    if not listed:
        raise ValueError("there is no data")
    return [read_corpus(source, seed) for source in dict.fromkeys(listed)]


def read_texts(given: Any, seed: int) -> list[str]:
    """Running text, from strings or from any source. A string is a source only if it names one."""
    named = isinstance(given, str) and (given.startswith(HUB_PREFIX) or os.path.exists(given))
    if (
        isinstance(given, str)
        and not named
        and re.fullmatch(r"\S+", given)
        and given.endswith(SUFFIXES)
    ):
        raise FileNotFoundError(f"{given} does not exist")
    if not (named or isinstance(given, os.PathLike | Corpus)):
        return as_texts(given)
    return [
        item if isinstance(item, str) else item.as_text() for item in read_corpus(given, seed).items
    ]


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
