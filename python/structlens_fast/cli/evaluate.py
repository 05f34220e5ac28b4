"""structlens-fast evaluate, and structlens-fast compare"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from structlens_fast.cli import options as shared
from structlens_fast.cli import output
from structlens_fast.data.corpus import read_corpus

Out = Annotated[
    Path | None, Option("--out", help="Also keep the results here, and resume from it.")
]
Window = Annotated[int | None, Option(min=2, help="Text window (512), or a limit on prompts.")]
NewTokens = Annotated[int, Option(min=1, help="The longest summary.")]


def evaluate(
    models: Annotated[list[str], Argument(help="Hub ids or folders. The first is the baseline.")],
    data: shared.Data,
    out: Out = None,
    shots: shared.Shots = 5,
    samples: shared.Samples = 200,
    max_tokens: Window = None,
    max_new_tokens: NewTokens = 512,
    chat: shared.Chat = False,
    device: shared.Device = None,
    dtype: shared.Dtype = None,
    threads: shared.Threads = None,
    seed: shared.Seed = 42,
    trust_remote_code: shared.Trust = False,
    as_json: shared.Json = False,
) -> None:
    """Measure perplexity, accuracy or ROUGE-L, for one model or several."""
    from structlens_fast.studies import evaluation

    with output.progress_bars() as progress:
        result = evaluation.evaluate(
            models,
            data,
            shots=shots,
            samples=samples,
            max_tokens=max_tokens,
            max_new_tokens=max_new_tokens,
            chat=chat,
            seed=seed,
            out=out,
            threads=threads,
            progress=progress,
            **shared.loading(device, dtype, trust_remote_code),
        )
    output.publish(result, out, as_json)


def compare(
    model: shared.Model,
    calibration: shared.Calibration,
    data: shared.Data,
    ratio: Annotated[list[str] | None, Option(help="Shares to remove. Default: 0.1,0.25.")] = None,
    metric: Annotated[list[str] | None, Option(help="Metrics, or auto. Default: the five.")] = None,
    repair: Annotated[bool, Option(help="Add a repaired row for each metric.")] = False,
    calibration_samples: shared.CalibrationSamples = None,
    calibration_tokens: Annotated[int, Option(min=2, help="Tokens per calibration window.")] = 512,
    out: Out = None,
    shots: shared.Shots = 5,
    samples: shared.Samples = 200,
    max_tokens: Window = None,
    max_new_tokens: NewTokens = 512,
    chat: shared.Chat = False,
    device: shared.Device = None,
    dtype: shared.Dtype = None,
    threads: shared.Threads = None,
    seed: shared.Seed = 42,
    trust_remote_code: shared.Trust = False,
    as_json: shared.Json = False,
) -> None:
    """Prune by each metric in memory, and print the paper's Tables 5 and 6."""
    from structlens_fast.studies import evaluation, tasks

    with output.progress_bars() as progress:
        result = evaluation.compare(
            model,
            read_corpus(calibration, seed),
            data,
            ratios=map(float, shared.split_commas(ratio) or ["0.1", "0.25"]),
            metrics=shared.split_commas(metric) or evaluation.COMPARED,
            repairs=[False, True] if repair else [False],
            calibration_samples=calibration_samples,
            calibration_tokens=calibration_tokens,
            protocol=tasks.Protocol(shots, samples, max_tokens, max_new_tokens, chat, seed),
            out=out,
            threads=threads,
            progress=progress,
            **shared.loading(device, dtype, trust_remote_code),
        )
    output.publish(result, out, as_json)
