"""structlens-fast dynamics"""

from structlens_fast.cli import options as shared
from structlens_fast.cli import output


def dynamics(
    model: shared.Model,
    data: shared.Data,
    lens: shared.Lens = None,
    out: shared.ResumableOut = None,
    samples: shared.Samples = 200,
    k: shared.Islands = 3,
    max_tokens: shared.MaxTokens = None,
    chat: shared.Chat = False,
    batch_size: shared.BatchSize = 8,
    device: shared.Device = None,
    dtype: shared.Dtype = None,
    threads: shared.Threads = None,
    seed: shared.Seed = 42,
    trust_remote_code: shared.Trust = False,
    as_json: shared.Json = False,
) -> None:
    """Follow the answers' probabilities through the layers, for right and wrong answers."""
    from structlens_fast.studies.dynamics import dynamics as trace

    with output.results_folder(out) as folder, output.progress_bars() as progress:
        result = trace(
            model,
            data,
            lens=lens,
            samples=samples,
            k=k,
            max_tokens=max_tokens,
            chat=chat,
            batch_size=batch_size,
            seed=seed,
            out=folder,
            threads=threads,
            progress=progress,
            **shared.loading(device, dtype, trust_remote_code),
        )
    output.publish(result, folder, as_json)
