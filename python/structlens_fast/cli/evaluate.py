"""structlens-fast evaluate"""

from dataclasses import asdict
from typing import Annotated

from typer import Argument

from structlens_fast.cli import options, output


def evaluate(
    *,
    models: Annotated[list[str], Argument(help="Hub ids or folders. The first is the baseline.")],
    data: options.Data,
    out: options.OptionalOut = None,
    scoring: options.Scoring,
    common: options.Common,
) -> None:
    """Measure perplexity, accuracy or ROUGE-L, for one model or several."""
    from structlens_fast.studies.evaluation import evaluate as study

    with output.progress_bars() as progress:
        result = study(
            models,
            data,
            out=out,
            seed=common.seed,
            threads=common.threads,
            progress=progress,
            **asdict(scoring),
            **common.loading,
        )
    output.publish(result, out, common.as_json)
