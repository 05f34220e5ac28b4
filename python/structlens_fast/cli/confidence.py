"""structlens-fast confidence"""

from typing import Annotated

from typer import Option

from structlens_fast.cli import options as shared
from structlens_fast.cli import output


def confidence(
    model: shared.Model,
    data: shared.Data,
    out: shared.ResumableOut = None,
    metric: shared.Metrics = None,
    max_new_tokens: Annotated[int, Option(min=1, help="Tokens to generate.")] = 1,
    shots: shared.Shots = 5,
    samples: shared.Samples = 100,
    max_tokens: shared.MaxTokens = None,
    chat: shared.Chat = False,
    device: shared.Device = None,
    dtype: shared.Dtype = None,
    threads: shared.Threads = None,
    seed: shared.Seed = 42,
    trust_remote_code: shared.Trust = False,
    as_json: shared.Json = False,
) -> None:
    """Skip each block in turn, and correlate the confidence lost with its influence."""
    prompts = shared.gather_prompts(data, None, shots, samples, seed)

    from structlens_fast.studies.confidence import confidence as measure

    with output.results_folder(out) as folder, output.progress_bars() as progress:
        result = measure(
            model,
            prompts,
            metrics=shared.split_commas(metric),
            max_new_tokens=max_new_tokens,
            max_tokens=max_tokens,
            chat=chat,
            out=folder,
            threads=threads,
            progress=progress,
            **shared.loading(device, dtype, trust_remote_code),
        )
    output.publish(result, folder, as_json)
