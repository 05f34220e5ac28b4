"""What a caller passes as texts: strings, chats, or the names of files that hold them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from importlib import resources
from typing import TypeAlias

from structlens_fast._types import Text
from structlens_fast.data.chats import read_chat
from structlens_fast.data.corpus import Corpus, Source, read_corpus
from structlens_fast.data.formats import SUFFIXES
from structlens_fast.data.hub import HUB_PREFIX
from structlens_fast.data.items import Question, Summary
from structlens_fast.data.prompts import Verbatim, prompts_of

Texts: TypeAlias = Text | Source | Iterable[Text | Source]

#: The endings by which a string is taken for a file's name.
FILE_ENDINGS = (*SUFFIXES, ".gz", ".xlsx", ".xls", ".pdf", ".docx", ".conllu")
_START_OF_A_PATH = re.compile(r"(\.{1,2}|~)?[/\\]\w|[A-Za-z]:\\")


def sample_text() -> str:
    """An essay of about 1,500 tokens, written for this package."""
    return resources.files(__package__).joinpath("sample.txt").read_text(encoding="utf-8")


def _looks_like_a_path(text: str) -> bool:
    """A sentence such as "Open notes.txt" does not, nor does "and/or", a word or a web address."""
    if "\n" in text or "://" in text:
        return False
    is_one_word = re.fullmatch(r"\S+", text) is not None
    has_folders = "/" in text or "\\" in text
    if text.lower().endswith(FILE_ENDINGS):
        return is_one_word or has_folders or os.path.exists(text)
    if has_folders and os.path.exists(text):
        return text.strip("./") != ""
    return is_one_word and (text.startswith(HUB_PREFIX) or bool(_START_OF_A_PATH.match(text)))


def _could_not_be_prose(text: str) -> bool:
    """Where a long text is needed, a short line with a dot or a slash is a mistyped path."""
    if os.path.exists(text) or ("\n" not in text and text.lower().endswith(FILE_ENDINGS)):
        return True
    return re.fullmatch(r"[!-~]*[./\\][!-~]*\w/?", text) is not None


def _checked_text(text: object, index: int) -> Text:
    if isinstance(text, list | tuple):
        try:
            return read_chat(list(text)).messages
        except ValueError as error:
            raise ValueError(f"text {index}: {error}") from None
    if not isinstance(text, str):
        raise TypeError(f"text {index} must be a string or a chat, not {type(text).__name__}")
    if not text.strip():
        raise ValueError(f"text {index} is empty")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise ValueError(f"text {index} is not valid Unicode at character {error.start}") from None
    return text


def _entries(given: Texts, seed: int, needs_long_text: bool) -> list[Text | Corpus]:
    """Strings are read as files only if all of them look like paths."""
    listed: list[object]
    if isinstance(given, str | os.PathLike | Corpus):
        listed = [given]
    elif isinstance(given, Iterable) and not isinstance(given, Mapping):
        listed = list(given)
    else:
        raise TypeError(f"texts must be a string, a path or a list, not {type(given).__name__}")
    if not listed:
        raise ValueError("there are no texts")
    if isinstance(listed[0], Mapping):  # the messages of a single chat
        listed = [listed]

    def names_a_file(entry: object) -> bool:
        if not isinstance(entry, str):
            return isinstance(entry, os.PathLike | Corpus)
        if isinstance(entry, Verbatim):
            return False
        return _looks_like_a_path(entry) or (needs_long_text and _could_not_be_prose(entry))

    are_files = all(names_a_file(entry) for entry in listed)
    entries: list[Text | Corpus] = []
    for index, entry in enumerate(listed):
        if isinstance(entry, os.PathLike | Corpus) or (are_files and isinstance(entry, str)):
            entries.append(read_corpus(entry, seed))
        else:
            entries.append(_checked_text(entry, index))
    return entries


def read_prompts(given: Texts, seed: int = 42) -> list[Text]:
    """Samples to analyse. A source's questions and summaries become their prompts."""
    prompts: list[Text] = []
    for entry in _entries(given, seed, needs_long_text=False):
        prompts += prompts_of(entry, seed=seed) if isinstance(entry, Corpus) else [entry]
    return prompts


def read_texts(given: Texts, seed: int) -> list[Text]:
    """Running text and chats, to fit or calibrate on."""
    texts: list[Text] = []
    for entry in _entries(given, seed, needs_long_text=True):
        if not isinstance(entry, Corpus):
            texts.append(entry)
        elif isinstance(entry.items[0], Question | Summary):
            texts += [item.as_text() for item in entry.items]
        else:
            texts += prompts_of(entry)
    return texts
