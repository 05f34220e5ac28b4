"""The record layouts of public question sets, as data, and their conversion to items."""

from __future__ import annotations

import random
from collections.abc import Collection
from dataclasses import dataclass
from string import ascii_lowercase
from typing import Any

from structlens_fast.data.items import Question, Summary

Fields = dict[str, Any]


@dataclass(frozen=True)
class Layout:
    """Where a record keeps its parts. Field names are in lower case, and a dot goes one level in.

    `options` are fields whose values are joined into one list; `fixed` options are the same for
    every record. `answer_is` says how the answer points at one: by "label" (its own `labels`, a
    letter, its text, or an integer from 0), by "index", as a "bool", or by standing "first".
    """

    question: str
    options: tuple[str, ...] = ()
    answer: str = "answer"
    answer_is: str = "label"
    labels: str = ""
    fixed: tuple[str, ...] = ()
    context: tuple[str, ...] = ("context",)
    context_optional: bool = True
    wording: str = "{}"

    def fits(self, keys: Collection[str]) -> bool:
        needed = [self.question, *self.options[:2], *(self.context if self.fixed else ())]
        return all(path in keys for path in needed)


LAYOUTS = {
    "ARC, CommonsenseQA and QASC, original": Layout(
        "question.stem",
        ("question.choices.text",),
        "answerkey",
        labels="question.choices.label",
        context=("fact1", "fact2"),
    ),
    "ARC, CommonsenseQA and QASC, hub": Layout(
        "question",
        ("choices.text",),
        "answerkey",
        labels="choices.label",
        context=("fact1", "fact2"),
    ),
    "SciQ": Layout(
        "question",
        ("correct_answer", "distractor1", "distractor2", "distractor3"),
        answer_is="first",
        context=("support",),
    ),
    "HellaSwag": Layout(
        "ctx", ("endings",), "label", "index", wording="How does this continue? {}"
    ),
    "QuAIL": Layout("question", ("answers",), "correct_answer_id", "index", context_optional=False),
    "ANLI": Layout(
        "hypothesis",
        answer="label",
        answer_is="index",
        fixed=("True", "Neither", "False"),
        context=("premise",),
        context_optional=False,
        wording="Given the text above, is this true, false or neither? {}",
    ),
    "plain; MMLU, hub": Layout("question", ("choices",)),
    "plain; RACE; LogiQA": Layout(
        "question", ("options",), context=("article", "context"), context_optional=False
    ),
    "plain columns; MMLU; CMMLU": Layout("question", tuple(ascii_lowercase)),
    "BoolQ": Layout("question", answer_is="bool", fixed=("Yes", "No"), context=("passage",)),
}
#: The document's field and the references' field: ours, LongBench's and VCSum's.
SUMMARY_LAYOUTS = (("document", "summary"), ("context", "answers"), ("context", "discussion"))
TEXT_FIELDS = ("text", "prompt", "content", "sentence")


def field_name(key: object) -> str:
    return "_".join(str(key).lower().replace("-", " ").split())


def flatten(record: Fields) -> Fields:
    """Adds a dotted name for each field of an object, or of a list of objects, two levels deep."""
    flat = {field_name(key): value for key, value in record.items()}
    for _ in range(2):
        for name, value in list(flat.items()):
            if isinstance(value, dict):
                flat |= {f"{name}.{field_name(key)}": inner for key, inner in value.items()}
            elif isinstance(value, list) and value and all(isinstance(v, dict) for v in value):
                rows = [{field_name(key): v for key, v in row.items()} for row in value]
                flat |= {f"{name}.{key}": [row.get(key) for row in rows] for key in rows[0]}
    return flat


def is_known(keys: Collection[str]) -> bool:
    """Whether a record with these field names can be read."""
    return (
        any(layout.fits(keys) for layout in LAYOUTS.values())
        or any(document in keys and summary in keys for document, summary in SUMMARY_LAYOUTS)
        or any(name in keys for name in TEXT_FIELDS)
    )


def to_items(record: Any, subject: str, seed: int) -> list[Any]:
    """The texts, questions or summaries in one record. Raises ValueError for a bad one."""
    if isinstance(record, str):
        record = {"text": record}
    if not isinstance(record, dict):
        raise ValueError(f"a record must be an object or a string, not {record!r:.40}")
    fields = flatten(record)
    if "questions" in fields:  # RACE: one article, and parallel lists
        lists: Any = [fields.get(name) for name in ("questions", "options", "answers")]
        if not all(isinstance(part, list) and len(part) == len(lists[0]) for part in lists):
            raise ValueError("questions, options and answers must be lists of one length")
        singles = (
            {"article": fields.get("article"), "question": text, "options": options, "answer": key}
            for text, options, key in zip(*lists, strict=True)
        )
        return [item for single in singles for item in to_items(single, subject, seed)]
    for layout in LAYOUTS.values():
        if layout.fits(fields):
            return [_question(layout, fields, subject, seed)]
    for document, summary in SUMMARY_LAYOUTS:
        if document in fields and summary in fields:
            return [_summary(fields[document], fields[summary])]
    for name in TEXT_FIELDS:
        if name in fields:
            return [text] if (text := _text(fields[name], name, strip=False)).strip() else []
    raise ValueError(
        f"no known layout has the fields {', '.join(map(str, record))[:200]}; "
        "use text, or question, choices and answer, or document and summary"
    )


def _text(value: Any, name: str, strip: bool = True) -> str:
    if isinstance(value, dict | list):
        raise ValueError(f"{name} must be text, not {value!r:.40}")
    text = "" if value is None else str(value)
    text.encode()  # JSON can spell lone surrogates, which no tokenizer takes
    return text.strip() if strip else text


def _summary(document: Any, references: Any) -> Summary:
    if isinstance(document, list):  # VCSum: each turn is a list of sentences
        turns = (turn if isinstance(turn, list) else [turn] for turn in document)
        document = "\n".join("".join(_text(s, "a sentence") for s in turn) for turn in turns)
    listed = references if isinstance(references, list) else [references]
    item = Summary(_text(document, "the document"), tuple(_text(r, "a summary") for r in listed))
    if not (item.document and item.references and all(item.references)):
        raise ValueError("the document or its summary is empty")
    return item


def _options(layout: Layout, fields: Fields) -> list[str]:
    values = [fields.get(path) for path in layout.options]
    if len(values) == 1:
        if not isinstance(values[0], list):
            raise ValueError(
                f"{layout.options[0]} must be a list; in a table, use columns A, B, ..."
            )
        values = values[0]
    options = [_text(value, "an option") for value in values] or list(layout.fixed)
    while len(layout.options) > 1 and options and not options[-1]:
        options.pop()  # in a table, some questions have fewer options than others
    if "" in options and layout.answer_is != "first":
        raise ValueError(f"option {options.index('') + 1} is empty")
    if not 2 <= len(options) <= len(ascii_lowercase):
        raise ValueError(f"a question needs 2 to 26 options, not {len(options)}")
    return options


def _answer(layout: Layout, fields: Fields, options: list[str]) -> int | None:
    value = fields.get(layout.answer)
    value = int(value) if isinstance(value, float) and value.is_integer() else value
    given = _text(value, "the answer").lower()
    if given in ("", "-1") and given not in options:  # how test splits hide their answers
        return None
    numbers = [str(index) for index in range(len(options))]
    spellings: list[Any] = [ascii_lowercase[: len(options)]]
    if layout.answer_is == "bool":
        spellings = [("true", "false"), ("yes", "no"), ("1", "0")]
    elif isinstance(labels := fields.get(layout.labels), list) and len(labels) == len(options):
        spellings.insert(0, [str(label).strip().lower() for label in labels])
    elif layout.answer_is == "index" or isinstance(value, int):
        spellings.append(numbers)
    elif given.isdigit() and int(given) <= len(options):
        raise ValueError(f"the answer {value!r} could count from 0 or from 1; give its letter")
    if not isinstance(value, int) and [option.lower() for option in options].count(given) == 1:
        spellings.append([option.lower() for option in options])
    for spelling in map(list, spellings):
        for form in (given, given.strip("().[] ")):
            if form in spelling:
                return spelling.index(form)
    raise ValueError(f"the answer {value!r} is not one of the {len(options)} options")


def _question(layout: Layout, fields: Fields, subject: str, seed: int) -> Question:
    text, options = _text(fields[layout.question], "the question"), _options(layout, fields)
    if not text:
        raise ValueError("the question is empty")
    if layout.answer_is == "first":
        order = random.Random(f"{seed} {text}").sample(range(len(options)), len(options))
        options = [options[index] for index in order]
    answer = order.index(0) if layout.answer_is == "first" else _answer(layout, fields, options)
    context = " ".join(filter(None, (_text(fields.get(name), name) for name in layout.context)))
    subject = _text(fields.get("subject"), "the subject") or subject
    return Question(
        layout.wording.format(text),
        tuple(options),
        answer,
        context,
        subject,
        layout.context_optional and bool(context),
    )
