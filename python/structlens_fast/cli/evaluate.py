"""structlens-fast evaluate"""

from dataclasses import asdict
from typing import Annotated

from typer import Argument, Option

from structlens_fast.cli import options, output
from structlens_fast.cli.inputs import read_each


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

    from structlens_fast.studies.evaluation import evaluate as study

    with output.progress_bars() as progress:
        result = study(
            models,
            corpora,
            out=out,
            kl=kl,
            probes=probes,
            seed=common.seed,
            chat_options=reading.chat_options,
            threads=common.threads,
            progress=progress,
            **asdict(scoring),
            **common.loading,
        )
    output.publish(result, out, common.as_json)
