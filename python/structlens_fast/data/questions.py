"""Reads a multiple-choice question from a record that fits a layout."""

from __future__ import annotations

import random
import re
from string import ascii_lowercase

from structlens_fast._types import JsonObject
from structlens_fast.data.items import Question
from structlens_fast.data.layouts import Layout, is_missing, text_of

_HIDDEN_ANSWERS = ("", "-1")  # how test splits withhold theirs

_LETTERED = re.compile(r"[(（]?(?P<letter>[A-Za-z])\s?[)）.．:、]\s*(?P<text>\S.*)", re.DOTALL)


def _first_of(names: tuple[str, ...], fields: JsonObject) -> str:
    """Choose the first of these fields that holds something, or else the first that is there."""
    present = [name for name in names if name in fields]
    filled = [name for name in present if not is_missing(fields[name]) and fields[name] != ""]
    return next(iter(filled or present), "")


def _without_own_letters(options: list[str]) -> list[str]:
    """Take "(A)" or "A." off the options if they are all lettered, since the prompt adds that."""
    matches = [_LETTERED.fullmatch(option) for option in options]
    letters = "".join(match["letter"].lower() for match in matches if match)
    if letters != ascii_lowercase[: len(options)]:
        return options
    return [match["text"] for match in matches if match]


def question_fields(layout: Layout, fields: JsonObject) -> list[str]:
    """List the fields that `read_question` takes from this record."""
    question = _first_of(layout.question, fields)
    answer = _first_of(layout.answer, fields)
    names = [*layout.context, question, *layout.options, answer, "subject"]
    return [name for name in names if name in fields]


def read_question(layout: Layout, fields: JsonObject, subject: str, seed: int) -> Question:
    text = text_of(fields[_first_of(layout.question, fields)], "the question")
    options = _options(layout, fields)
    if not text:
        raise ValueError("the question is empty")
    answer: int | None
    if layout.answer_is == "first":
        order = random.Random(f"{seed} {text}").sample(range(len(options)), len(options))
        options = [options[index] for index in order]
        answer = order.index(0)
    else:
        answer = _answer(layout, fields, options)
    context_parts = [text_of(fields.get(name), name) for name in layout.context]
    context = " ".join(part for part in context_parts if part)
    return Question(
        text=layout.template.format(text),
        options=tuple(_without_own_letters(options)),
        answer=answer,
        context=context,
        subject=text_of(fields.get("subject"), "the subject") or subject,
        context_optional=layout.context_optional and bool(context),
    )


def _options(layout: Layout, fields: JsonObject) -> list[str]:
    if layout.fixed:
        return list(layout.fixed)
    if len(layout.options) == 1:
        (name,) = layout.options
        if not isinstance(fields[name], list):
            raise ValueError(f"{name} must be a list; in a table, use columns A, B, ...")
        options = [text_of(value, "an option") for value in fields[name]]
    else:
        options = [text_of(fields.get(name), "an option") for name in layout.options]
        while options and not options[-1]:
            options.pop()  # in a table, some questions have fewer options than others
    if "" in options and layout.answer_is != "first":
        raise ValueError(f"option {options.index('') + 1} is empty")
    if not 2 <= len(options) <= len(ascii_lowercase):
        raise ValueError(f"a question needs 2 to 26 options, not {len(options)}")
    return options


def _answer(layout: Layout, fields: JsonObject, options: list[str]) -> int | None:
    value = fields.get(_first_of(layout.answer, fields))
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    given = text_of(value, "the answer").lower()
    if given in _HIDDEN_ANSWERS and given not in options:
        return None

    spellings = _label_spellings(layout, fields, len(options), value)
    texts = [option.lower() for option in options]
    if not isinstance(value, int) and texts.count(given) == 1:
        spellings.append(texts)
    for spelling in spellings:
        for form in (given, given.strip("().[] ")):
            if form in spelling:
                return spelling.index(form)
    raise ValueError(f"the answer {value!r} is not one of the {len(options)} options")


def _label_spellings(
    layout: Layout, fields: JsonObject, count: int, answer: object
) -> list[list[str]]:
    """List the ways in which an answer may name each option, the most likely first."""
    letters = list(ascii_lowercase[:count])
    if layout.fixed:
        return [*(list(names) for names in layout.answer_names), letters]
    own_labels = fields.get(layout.labels)
    if isinstance(own_labels, list) and len(own_labels) == count:
        return [[str(label).strip().lower() for label in own_labels], letters]
    if layout.answer_is == "index" or isinstance(answer, int):
        return [letters, [str(index) for index in range(count)]]
    given = str(answer).strip()
    if given.isdigit() and int(given) <= count:
        raise ValueError(f"the answer {answer!r} could count from 0 or from 1; give its letter")
    return [letters]
