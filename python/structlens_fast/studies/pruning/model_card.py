"""Format a pruning's final evaluation, its verdict, as table rows and as a model card."""

from __future__ import annotations

import re

from structlens_fast._types import JsonObject
from structlens_fast.feedback import printable

#: The pruned model's perplexity over the dense model's.
RATIO = "perplexity ratio"
_LARGE = 10


def _number(value: float) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value:.3f}" if abs(value) < _LARGE else f"{value:,.1f}"


def _cell(value: float | list[float | None] | None) -> str:
    """Format a value. A list is an estimate and the two ends of its interval."""
    estimate, low, high = value if isinstance(value, list) else (value, None, None)
    if estimate is None:
        return "-"
    if low is None or high is None:
        return _number(estimate)
    return f"{_number(estimate)} ({_number(low)} to {_number(high)})"


def verdict_rows(record: JsonObject) -> list[list[str]]:
    """List each measure with its values for the dense and the pruned model."""
    dense = dict(record["verdict"]["dense"])
    pruned = dict(record["verdict"]["pruned"])
    if "tokens_per_second" in record:
        name = f"tokens generated per second, on {record['device']}"
        dense[name] = record["tokens_per_second"]["dense"]
        pruned[name] = record["tokens_per_second"]["pruned"]
    return [[name, _cell(dense.get(name)), _cell(value)] for name, value in pruned.items()]


def verdict_note(record: JsonObject) -> str:
    verdict = record["verdict"]
    note = (
        f"On {verdict['tokens']:,} tokens of {verdict['text']}, and on probes, none of which any "
        f"search or fit saw; in {record['dtype']}, with 95% intervals. A probe's figure is "
        "the share of tokens right."
    )
    if RATIO in verdict["pruned"]:
        note += " A ratio is to the dense model, on the same windows; the story and code are fixed."
    if verdict.get("much_worse_on"):
        note += f" The loss is much larger on {' and '.join(verdict['much_worse_on'])}."
    if verdict["collapsed"]:
        note += f" These abilities collapsed: {', '.join(verdict['collapsed'])}."
    return note


def _code(text: str) -> str:
    """Quote the user's text as Markdown code, so that it shows exactly as it is."""
    fence = "`" * (1 + max((len(run) for run in re.findall("`+", text)), default=0))
    return f"{fence} {printable(text)} {fence}"


def model_card(record: JsonObject) -> str:
    removed = ", ".join(map(str, record["removed"]))
    repair = "The rest were repaired in closed form." if record["repaired_blocks"] else ""
    if record.get("healing", {}).get("kept_step"):
        repair += (
            f" The model was healed by distillation on {record['healing']['tokens']:,} tokens."
        )
    share = f"{len(record['removed'])} of {record['blocks']}"
    rows = [["", "Dense", "Pruned"], ["---", "--:", "--:"], *verdict_rows(record)]
    lines = [
        "---\nlibrary_name: transformers\ntags:\n- pruned\n---\n",
        f"# {_code(record['model'])} without {share} blocks\n",
        f"{record['written_by']} removed these blocks, counted from 0: {removed}. {repair}",
        "`pruning.json` has the details. The dense model's licence applies.\n",
        *(f"| {' | '.join(row)} |" for row in rows),
        f"\n{verdict_note(record)} Other abilities were not measured.\n",
    ]
    return "\n".join(lines)
