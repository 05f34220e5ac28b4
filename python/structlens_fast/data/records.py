"""One record of a file or a data set, and the items that it holds."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from structlens_fast._types import JsonObject
from structlens_fast.data.fields import flatten, text_of
from structlens_fast.data.items import Item, Summary
from structlens_fast.data.layouts import LAYOUTS, SUMMARY_LAYOUTS, TEXT_FIELDS
from structlens_fast.data.questions import read_question

_LONGEST_LIST_OF_FIELDS = 200  # characters, in a message


class Located(NamedTuple):
    """A record, and the line on which it starts."""

    line: int
    record: object


Records: TypeAlias = Iterator[Located]


class BadRecord(ValueError):
    def __init__(self, line: int, cause: object) -> None:
        super().__init__(f"line {line}: {cause}")


def to_items(record: object, subject: str, seed: int) -> list[Item]:
    """The texts, questions or summaries in one record. Raises ValueError for a bad one."""
    if isinstance(record, str):
        record = {"text": record}
    if not isinstance(record, dict):
        raise ValueError(f"a record must be an object or a string, not {record!r:.40}")
    fields = flatten(record)
    if "questions" in fields:
        return [item for each in _split_article(fields) for item in to_items(each, subject, seed)]
    for layout in LAYOUTS.values():
        if layout.fits(fields):
            return [read_question(layout, fields, subject, seed)]
    for document, summary in SUMMARY_LAYOUTS:
        if document in fields and summary in fields:
            return [_summary(fields[document], fields[summary])]
    for name in TEXT_FIELDS:
        if name in fields:
            text = text_of(fields[name], name, strip=False)
            return [text] if text.strip() else []
    names = ", ".join(str(name) for name in record)[:_LONGEST_LIST_OF_FIELDS]
    raise ValueError(
        f"no known layout has the fields {names}; "
        "use text, or question, choices and answer, or document and summary"
    )


def _split_article(fields: JsonObject) -> list[JsonObject]:
    """RACE has one article, and parallel lists."""
    lists = []
    for name in ("questions", "options", "answers"):
        values = fields.get(name)
        if not isinstance(values, list) or len(values) != len(fields["questions"]):
            raise ValueError("questions, options and answers must be lists of one length")
        lists.append(values)
    return [
        {"article": fields.get("article"), "question": text, "options": options, "answer": answer}
        for text, options, answer in zip(*lists, strict=True)
    ]


def _as_list(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]


def _summary(document: object, references: object) -> Summary:
    if isinstance(document, list):  # VCSum: each turn is a list of sentences
        document = "\n".join(
            "".join(text_of(sentence, "a sentence") for sentence in _as_list(turn))
            for turn in document
        )
    text = text_of(document, "the document")
    summaries = tuple(text_of(reference, "a summary") for reference in _as_list(references))
    if not (text and summaries and all(summaries)):
        raise ValueError("the document or its summary is empty")
    return Summary(text, summaries)
