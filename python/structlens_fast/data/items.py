"""What the readers produce, besides plain strings."""

from __future__ import annotations

from dataclasses import dataclass
from string import ascii_uppercase as LETTERS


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

    def as_text(self) -> str:
        return "\n".join(filter(None, [self.context, self.text, *self.options]))


@dataclass(frozen=True)
class Summary:
    """A document, and one or more reference summaries."""

    document: str
    references: tuple[str, ...]

    def as_text(self) -> str:
        return self.document


def is_chinese(text: str) -> bool:
    """Whether Chinese characters outweigh Latin letters, one of them counting as three."""
    start = text[:2000]
    han = sum("\u4e00" <= character <= "\u9fff" for character in start)
    return 3 * han > sum(character.isascii() and character.isalpha() for character in start)
