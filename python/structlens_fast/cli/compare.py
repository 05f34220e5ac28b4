"""structlens-fast compare"""

from dataclasses import asdict, dataclass
from typing import Annotated

from typer import Option

from structlens_fast.cli import options, output
from structlens_fast.data.corpus import read_corpora, read_corpus, read_texts
from structlens_fast.runs.run import Run

_PAPERS_RATIOS = ["0.1", "0.25"]


@dataclass(frozen=True)
class Prunings:
    calibration: options.Source
    ratio: Annotated[
        list[str] | None, Option(help=f"Shares to remove. Default: {','.join(_PAPERS_RATIOS)}.")
    ] = None
    metric: Annotated[list[str] | None, Option(help="Metrics, or auto. Default: every metric.")] = (
        None
    )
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
    common: options.Common,
) -> None:
    """Prune by each metric in memory, and print the paper's Tables 5 and 6."""
    from structlens_fast.studies.pruning import compare as study
    from structlens_fast.studies.scoring.task import Protocol

    ratios = [float(ratio) for ratio in options.split_commas(prunings.ratio) or _PAPERS_RATIOS]
    metrics = options.split_commas(prunings.metric) or study.COMPARED
    contest = study.Contest(
        plans=study.plans_for(ratios, metrics, with_repair=prunings.repair),
        calibration=read_texts(read_corpus(prunings.calibration, common.seed), common.seed),
        calibration_samples=prunings.calibration_samples,
        calibration_tokens=prunings.calibration_tokens,
        corpora=read_corpora(data, common.seed),
        protocol=Protocol(**asdict(scoring), seed=common.seed),
    )
    with output.progress_bars() as progress:
        result = study.compare(common.open(model), contest, Run(out, common.threads, progress))
    output.publish(result, out, common.as_json)
