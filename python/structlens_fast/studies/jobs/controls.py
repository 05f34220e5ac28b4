"""A control repeats an analysis with one thing destroyed."""

from __future__ import annotations

import gc
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from structlens_fast._checks import check_choice
from structlens_fast.models.fresh import Blueprint
from structlens_fast.models.loading import Loading, open_model
from structlens_fast.models.parts import open_reader
from structlens_fast.models.text.spelling import special_ids
from structlens_fast.models.types import Ids, ModelSource, TokenizerSource
from structlens_fast.results.analysis import CONTROLS, RANDOM_WEIGHTS, SHUFFLED_TOKENS, Analysis
from structlens_fast.runs.run import Run
from structlens_fast.studies.jobs.job import Job, OnStates
from structlens_fast.studies.jobs.nodes import Nodes
from structlens_fast.studies.jobs.request import Request


class Subject(NamedTuple):
    """A model that is yet to be opened."""

    model: ModelSource
    tokenizer: TokenizerSource | None
    loading: Loading


def as_controls(controls: str | Iterable[str] | None) -> tuple[str, ...]:
    """Checked names in their usual order."""
    names = [controls] if isinstance(controls, str) else list(controls or [])
    for name in names:
        check_choice(name, CONTROLS, "control")
    return tuple(name for name in CONTROLS if name in names)


def _as_control(job: Job, name: str, seed: int) -> Job:
    """The same job, stored as a part of the first."""
    settings = {**job.settings, "control": name, "seed": int(seed)}
    return replace(job, settings=settings, run=job.run.part(name))


def _with_shuffled_tokens(job: Job, seed: int) -> Job:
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


def analyse_with_controls(
    request: Request,
    subject: Subject,
    run: Run,
    controls: tuple[str, ...],
    seed: int,
    on_states: OnStates | None = None,
) -> Analysis:
    """`on_states` sees only the real run."""
    loaded = open_model(*subject, needs_head=False)
    job = request.job(loaded, run, subject.loading.hub_revision)
    reader = open_reader(loaded.given, request.part)
    result = replace(job, on_states=on_states).analyse(reader)

    found = {}
    if SHUFFLED_TOKENS in controls:
        shuffled = _with_shuffled_tokens(job, seed)
        found[SHUFFLED_TOKENS] = _as_control(shuffled, SHUFFLED_TOKENS, seed).analyse(reader)
    if RANDOM_WEIGHTS in controls:
        blueprint = Blueprint.of(loaded.model)
        del loaded, reader  # a model that we loaded goes before the fresh one comes
        gc.collect()
        fresh = open_reader(blueprint.build(seed), request.part)
        found[RANDOM_WEIGHTS] = _as_control(job, RANDOM_WEIGHTS, seed).analyse(fresh)
    return replace(result, controls={name: found[name] for name in controls})
