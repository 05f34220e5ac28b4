"""LogiQA's own format: the answer, a context, a question and four options, each on a line."""

from __future__ import annotations

import re

from structlens_fast._arrays import slices
from structlens_fast.data.records import BadRecord, Located, Records

_LINES_PER_RECORD = 7
_START_OF_RECORD = re.compile(r"^[a-dA-D][ \t]*\n(\s*\S.*\n){2}(\s*[A-Da-d].*\n){3}", re.MULTILINE)
_CHARACTERS_SEARCHED = 20_000
_MOST_TITLE_LINES = 2


def first_logiqa_line(text: str) -> int | None:
    """The line of the first record, if the text is in this format. A title may stand above."""
    found = _START_OF_RECORD.search(text, 0, _CHARACTERS_SEARCHED)
    if found is None:
        return None
    above = text[: found.start()]
    if len(above.strip().split("\n")) > _MOST_TITLE_LINES:
        return None
    return above.count("\n") + 1


def logiqa_records(text: str, first_line: int) -> Records:
    lines = [line.strip() for line in text.split("\n")]
    filled = [index for index in range(first_line - 1, len(lines)) if lines[index]]
    for run in slices(len(filled), _LINES_PER_RECORD):
        line = filled[run.start] + 1
        parts = [lines[index] for index in filled[run]]
        if len(parts) < _LINES_PER_RECORD or len(parts[0]) > 1:
            raise BadRecord(line, "expected an answer letter, a context, a question, four options")
        answer, context, question, *options = parts
        record = {"answer": answer, "context": context, "question": question}
        yield Located(line, {**record, "options": _without_labels(options)})


def _without_labels(options: list[str]) -> list[str]:
    """The letters are the options' labels, in a few records out of order or missing."""
    if sorted(option[0].upper() for option in options) == list("ABCD"):
        return [option[1:].lstrip(".．、,:? ") for option in sorted(options, key=str.upper)]
    return [re.sub(r"^[A-D][.．、]\s*", "", option) for option in options]
