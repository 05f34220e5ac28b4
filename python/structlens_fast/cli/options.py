"""Arguments and options that several commands share."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from structlens_fast.data.corpus import HUB_PREFIX, read_corpus, sample
from structlens_fast.data.formats import SUFFIXES
from structlens_fast.data.prompts import prompts_of
from structlens_fast.feedback import notice

Model = Annotated[str, Argument(help="A hub id or a folder.", show_default=False)]
Device = Annotated[str | None, Option(help="cpu, cuda, cuda:1, ... Default: all GPUs, or the CPU.")]
Dtype = Annotated[str | None, Option(help="Default: float32 on a CPU, the checkpoint's on a GPU.")]
Threads = Annotated[int | None, Option(min=1, help="Default: the CPUs that the process may use.")]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, help="For every random choice.")]
Json = Annotated[bool, Option("--json", help="Print the results as JSON.")]
Trust = Annotated[bool, Option("--trust-remote-code", help="Run the code that a model ships.")]
Chat = Annotated[bool, Option("--chat", help="Use the tokenizer's chat template.")]
BatchSize = Annotated[int, Option(min=1, help="The most samples in one forward pass.")]
MaxTokens = Annotated[int | None, Option(min=1, help="Tokens per sample.")]
Metrics = Annotated[
    list[str] | None,
    Option(
        "--metric",
        "--metrics",
        help="cka, cos-base, cos-struct, tree-edit, edge-edit. Repeat or separate with commas. "
        "Default: all.",
    ),
]
Shots = Annotated[int, Option(min=0, help="Solved examples before each question.")]
Samples = Annotated[int, Option(min=1, help="The most samples to draw from the data.")]
Data = Annotated[list[str], Option(help="Files, folders or hf:NAME[:CONFIG[:SPLIT]].")]
Calibration = Annotated[str, Option(help="A file, a folder or hf:NAME[:CONFIG[:SPLIT]].")]
CalibrationSamples = Annotated[
    int | None,
    Option(min=1, help="Calibration windows. Default: 64, or 10 for one metric without repair."),
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace this command's earlier output.")]
Lens = Annotated[
    str | None,
    Option(help="A tuned lens: a folder, or a published one's model id. Default: logit lens."),
]
Islands = Annotated[int, Option("--k", min=2, help="Islands per similarity matrix.")]
ResumableOut = Annotated[
    Path | None, Option("--out", help="Results folder. Give the same one again to resume.")
]


def split_commas(values: list[str] | None) -> list[str] | None:
    return (
        [part.strip().lower() for value in values for part in value.split(",")] if values else None
    )


def gather_prompts(
    sources: list[str] | None, texts: list[str] | None, shots: int, samples: int, seed: int
) -> list[str]:
    """The texts given directly, and a sample of what the sources hold."""
    corpora = [read_corpus(source, seed) for source in sources or []]
    prompts = [prompt for c in corpora for prompt in prompts_of(c, shots=shots, seed=seed)]
    if len(prompts) > samples:
        notice(f"using {samples:,} of {len(prompts):,} samples; --samples sets how many")
    return [*(texts or []), *sample(prompts, samples, seed)]


def loading(device: str | None, dtype: str | None, trust_remote_code: bool) -> dict[str, Any]:
    return {"device": device, "dtype": dtype, "trust_remote_code": trust_remote_code}


def _names_data(argument: str) -> bool:
    """False for an option, and for a model given last: a hub id, or a folder with a config."""
    # Unlike Path.exists, os.path.exists is false for a text that cannot be a file's name.
    if argument.startswith("-") or os.path.exists(os.path.join(argument, "config.json")):
        return False
    return (
        argument.startswith(HUB_PREFIX)
        or argument.lower().endswith(SUFFIXES)
        or os.path.exists(argument)
    )


def spread_data(arguments: Sequence[str]) -> list[str]:
    """Lets `--data` take several paths in a row, as a shell's wildcard gives them."""
    spread: list[str] = []
    for argument in arguments:
        follows_data = len(spread) >= 2 and spread[-2] == "--data"
        if follows_data and _names_data(argument):
            spread.append("--data")
        spread.append(argument)
    return spread
