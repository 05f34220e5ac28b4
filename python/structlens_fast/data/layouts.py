"""The record layouts of public data sets, as data."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from string import ascii_lowercase

# Any of these may hold a plain question's answer, or its context.
_ANSWERS = ("answer", "label", "correct_option")
_CONTEXTS = ("article", "context", "passage", "paragraph")


@dataclass(frozen=True)
class Layout:
    """Where a record keeps its parts. Field names are in lower case, and a dot goes one level in.

    Attributes
    ----------
    question, answer : tuple of str
        The first of these fields that the record has.
    options, context : tuple of str
        Fields whose values are joined.
    fixed : tuple of str
        Options that are the same for every record.
    answer_is : str
        How the answer points at an option: by "label" (its own `labels`, a letter, its text, or an
        integer from 0), by "index", or by standing "first".
    answer_names : tuple of tuples
        For fixed options, each way in which the set spells them.
    """

    question: tuple[str, ...]
    options: tuple[str, ...] = ()
    answer: tuple[str, ...] = _ANSWERS
    answer_is: str = "label"
    answer_names: tuple[tuple[str, ...], ...] = ()
    labels: str = ""
    fixed: tuple[str, ...] = ()
    context: tuple[str, ...] = _CONTEXTS
    context_optional: bool = True
    wording: str = "{}"

    def fits(self, keys: Collection[str]) -> bool:
        if not any(name in keys for name in self.question):
            return False
        if self.fixed:  # with no options to know it by, it is known by its context
            return any(name in keys for name in self.context)
        return all(name in keys for name in self.options[:2])


_QUESTIONS = ("question", "prompt", "query")
_FACTS = ("fact1", "fact2")

LAYOUTS = {
    "ARC, CommonsenseQA and QASC, original": Layout(
        ("question.stem",),
        ("question.choices.text",),
        ("answerkey",),
        labels="question.choices.label",
        context=_FACTS,
    ),
    "ARC, CommonsenseQA and QASC, hub": Layout(
        ("question",), ("choices.text",), ("answerkey",), labels="choices.label", context=_FACTS
    ),
    "SciQ": Layout(
        ("question",),
        ("correct_answer", "distractor1", "distractor2", "distractor3"),
        answer=(),
        answer_is="first",
        context=("support",),
    ),
    "HellaSwag": Layout(
        ("ctx",), ("endings",), ("label",), "index", wording="How does this continue? {}"
    ),
    "QuAIL": Layout(
        ("question",), ("answers",), ("correct_answer_id",), "index", context_optional=False
    ),
    "ANLI, hub and original": Layout(
        ("hypothesis",),
        answer=("label",),
        answer_names=(
            ("0", "1", "2"),
            ("e", "n", "c"),
            ("entailment", "neutral", "contradiction"),
        ),
        fixed=("True", "Neither", "False"),
        context=("premise", "context"),
        context_optional=False,
        wording="Given the text above, is this true, false or neither? {}",
    ),
    "plain; MMLU, hub": Layout(_QUESTIONS, ("choices",)),
    "plain; RACE; LogiQA": Layout(_QUESTIONS, ("options",), context_optional=False),
    "plain columns; MMLU; CMMLU": Layout(_QUESTIONS, tuple(ascii_lowercase)),
    "BoolQ": Layout(
        ("question",),
        answer_names=(("true", "false"), ("1", "0")),
        fixed=("Yes", "No"),
        context=("passage",),
    ),
}
#: The document's field and the references' field: ours, LongBench's and VCSum's.
SUMMARY_LAYOUTS = (("document", "summary"), ("context", "answers"), ("context", "discussion"))
#: A list of messages, under the names of the OpenAI format and of ShareGPT.
CHAT_FIELDS = ("messages", "conversations", "conversation")
ALPACA_FIELDS = ("instruction", "output")
TEXT_FIELDS = ("text", "prompt", "content", "sentence")


def field_name(key: object) -> str:
    return "_".join(str(key).lower().replace("-", " ").split())


def holds_a_question(keys: Collection[str]) -> bool:
    return any(layout.fits(keys) for layout in LAYOUTS.values())


def is_known(keys: Collection[str]) -> bool:
    """Whether a record with these field names can be read."""
    pairs = (*SUMMARY_LAYOUTS, ALPACA_FIELDS)
    return (
        holds_a_question(keys)
        or any(first in keys and second in keys for first, second in pairs)
        or any(name in keys for name in (*TEXT_FIELDS, *CHAT_FIELDS))
    )
