"""Turn each record of a file or a data set into items."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from structlens_fast._types import JsonObject
from structlens_fast.data.chats import ALPACA_EXTRAS, alpaca_chat, is_message, read_chat
from structlens_fast.data.items import Item, Origin, Question, Summary
from structlens_fast.data.layouts import (
    ALPACA_FIELDS,
    CHAT_FIELDS,
    LAYOUTS,
    SUMMARY_LAYOUTS,
    TEXT_FIELDS,
    field_name,
    flatten,
    is_known,
    is_list_of_objects,
    text_of,
)
from structlens_fast.data.questions import question_fields, read_question
from structlens_fast.feedback import notice

_LONGEST_LIST_OF_FIELDS = 200  # characters, in a message
_OPTION_FIELDS = ("choices", "options", "endings")
_ID_FIELDS = ("id", "uid", "qid", "idx", "ind", "question_id")


class Located(NamedTuple):
    """A record, and the line on which it starts."""

    line: int
    record: object


Records: TypeAlias = Iterator[Located]


class BadRecord(ValueError):
    def __init__(self, line: int, cause: object) -> None:
        super().__init__(f"line {line}: {cause}")


class RecordReader:
    """Turns records into items, and notes which fields it takes them from.

    Attributes
    ----------
    field : str, optional
        The field that holds each record's text, if the user has named it.
    origins : list of (Item, Origin)
        Of every item so far.
    """

    def __init__(self, seed: int, field: str | None = None) -> None:
        self.field = None if field is None else field_name(field)
        self.origins: list[tuple[Item, Origin]] = []
        self._seed = seed
        self._used: dict[str, None] = {}  # ordered sets
        self._seen: dict[str, None] = {}

    @property
    def fields_used(self) -> tuple[str, ...]:
        return tuple(self._used)

    @property
    def fields_left_out(self) -> tuple[str, ...]:
        used = {name.partition(".")[0] for name in self._used}
        return tuple(name for name in self._seen if name and name not in used)

    def can_read(self, names: list[str]) -> bool:
        return is_known(names) if self.field is None else self.field in names

    def items(self, record: object, subject: str, place: Origin) -> list[Item]:
        """Return the items in one record. Raise ValueError for a bad record."""
        items = self._read(record, subject)
        origin = Origin(place.source, _own_id(record) or place.id)
        origin = origin.with_fields(self._other_fields(record, items))
        for number, item in enumerate(items):
            is_alone = len(items) == 1
            self.origins.append((item, origin if is_alone else origin.of_part(f"item {number}")))
        return items

    def _other_fields(self, record: object, items: list[Item]) -> JsonObject:
        """Return the fields that no item is made of, and a question's subject."""
        if not isinstance(record, dict):
            return {}
        left_out = self.fields_left_out
        fields = {str(name): record[name] for name in record if field_name(name) in left_out}
        if items and isinstance(items[0], Question) and items[0].subject:
            fields.setdefault("subject", items[0].subject)
        return fields

    def _read(self, record: object, subject: str) -> list[Item]:
        if isinstance(record, str):
            return _texts(record, "the text")
        if is_list_of_objects(record):
            return [read_chat(record)]
        if not isinstance(record, dict):
            raise ValueError(f"a record must be an object or a string, not {record!r:.40}")
        self._seen.update(dict.fromkeys(field_name(key) for key in record))
        fields = flatten(record)
        items = self._structured(fields, subject) if self.field is None else None
        return self._plain_text(fields) if items is None else items

    def _use(self, fields: JsonObject, *names: str) -> None:
        self._used.update(dict.fromkeys(name for name in names if name in fields))

    def _structured(self, fields: JsonObject, subject: str) -> list[Item] | None:
        if "questions" in fields or ("problems" in fields and "article" in fields):
            self._use(fields, "article", "problems", "questions", "options", "answers")
            layout = LAYOUTS["plain; RACE; LogiQA"]
            return [read_question(layout, one, subject, self._seed) for one in _race(fields)]
        for layout in LAYOUTS.values():
            if layout.fits(fields):
                self._use(fields, *question_fields(layout, fields))
                return [read_question(layout, fields, subject, self._seed)]
        for document, summary in SUMMARY_LAYOUTS:
            if document in fields and summary in fields:
                self._use(fields, document, summary)
                return [_summary(fields[document], fields[summary])]
        if "text" in fields:  # chat sets that have this field have already rendered it
            return None
        for name in CHAT_FIELDS:
            if name in fields:
                self._use(fields, "system", name, "tools")
                return [read_chat(fields[name], fields.get("system"), fields.get("tools"))]
        if all(name in fields for name in ALPACA_FIELDS):
            self._use(fields, *ALPACA_FIELDS, *ALPACA_EXTRAS)
            return [alpaca_chat(fields)]
        return None

    def _plain_text(self, fields: JsonObject) -> list[Item]:
        names = ", ".join(name for name in fields if "." not in name)[:_LONGEST_LIST_OF_FIELDS]
        name = self.field or next((name for name in TEXT_FIELDS if name in fields), None)
        if name is None:
            raise ValueError(
                f"no known layout has the fields {names}; name the text's field with --field, or "
                "use question, choices and answer, or document and summary, or messages"
            )
        if name not in fields:
            raise ValueError(f"there is no field {name} among {names}")
        if self.field is None and any(option in fields for option in _OPTION_FIELDS):
            raise ValueError(
                f"this record has options, but no question among {names}; rename its field, or "
                f"read the text alone with --field {name}"
            )
        if self.field is None and is_message(fields):
            raise ValueError(
                "this record is one message of a chat; list each chat's messages in a field "
                f"named messages, or read them as separate texts with --field {name}"
            )
        self._use(fields, name)
        return _texts(fields[name], name)


def _own_id(record: object) -> str:
    if not isinstance(record, dict):
        return ""
    fields = {field_name(key).strip("_"): value for key, value in record.items()}
    ids = [fields[name] for name in _ID_FIELDS if isinstance(fields.get(name), str | int)]
    return str(ids[0]) if ids else ""


def _texts(value: object, name: str) -> list[Item]:
    text = text_of(value, name, strip=False)
    if text and not isinstance(value, str):
        notice(f"records whose {name} is a {type(value).__name__}, and no string, are left out")
        return []
    return [text] if text.strip() else []


def _race(fields: JsonObject) -> list[JsonObject]:
    """Split a RACE record, which has several questions on one article, into one record each."""
    article = {"article": fields.get("article")}
    if "questions" not in fields:
        problems = fields["problems"]
        try:
            problems = ast.literal_eval(problems) if isinstance(problems, str) else problems
        except (SyntaxError, ValueError, RecursionError):
            problems = None
        if not is_list_of_objects(problems) or not all("question" in each for each in problems):
            raise ValueError("problems must be a list of questions with their options")
        return [{"options": None, **problem, **article} for problem in problems]
    lists = []
    for name in ("questions", "options", "answers"):
        values = fields.get(name)
        if not isinstance(values, list) or len(values) != len(fields["questions"]):
            raise ValueError("questions, options and answers must be lists of one length")
        lists.append(values)
    return [
        {**article, "question": text, "options": options, "answer": answer}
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
