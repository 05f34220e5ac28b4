"""structlens-fast prune"""

import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated

from typer import Option

from structlens_fast._types import JsonObject
from structlens_fast.about import PROGRAM
from structlens_fast.cli import options, output
from structlens_fast.cli.inputs import read
from structlens_fast.report.pruning import pruning_tables, series_figure, series_table
from structlens_fast.runs import ranks
from structlens_fast.storage.files import check_target, staged_file
from structlens_fast.storage.pruned_folder import PRUNED_FOLDER

_FIGURE = "quality.png"
_SIGNATURE = f"{PROGRAM} prune"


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
    repair: Annotated[bool, Option(help="Fold a closed-form repair into the weights.")] = True
    own_text: Annotated[bool, Option(help="Fit the repair on the model's own text too.")] = True
    heal_tokens: Annotated[
        int, Option(help="Distil the dense model into the pruned one on so many tokens.")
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
    out: Annotated[Path, Option(help="A new folder for the checkpoint.")],
    pruning: Pruning,
    count: Annotated[
        str | None, Option(help="The number of blocks to remove, or several, such as 2,4,6.")
    ] = None,
    blocks: Annotated[str | None, Option(help="The blocks to remove, such as 3,12-14.")] = None,
    keep: Annotated[str | None, Option(help="Blocks that must stay, likewise.")] = None,
    overwrite: options.Overwrite = False,
    reading: options.Reading,
    common: options.Common,
) -> None:
    """Remove blocks, repair the rest, and save a standard checkpoint."""
    if not ranks.is_leader() and not pruning.heal_tokens:  # which alone is shared
        return
    removed = _numbers(blocks, "blocks")
    kept = _numbers(keep, "blocks")
    counts = _numbers(count, "counts") or []
    is_series = len(counts) > 1
    if not is_series:
        check_target(out, PRUNED_FOLDER, overwrite)
    elif (out / _FIGURE).exists() and not (overwrite and _is_our_figure(out / _FIGURE)):
        raise FileExistsError(f"{out / _FIGURE} already exists; move it, or choose a new folder")
    corpus = read(calibration, reading.field, common.seed)

    from structlens_fast.studies.pruning.prune import prune as study

    with output.results_folder(out), output.progress_bars() as progress:
        pruned = study(
            model,
            corpus,
            count=counts if is_series else next(iter(counts), None),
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
    if not ranks.is_leader():
        return
    if is_series:
        _publish_series(pruned.series, out, common.as_json)
        return
    if common.as_json:
        output.print_json(pruned.timed_record)
    else:
        output.print_tables(pruning_tables(pruned.timed_record))
    output.say(f"The model is in {out}")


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
