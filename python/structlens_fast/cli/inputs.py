"""The data that a command line names."""

from __future__ import annotations

import os
from collections.abc import Sequence

from structlens_fast._sampling import draw
from structlens_fast.data.corpus import read_corpus
from structlens_fast.data.files import SUFFIXES
from structlens_fast.data.hub import HUB_PREFIX
from structlens_fast.data.prompts import prompts_of
from structlens_fast.feedback import notice


def gather_prompts(sources: list[str], shots: int, samples: int, seed: int) -> list[str]:
    """A sample of what the sources hold together."""
    prompts = []
    for source in sources:
        prompts += prompts_of(read_corpus(source, seed), shots=shots, seed=seed)
    if len(prompts) > samples:
        notice(f"using {samples:,} of {len(prompts):,} samples; --samples sets how many")
    return draw(prompts, samples, seed)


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
