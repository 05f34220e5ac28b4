"""structlens-fast analyze"""

from typing import Annotated

from typer import Argument, Option

from structlens_fast.about import build_info
from structlens_fast.cli import options as shared
from structlens_fast.cli import output
from structlens_fast.data.texts import sample_text


def analyze(
    model: shared.Model,
    files: Annotated[
        list[str] | None,
        Argument(help="Files, folders or hf:NAME[:CONFIG[:SPLIT]]. Default: a bundled text."),
    ] = None,
    text: Annotated[list[str] | None, Option(help="A text to analyse. May be repeated.")] = None,
    out: shared.ResumableOut = None,
    metric: shared.Metrics = None,
    pairs: Annotated[str, Option(help="Layers to compare: all or adjacent.")] = "all",
    direction: Annotated[str, Option(help="Which way edges run: forward or both.")] = "forward",
    final_norm: Annotated[
        bool, Option("--final-norm", help="Take the last layer after the final norm.")
    ] = False,
    shots: shared.Shots = 5,
    samples: shared.Samples = 100,
    max_tokens: shared.MaxTokens = None,
    chat: shared.Chat = False,
    batch_size: shared.BatchSize = 8,
    max_minutes: Annotated[float, Option(help="Refuse a sample estimated to take longer.")] = 20,
    max_memory: Annotated[float, Option(help="Refuse one estimated to need more GB.")] = 16,
    device: shared.Device = None,
    dtype: shared.Dtype = None,
    threads: shared.Threads = None,
    seed: shared.Seed = 42,
    trust_remote_code: shared.Trust = False,
    as_json: shared.Json = False,
) -> None:
    """Build each layer's tree, compare the layers, and rank the blocks."""
    texts = shared.gather_prompts(files, text, shots, samples, seed)

    from structlens_fast.studies import analysis

    output.say(f"Analysing {model} with the {build_info()['isa']} kernels")
    with output.results_folder(out) as folder, output.progress_bars() as progress:
        result = analysis.analyze(
            model,
            texts or sample_text(),
            metrics=shared.split_commas(metric),
            pairs=pairs,
            direction=direction,
            max_tokens=max_tokens,
            chat=chat,
            final_norm=final_norm,
            batch_size=batch_size,
            max_minutes=max_minutes,
            max_memory=max_memory,
            out=folder,
            threads=threads,
            progress=progress,
            **shared.loading(device, dtype, trust_remote_code),
        )
    output.publish(result, folder, as_json, seed=seed)
