"""structlens-fast report"""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from structlens_fast.cli import options, output
from structlens_fast.results.loading import load


@dataclass(frozen=True)
class Mining:
    k: options.Islands = 3
    size: Annotated[int, Option(min=1, help="Nodes per subtree.")] = 8
    min_support: Annotated[int, Option(min=1, help="Layers that must contain a subtree.")] = 2
    top: Annotated[int, Option(min=1, help="Subtrees per sample and ranking.")] = 100
    chunk_size: Annotated[int, Option(min=1, help="Tokens per chunk.")] = 4
    seed: options.Seed = 42


def report(
    folder: Annotated[Path, Argument(help="A results folder.")],
    mining: Mining,
    as_json: options.Json = False,
) -> None:
    """Draw the page, figures, tables and trees of stored results again."""
    output.publish(load(folder), folder, as_json, **asdict(mining))
