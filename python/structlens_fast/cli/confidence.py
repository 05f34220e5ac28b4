"""structlens-fast confidence"""

from typing import Annotated

from typer import Option

from structlens_fast.cli import options, output
from structlens_fast.cli.inputs import gather_prompts, read_each


def confidence(
    *,
    model: options.Model,
    data: options.Data,
    out: options.ResumableOut = None,
    metric: options.Metrics = None,
    max_new_tokens: Annotated[int, Option(min=1, help="Tokens to generate.")] = 1,
    prompting: options.Prompting,
    reading: options.Reading,
    common: options.Common,
) -> None:
    """Skip each block in turn, and correlate the confidence lost with its influence."""
    corpora = read_each(data, reading.field, common.seed)
    prompts = gather_prompts(corpora, prompting.shots, prompting.samples, common.seed)

    from structlens_fast.studies.confidence import confidence as study

    with output.results_folder(out) as folder, output.progress_bars() as progress:
        result = study(
            model,
            prompts,
            metrics=options.split_commas(metric),
            max_new_tokens=max_new_tokens,
            max_tokens=prompting.max_tokens,
            chat=prompting.chat,
            out=folder,
            chat_options=reading.chat_options,
            threads=common.threads,
            progress=progress,
            **common.loading,
        )
    output.publish(result, folder, common.as_json)
