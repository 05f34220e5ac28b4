"""Texts that a caller passes, and the bundled one."""

from __future__ import annotations

from collections.abc import Iterable
from importlib import resources


def sample_text() -> str:
    """An essay of about 1,500 tokens, written for this package."""
    return resources.files(__package__).joinpath("sample.txt").read_text(encoding="utf-8")


def as_texts(texts: str | Iterable[str]) -> list[str]:
    if not isinstance(texts, Iterable):
        raise TypeError(f"texts must be a string or a list of strings, not {type(texts).__name__}")
    listed = [texts] if isinstance(texts, str) else list(texts)
    if not listed:
        raise ValueError("there are no texts")
    for index, text in enumerate(listed):
        if not isinstance(text, str):
            raise TypeError(f"text {index} must be a string, not {type(text).__name__}")
        if not text.strip():
            raise ValueError(f"text {index} is empty")
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise ValueError(
                f"text {index} is not valid Unicode at character {error.start}"
            ) from None
    return listed
