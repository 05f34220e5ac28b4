"""The report of `evaluate` and `compare`: the paper's Tables 5 and 6."""

from __future__ import annotations

from structlens_fast.evaluation.result import Evaluation, Score
from structlens_fast.feedback import Progress
from structlens_fast.report.page import Report
from structlens_fast.report.tables import Cell, Row, Table, shown, spaced

SIGNIFICANCE = 0.05
_FEWEST_ITEMS_FOR_A_STAR = 6  # of 2^n changes of sign, two are always as extreme
_MEASURE_TITLES = {
    "accuracy": "accuracy",
    "rouge_l": "ROUGE-L F1",
    "perplexity": "perplexity",
    "kl": "KL",
    "agreement": "same top token",
    "tokens_right": "(share right)",
}


def _removed(score: Score) -> str:
    return spaced(score.model.get("removed", []))


def _starred(score: Score) -> str:
    is_significant = score.p_value is not None and score.p_value < SIGNIFICANCE
    return f"{shown(score.value)}*" if is_significant else shown(score.value)


def _caution_on_few_items(scores: list[Score]) -> str:
    if all(score.p_value is None or score.items >= _FEWEST_ITEMS_FOR_A_STAR for score in scores):
        return ""
    return f"With fewer than {_FEWEST_ITEMS_FOR_A_STAR} items, no difference can be significant."


def _heading(score: Score) -> str:
    end_of_path = "/".join(score.data.rstrip("/").split("/")[-2:])
    return f"{end_of_path} {_MEASURE_TITLES[score.measure]}"


def _side_by_side(title: str, scores: list[Score], of_prunings: bool) -> Table:
    by_row: dict[int, list[Score]] = {}
    for score in scores:
        by_row.setdefault(score.model["row"], []).append(score)
    rows: list[Row] = []
    for own in by_row.values():
        model = own[0].model
        leading: list[Cell] = [model["name"]]
        if of_prunings:
            leading = [f"{model.get('ratio', 0):.1%}", model["name"], _removed(own[0])]
        trailing = [model["copying"]] if "copying" in model else []
        rows.append([*leading, *(_starred(score) for score in own), *trailing])

    columns = ["ratio", "metric", "removed blocks"] if of_prunings else ["model"]
    columns += [_heading(score) for score in by_row[0]]
    if "copying" in by_row[0][0].model:
        columns.append("copying")
    baseline = "the first row of the same ratio" if of_prunings else "the first model"
    note = (
        f"* p < {SIGNIFICANCE} against {baseline}, by a paired permutation test in which the "
        "questions on one passage move together."
    )
    worst = max(score.unreadable or 0 for score in scores)
    if worst:
        note += f" Up to {worst:.0%} of a model's answers could not be read, and score 0."
    return Table(title, columns, rows, f"{note} {_caution_on_few_items(scores)}".rstrip())


def _score_row(score: Score) -> Row:
    subject = [score.model["name"], _removed(score), score.data, score.measure]
    return [*subject, score.value, score.items, score.p_value, score.unreadable]


def _differences(scores: list[Score], of_prunings: bool) -> Table:
    rows: list[Row] = []
    for score in scores:
        if score.difference is None:
            continue
        ratio = [f"{score.model['ratio']:.1%}"] if of_prunings else []
        rows.append([*ratio, score.model["name"], _heading(score), *score.difference])
    columns = [*(["ratio"] if of_prunings else []), "model", "measure", "difference", "from", "to"]
    note = "Paired, with 95% intervals. For perplexity it is the ratio to the baseline."
    return Table("Differences from the baseline", columns, rows, note)


def build(result: Evaluation, options: dict[str, int], progress: Progress) -> Report:
    scores = result.scores
    of_prunings = "plans" in result.settings
    summarised = {score.data for score in scores if score.measure == "rouge_l"}
    on_summaries = [score for score in scores if score.data in summarised]
    on_the_rest = [score for score in scores if score.data not in summarised]
    tables = {}
    if on_the_rest:
        tables["results"] = _side_by_side("Texts and questions", on_the_rest, of_prunings)
    if on_summaries:
        tables["summaries"] = _side_by_side("Summarisation", on_summaries, of_prunings)
    if any(score.difference for score in scores):
        tables["differences"] = _differences(scores, of_prunings)
    summary = list(tables)
    tables["scores"] = Table(
        "Every score",
        ["model", "removed", "data", "measure", "value", "items", "p", "unreadable"],
        [_score_row(score) for score in scores],
        _caution_on_few_items(scores),
    )
    if not of_prunings:  # of which there are too many to list
        summary.append("scores")
    return Report(result.settings["model"], result.settings, {}, tables, summary)
