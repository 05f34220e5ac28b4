"""A control repeats an analysis with one thing destroyed."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from structlens_fast._checks import check_choice
from structlens_fast.models.text.spelling import special_ids
from structlens_fast.models.types import Ids
from structlens_fast.results.analysis import CONTROLS
from structlens_fast.studies.analysis.job import Job
from structlens_fast.studies.analysis.nodes import Nodes


def as_controls(controls: str | Iterable[str] | None) -> tuple[str, ...]:
    """Checked names in their usual order."""
    names = [controls] if isinstance(controls, str) else list(controls or [])
    for name in names:
        check_choice(name, CONTROLS, "control")
    return tuple(name for name in CONTROLS if name in names)


def as_control(job: Job, name: str, seed: int) -> Job:
    """The same job, stored as a part of the first."""
    settings = {**job.settings, "control": name, "seed": int(seed)}
    return replace(job, settings=settings, run=job.run.part(name))


def with_shuffled_tokens(job: Job, seed: int) -> Job:
    """Special tokens stay in place, and the nodes stay at their positions."""
    special = list(special_ids(job.tokenizer))
    rng = np.random.default_rng(seed)

    def shuffled(ids: Ids) -> Ids:
        tokens = np.array(ids, dtype=np.int64)
        moves = ~np.isin(tokens, special)
        tokens[moves] = rng.permutation(tokens[moves])
        return tokens.tolist()

    samples = [
        replace(sample, ids=shuffled(sample.ids), source=shuffled(sample.source))
        for sample in job.samples
    ]
    # The words are gone, so a node is now the token that stands where one ended.
    return replace(job, samples=samples, nodes=[Nodes(each.positions) for each in job.nodes])
