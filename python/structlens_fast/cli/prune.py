"""structlens-fast prune"""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated

from typer import Option

from structlens_fast.cli import options, output
from structlens_fast.cli.inputs import read
from structlens_fast.report.pruning import pruning_tables
from structlens_fast.storage.files import check_target
from structlens_fast.storage.pruned_folder import PRUNED_FOLDER


@dataclass(frozen=True)
class Pruning:
    ratio: Annotated[float | None, Option(help="The share of blocks to remove.")] = None
    count: Annotated[int | None, Option(help="The number of blocks to remove.")] = None
    metric: Annotated[
        str, Option(help="auto, or one of analyze's metrics.", callback=lambda name: name.lower())
    ] = "auto"
    repair: Annotated[bool, Option(help="Fold a closed-form repair into the weights.")] = True
    own_text: Annotated[bool, Option(help="Fit the repair on the model's own text too.")] = True
    samples: options.CalibrationSamples = None
    max_tokens: options.CalibrationTokens = 512


def prune(
    *,
    model: options.Model,
    calibration: options.Source,
    out: Annotated[Path, Option(help="A new folder for the checkpoint.")],
    pruning: Pruning,
    overwrite: options.Overwrite = False,
    reading: options.Reading,
    common: options.Common,
) -> None:
    """Remove blocks, repair the rest, and save a standard checkpoint."""
    check_target(out, PRUNED_FOLDER, overwrite)
    corpus = read(calibration, reading.field, common.seed)

    from structlens_fast.studies.pruning.prune import prune as study

    with output.progress_bars() as progress:
        pruned = study(
            model,
            corpus,
            seed=common.seed,
            chat_options=reading.chat_options,
            threads=common.threads,
            progress=progress,
            **asdict(pruning),
            **common.loading,
        )
    pruned.save(out, overwrite=overwrite)
    if common.as_json:
        output.print_json(pruned.record)
    else:
        output.print_tables(pruning_tables(pruned.record))
    output.say(f"The model is in {out}")
