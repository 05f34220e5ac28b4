"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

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
ResumableOut = Annotated[
    Path | None, Option("--out", help="Results folder. Give the same one again to resume.")
]


def split_commas(values: list[str] | None) -> list[str] | None:
    return (
        [part.strip().lower() for value in values for part in value.split(",")] if values else None
    )
