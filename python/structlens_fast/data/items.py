"""The kinds of items that the readers produce, besides plain strings."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from string import ascii_uppercase as LETTERS
from typing import NamedTuple, TypeAlias

from structlens_fast._types import Messages

_KEY_LENGTH = 16
_LANGUAGE_SAMPLE = 2000  # characters
_LETTERS_PER_CHINESE_CHARACTER = 3
_MOST_KANA_PER_CHARACTER = 0.2  # more, and the text is Japanese


@dataclass(frozen=True)
class Question:
    """A multiple-choice question. `answer` indexes `options`, and is None if it is not given."""

    text: str
    options: tuple[str, ...]
    answer: int | None = None
    context: str = ""
    subject: str = ""
    context_optional: bool = False

    @property
    def labels(self) -> str:
        return LETTERS[: len(self.options)]

    @property
    def answer_label(self) -> str:
        if self.answer is None:
            raise ValueError(f"the question {self.text!r} has no answer")
        return self.labels[self.answer]

    @property
    def passage_key(self) -> str:
        """A short hash that questions on one passage share. It is empty without a passage."""
        if not self.context:
            return ""
        return hashlib.sha256(self.context.encode()).hexdigest()[:_KEY_LENGTH]

    def as_text(self) -> str:
        return "\n".join(part for part in (self.context, self.text, *self.options) if part)


@dataclass(frozen=True)
class Summary:
    """A document, and one or more reference summaries."""

    document: str
    references: tuple[str, ...]

    def as_text(self) -> str:
        return self.document


@dataclass(frozen=True)
class Chat:
    """Messages, each with a "role" and a "content"."""

    messages: Messages


Item: TypeAlias = str | Question | Summary | Chat
KINDS = {str: "texts", Question: "questions", Summary: "summaries", Chat: "chats"}


class Origin(NamedTuple):
    """Where an item comes from: a file or a data set, and its record's own id or else its place."""

    source: str
    id: str


def kind_of(item: Item) -> str:
    return KINDS[type(item)]


def is_chinese(text: str) -> bool:
    """Tell whether a text is mostly Chinese."""
    start = text[:_LANGUAGE_SAMPLE]
    chinese = [character for character in start if "\u4e00" <= character <= "\u9fff"]
    kana = [character for character in start if "\u3041" <= character <= "\u30fa"]
    if len(kana) > _MOST_KANA_PER_CHARACTER * len(chinese):
        return False
    latin = [character for character in start if character.isascii() and character.isalpha()]
    return _LETTERS_PER_CHINESE_CHARACTER * len(chinese) > len(latin)
