"""The commands that study a model's answers: `confidence` and `dynamics`."""

from dataclasses import asdict, dataclass
from typing import Annotated

from typer import Option

from structlens_fast.cli import options, runner
from structlens_fast.cli.inputs import gather_prompts, read_each


def confidence(
    *,
    model: options.Model,
    data: options.Data,
    out: options.ResumableOut = None,
    metrics: options.Metrics = None,
    max_new_tokens: Annotated[int, Option(min=1, help="Tokens to generate.")] = 1,
    shots: options.Shots = 5,
    samples: options.Samples = 100,
    max_tokens: options.MaxTokens = None,
    chat: options.Chat = False,
    reading: options.Reading,
    common: options.Common,
) -> None:
    """Skip each block in turn, and correlate the confidence lost with its influence."""
    corpora = read_each(data, reading.field, common.seed)
    prompts = gather_prompts(corpora, shots, samples, common.seed)

    from structlens_fast.studies.confidence.run import confidence as study

    runner.call_and_publish(
        study,
        model,
        prompts,
        out=out,
        common=common,
        metrics=metrics,
        max_new_tokens=max_new_tokens,
        max_tokens=max_tokens,
        chat=chat,
        chat_options=reading.chat_options,
    )


@dataclass(frozen=True)
class Tracing:
    lens: options.Lens = None
    samples: options.Samples = 200
    k: options.Islands = 3
    max_tokens: options.MaxTokens = None
    chat: options.Chat = False
    batch_size: options.BatchSize = 8


def dynamics(
    *,
    model: options.Model,
    data: options.Data,
    out: options.ResumableOut = None,
    tracing: Tracing,
    reading: options.Reading,
    common: options.Common,
) -> None:
    """Follow the answers' probabilities through the layers, for right and wrong answers."""
    corpora = read_each(data, reading.field, common.seed)

    from structlens_fast.studies.dynamics.run import dynamics as study

    runner.call_and_publish(
        study,
        model,
        corpora,
        out=out,
        common=common,
        seed=common.seed,
        chat_options=reading.chat_options,
        **asdict(tracing),
    )
