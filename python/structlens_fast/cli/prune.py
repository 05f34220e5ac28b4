"""structlens-fast prune"""

import re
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
    max_kl: Annotated[
        float | None, Option(help="Remove as many blocks as keep the KL on text within this.")
    ] = None
    metric: Annotated[
        str,
        Option(help="auto, sleb, or one of analyze's metrics.", callback=lambda name: name.lower()),
    ] = "auto"
    repair: Annotated[bool, Option(help="Fold a closed-form repair into the weights.")] = True
    own_text: Annotated[bool, Option(help="Fit the repair on the model's own text too.")] = True
    samples: options.CalibrationSamples = None
    max_tokens: options.CalibrationTokens = 512


def _block_numbers(text: str | None) -> list[int] | None:
    if text is None:
        return None
    blocks: list[int] = []
    for part in text.replace(",", " ").split():
        run = re.fullmatch(r"(\d{1,4})(?:-(\d{1,4}))?", part)
        if run is None or int(run[2] or run[1]) < int(run[1]):
            raise ValueError(f"blocks are given as 3,12-14, not as {part!r}")
        blocks += range(int(run[1]), int(run[2] or run[1]) + 1)
    return blocks


def prune(
    *,
    model: options.Model,
    calibration: options.Source,
    out: Annotated[Path, Option(help="A new folder for the checkpoint.")],
    pruning: Pruning,
    blocks: Annotated[str | None, Option(help="The blocks to remove, such as 3,12-14.")] = None,
    keep: Annotated[str | None, Option(help="Blocks that must stay, likewise.")] = None,
    overwrite: options.Overwrite = False,
    reading: options.Reading,
    common: options.Common,
) -> None:
    """Remove blocks, repair the rest, and save a standard checkpoint."""
    removed = _block_numbers(blocks)
    kept = _block_numbers(keep)
    check_target(out, PRUNED_FOLDER, overwrite)
    corpus = read(calibration, reading.field, common.seed)

    from structlens_fast.studies.pruning.prune import prune as study

    with output.results_folder(out), output.progress_bars() as progress:
        pruned = study(
            model,
            corpus,
            blocks=removed,
            keep=kept or (),
            out=out,
            overwrite=overwrite,
            seed=common.seed,
            chat_options=reading.chat_options,
            threads=common.threads,
            progress=progress,
            **asdict(pruning),
            **common.loading,
        )
    if common.as_json:
        output.print_json(pruned.timed_record)
    else:
        output.print_tables(pruning_tables(pruned.timed_record))
    output.say(f"The model is in {out}")
