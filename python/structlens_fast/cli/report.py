"""structlens-fast report"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from structlens_fast.cli import options as shared
from structlens_fast.cli import output
from structlens_fast.studies.loading import load


def report(
    folder: Annotated[Path, Argument(help="A results folder.")],
    k: shared.Islands = 3,
    size: Annotated[int, Option(min=1, help="Nodes per subtree.")] = 8,
    min_support: Annotated[int, Option(min=1, help="Layers that must contain a subtree.")] = 2,
    top: Annotated[int, Option(min=1, help="Subtrees per sample and ranking.")] = 100,
    chunk_size: Annotated[int, Option(min=1, help="Tokens per chunk.")] = 4,
    seed: shared.Seed = 42,
    as_json: shared.Json = False,
) -> None:
    """Draw the page, figures, tables and trees of stored results again."""
    options = {"k": k, "size": size, "min_support": min_support, "top": top}
    output.publish(load(folder), folder, as_json, chunk_size=chunk_size, seed=seed, **options)
