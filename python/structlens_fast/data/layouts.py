"""The record layouts of public data sets, as data."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from string import ascii_lowercase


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
        needed = [self.question, *self.options[:2]]
        if self.fixed:  # with no options to know it by, it is known by its context
            needed += self.context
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


def is_known(keys: Collection[str]) -> bool:
    """Whether a record with these field names can be read."""
    return (
        any(layout.fits(keys) for layout in LAYOUTS.values())
        or any(document in keys and summary in keys for document, summary in SUMMARY_LAYOUTS)
        or any(name in keys for name in TEXT_FIELDS)
    )
