"""structlens-fast prune"""

from pathlib import Path
from typing import Annotated

from typer import Option

from structlens_fast.cli import options as shared
from structlens_fast.cli import output
from structlens_fast.data.corpus import read_corpus
from structlens_fast.storage.files import check_target
from structlens_fast.storage.pruned_folder import PRUNED_FOLDER


def prune(
    model: shared.Model,
    calibration: shared.Calibration,
    out: Annotated[Path, Option(help="A new folder for the checkpoint.")],
    ratio: Annotated[float | None, Option(help="The share of blocks to remove.")] = None,
    count: Annotated[int | None, Option(help="The number of blocks to remove.")] = None,
    metric: Annotated[str, Option(help="auto, or one of analyze's metrics.")] = "auto",
    repair: Annotated[bool, Option(help="Fold a closed-form repair into the weights.")] = True,
    own_text: Annotated[bool, Option(help="Fit the repair on the model's own text too.")] = True,
    samples: shared.CalibrationSamples = None,
    max_tokens: Annotated[int, Option(min=2, help="Tokens per calibration window.")] = 512,
    overwrite: shared.Overwrite = False,
    device: shared.Device = None,
    dtype: shared.Dtype = None,
    threads: shared.Threads = None,
    seed: shared.Seed = 42,
    trust_remote_code: shared.Trust = False,
    as_json: shared.Json = False,
) -> None:
    """Remove blocks, repair the rest, and save a standard checkpoint."""
    from structlens_fast.report.scores import pruning_tables
    from structlens_fast.studies import pruning

    check_target(out, PRUNED_FOLDER, overwrite)
    with output.progress_bars() as progress:
        pruned = pruning.prune(
            model,
            read_corpus(calibration, seed),
            ratio=ratio,
            count=count,
            metric=metric.lower(),
            repair=repair,
            own_text=own_text,
            samples=samples,
            max_tokens=max_tokens,
            seed=seed,
            threads=threads,
            progress=progress,
            **shared.loading(device, dtype, trust_remote_code),
        )
    pruned.save(out, overwrite=overwrite)
    if as_json:
        output.print_json(pruned.record)
    else:
        output.print_tables(pruning_tables(pruned.record))
    output.say(f"The model is in {out}")
