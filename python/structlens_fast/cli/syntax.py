"""structlens-fast syntax"""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated

from typer import Option

from structlens_fast.cli import options, output


@dataclass(frozen=True)
class Scoring:
    samples: Annotated[int | None, Option(min=1, help="Sentences to draw. Default: all.")] = None
    control: Annotated[bool, Option(help="Also score a model with random weights.")] = True
    revision: options.Revision = None
    batch_size: options.BatchSize = 8


def syntax(
    *,
    model: options.Model,
    data: Annotated[Path, Option(help="A treebank in CoNLL-U.")],
    out: options.ResumableOut = None,
    scoring: Scoring,
    common: options.Common,
) -> None:
    """Score each layer's trees against a treebank's, beside a chain and random weights."""
    from structlens_fast.studies.syntax import syntax as study

    with output.results_folder(out) as folder, output.progress_bars() as progress:
        result = study(
            model,
            data,
            out=folder,
            seed=common.seed,
            threads=common.threads,
            progress=progress,
            **asdict(scoring),
            **common.loading,
        )
    output.publish(result, folder, common.as_json)
