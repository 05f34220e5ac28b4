"""structlens-fast compare"""

from dataclasses import asdict, dataclass, replace
from typing import Annotated

from typer import Option

from structlens_fast.cli import options, output
from structlens_fast.cli.inputs import read, read_each
from structlens_fast.data.texts import read_texts
from structlens_fast.runs.run import Run

_PAPERS_RATIOS = ["0.1", "0.25"]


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
    from structlens_fast.models.text.encoder import Wording
    from structlens_fast.studies.pruning import compare as study
    from structlens_fast.studies.pruning.calibration import CalibrationText
    from structlens_fast.studies.scoring.task import Protocol

    ratios = [float(ratio) for ratio in options.split_commas(prunings.ratio) or _PAPERS_RATIOS]
    metrics = options.split_commas(prunings.metric) or study.COMPARED
    plans = study.plans_for(ratios, metrics, with_repair=prunings.repair)
    run = Run(out, common.threads)
    calibration = CalibrationText(
        texts=read_texts(read(prunings.calibration, reading.field, common.seed), common.seed),
        samples=prunings.calibration_samples,
        wording=Wording(chat_options=reading.chat_options, max_tokens=prunings.calibration_tokens),
        seed=common.seed,
    )
    protocol = Protocol(**asdict(scoring), seed=common.seed, chat_options=reading.chat_options)
    corpora = read_each(data, reading.field, common.seed)
    contest = study.Contest(plans, calibration, corpora, protocol)
    with output.progress_bars() as progress:
        result = study.compare(common.open(model), contest, replace(run, progress=progress))
    output.publish(result, out, common.as_json)
