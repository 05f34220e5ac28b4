"""The commands that prune and score models: `prune`, `evaluate` and `compare`."""

import re
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from structlens_fast._types import JsonObject
from structlens_fast.about import PROGRAM
from structlens_fast.cli import options, output, runner
from structlens_fast.cli.inputs import are_images, read_each, read_to_fit
from structlens_fast.data.texts import read_texts
from structlens_fast.runs import distributed
from structlens_fast.runs.atomic_write import check_target, staged_file
from structlens_fast.runs.run import Run
from structlens_fast.studies.pruning.folder import PRUNED_FOLDER
from structlens_fast.studies.pruning.plan import USUAL_RATIO, Plan, as_blocks, ascending_counts
from structlens_fast.studies.pruning.report import (
    advice_tables,
    pruning_tables,
    series_figure,
    series_table,
)

if TYPE_CHECKING:
    from structlens_fast.studies.pruning.calibration import CalibrationText

_FIGURE = "quality.png"
_SIGNATURE = f"{PROGRAM} prune"
_PAPERS_RATIOS = ["0.1", "0.25"]


@dataclass(frozen=True)
class Pruning:
    ratio: Annotated[float | None, Option(help="The share of blocks to remove.")] = None
    max_kl: Annotated[
        float | None, Option(help="Remove as many blocks as keep the KL on text within this.")
    ] = None
    metric: Annotated[
        str,
        Option(help="auto, sleb, or one of analyze's metrics.", callback=lambda name: name.lower()),
    ] = "auto"
    repair: Annotated[bool, Option(help="Correct the remaining weights by ridge regression.")] = (
        True
    )
    own_text: Annotated[
        bool, Option(help="Also fit the repair on text that the model generates.")
    ] = True
    heal_tokens: Annotated[
        int, Option(help="Distil the dense model into the pruned one on this many tokens.")
    ] = 0
    samples: options.CalibrationSamples = None
    max_tokens: options.CalibrationTokens = 512


def _numbers(text: str | None, name: str) -> list[int] | None:
    if text is None:
        return None
    numbers: list[int] = []
    for part in text.replace(",", " ").split():
        run = re.fullmatch(r"(\d{1,4})(?:-(\d{1,4}))?", part)
        if run is None or int(run[2] or run[1]) < int(run[1]):
            raise ValueError(f"{name} are given as 3,12-14, not as {part!r}")
        numbers += range(int(run[1]), int(run[2] or run[1]) + 1)
    return numbers


def prune(
    *,
    model: options.Model,
    calibration: options.Source,
    out: Annotated[Path | None, Option(help="A new folder for the checkpoint.")] = None,
    dry_run: Annotated[
        bool,
        Option("--dry-run", help="Only print each block's cost, and the run's time and memory."),
    ] = False,
    pruning: Pruning,
    count: Annotated[
        str | None, Option(help="The number of blocks to remove, or several, such as 2,4,6.")
    ] = None,
    blocks: Annotated[str | None, Option(help="The blocks to remove, such as 3,12-14.")] = None,
    keep: Annotated[str | None, Option(help="Blocks that must stay, such as 0,29.")] = None,
    overwrite: options.Overwrite = False,
    reading: options.Reading,
    common: options.Common,
) -> None:
    """Remove blocks, repair the rest, and save a standard checkpoint."""
    is_shared = pruning.heal_tokens and not dry_run
    if not distributed.is_leader() and not is_shared:
        return
    removed = _numbers(blocks, "blocks")
    kept = _numbers(keep, "blocks")
    counts = _numbers(count, "counts") or []
    if dry_run:
        if are_images([calibration], model, common):
            raise ValueError("a dry run measures the loss on text; `analyze` takes images")
        source = _text(calibration, pruning.samples, pruning.max_tokens, reading, common)
        _advise(model, source, _plans(pruning, counts, removed, kept), common)
        return
    if out is None:
        raise ValueError("give --out, a new folder for the checkpoint, or else --dry-run")
    is_series = len(counts) > 1
    if not is_series:
        check_target(out, PRUNED_FOLDER, overwrite)
    elif (out / _FIGURE).exists() and not (overwrite and _is_our_figure(out / _FIGURE)):
        raise FileExistsError(f"{out / _FIGURE} already exists; move it, or choose a new folder")
    is_text = not are_images([calibration], model, common)
    corpus = read_to_fit(calibration, reading.field, common.seed) if is_text else calibration

    from structlens_fast.studies.pruning.run import prune as study

    with output.results_folder(out):
        pruned = runner.call(
            study,
            model,
            corpus,
            common=common,
            count=counts if is_series else next(iter(counts), None),
            blocks=removed,
            keep=kept or (),
            out=out,
            overwrite=overwrite,
            seed=common.seed,
            chat_options=reading.chat_options,
            **asdict(pruning),
        )
    if not distributed.is_leader():
        return
    if is_series:
        _publish_series(pruned.series, out, common.as_json)
        return
    if common.as_json:
        output.print_json(pruned.timed_record)
    else:
        output.print_tables(pruning_tables(pruned.timed_record))
    output.say(f"The model is in {out}")


def _text(
    source: str, samples: int | None, tokens: int, reading: options.Reading, common: options.Common
) -> "CalibrationText":
    from structlens_fast.models.text.tokenizer import PromptOptions
    from structlens_fast.studies.pruning.calibration import CalibrationText

    return CalibrationText(
        texts=read_texts(read_to_fit(source, reading.field, common.seed), common.seed),
        samples=samples,
        prompt_options=PromptOptions(chat_options=reading.chat_options, max_tokens=tokens),
        seed=common.seed,
    )


def _plans(
    pruning: Pruning, counts: list[int], removed: list[int] | None, kept: list[int] | None
) -> list[Plan]:
    """Build the plans of a dry run, which need not say how many blocks are to go."""
    is_open = not counts and removed is None and pruning.max_kl is None and pruning.ratio is None
    return [
        Plan(
            ratio=USUAL_RATIO if is_open else pruning.ratio,
            count=count,
            metric=pruning.metric,
            repair=pruning.repair,
            own_text=pruning.own_text,
            blocks=None if removed is None else as_blocks(removed),
            keep=as_blocks(kept or ()),
            max_kl=pruning.max_kl,
            heal_tokens=pruning.heal_tokens,
        )
        for count in ascending_counts(counts or None)
    ]


def _advise(
    model: str, source: "CalibrationText", plans: list[Plan], common: options.Common
) -> None:
    from structlens_fast.studies.pruning.advice import advise

    with distributed.alone(), output.progress_bars() as progress:
        advice = advise(common.open(model), source, plans, Run(None, common.threads, progress))
    if common.as_json:
        output.print_json(advice)
    else:
        output.print_tables(advice_tables(advice))


def _is_our_figure(path: Path) -> bool:
    return path.is_file() and _SIGNATURE.encode() in path.read_bytes()


def _publish_series(series: list[JsonObject], out: Path, as_json: bool) -> None:
    with staged_file(out / _FIGURE) as staging:
        series_figure(series).savefig(staging, format="png", metadata={"Software": _SIGNATURE})
    if as_json:
        output.print_json({"series": series})
    else:
        output.print_tables([series_table(series)])
    output.say(f"The models are in {out}; open {out / _FIGURE}")


def evaluate(
    *,
    models: Annotated[list[str], Argument(help="Hub ids or folders. The first is the baseline.")],
    data: options.Data,
    out: options.OptionalOut = None,
    scoring: options.Scoring,
    kl: Annotated[
        bool, Option("--kl", help="Add the KL from the first model, and the agreement with it.")
    ] = False,
    probes: Annotated[bool, Option("--probes", help="Add the probes of in-context use.")] = False,
    reading: options.Reading,
    common: options.Common,
) -> None:
    """Measure perplexity, accuracy or ROUGE-L, for one model or several."""
    corpora = read_each(data, reading.field, common.seed)

    from structlens_fast.studies.evaluation.run import evaluate as study

    result = runner.call(
        study,
        models,
        corpora,
        common=common,
        out=out,
        kl=kl,
        probes=probes,
        seed=common.seed,
        chat_options=reading.chat_options,
        **asdict(scoring),
    )
    output.publish(result, out, common.as_json)


@dataclass(frozen=True)
class Prunings:
    calibration: options.Source
    ratio: Annotated[
        list[str] | None, Option(help=f"Shares to remove. Default: {','.join(_PAPERS_RATIOS)}.")
    ] = None
    metric: Annotated[
        list[str] | None, Option(help="Metrics, auto or sleb. Default: every metric.")
    ] = None
    repair: Annotated[bool, Option(help="Add a repaired row for each metric.")] = False
    calibration_samples: options.CalibrationSamples = None
    calibration_tokens: options.CalibrationTokens = 512


def compare(
    *,
    model: options.Model,
    data: options.Data,
    prunings: Prunings,
    out: options.OptionalOut = None,
    scoring: options.Scoring,
    reading: options.Reading,
    common: options.Common,
) -> None:
    """Prune by each metric in memory, and print the paper's Tables 5 and 6."""
    from structlens_fast.studies.pruning import compare as study
    from structlens_fast.studies.scoring.task import ScoringOptions

    ratios = [float(ratio) for ratio in options.split_commas(prunings.ratio) or _PAPERS_RATIOS]
    metrics = options.split_commas(prunings.metric) or study.COMPARED
    plans = study.plans_for(ratios, metrics, with_repair=prunings.repair)
    run = Run(out, common.threads)
    calibration = _text(
        prunings.calibration,
        prunings.calibration_samples,
        prunings.calibration_tokens,
        reading,
        common,
    )
    scoring_options = ScoringOptions(
        **asdict(scoring), seed=common.seed, chat_options=reading.chat_options
    )
    corpora = read_each(data, reading.field, common.seed)
    comparison = study.PruningComparison(plans, calibration, corpora, scoring_options)
    with output.progress_bars() as progress:
        result = study.compare(common.open(model), comparison, replace(run, progress=progress))
    output.publish(result, out, common.as_json)
