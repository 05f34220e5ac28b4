"""structlens-fast dynamics"""

from dataclasses import asdict, dataclass

from structlens_fast.cli import options, output
from structlens_fast.cli.inputs import read_each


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

    from structlens_fast.studies.dynamics import dynamics as study

    with output.results_folder(out) as folder, output.progress_bars() as progress:
        result = study(
            model,
            corpora,
            out=folder,
            seed=common.seed,
            chat_options=reading.chat_options,
            threads=common.threads,
            progress=progress,
            **asdict(tracing),
            **common.loading,
        )
    output.publish(result, folder, common.as_json)
