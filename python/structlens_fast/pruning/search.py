"""Choose the blocks to remove: by influence, by SLEB, or by a search for the least KL divergence.

The search removes one block per round, with linear stand-ins for the repair. Each round retests the
few blocks that were cheapest when last measured, and removes the best. That set and the blocks that
are cheapest alone are then compared under the repair itself.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TypeAlias

import numpy as np

from structlens_fast._types import Floats
from structlens_fast.analysis.nodes import NodeComparison, Selection
from structlens_fast.evaluation.partial_forward import BlockRunner
from structlens_fast.feedback import Progress
from structlens_fast.layers.metrics import METRIC_BY_NAME
from structlens_fast.models.batches import batched_windows
from structlens_fast.models.comparison import ComparisonOptions
from structlens_fast.models.loading import Loaded
from structlens_fast.models.predictor import Predictor
from structlens_fast.models.types import Windows
from structlens_fast.pruning.activation_cache import ActivationCache
from structlens_fast.pruning.candidates import CandidateScore, CandidateScorer
from structlens_fast.pruning.journal import Journal
from structlens_fast.stats import mean_of_defined
from structlens_fast.storage.run import Run

SLEB_WINDOWS = 4
Blocks: TypeAlias = tuple[int, ...]

_SHORTLIST = 4
# A block carries an ability if, without it alone, the probes' answers are a quarter less likely.
_KL_OF_AN_ABILITY = -math.log(0.75)
# A set that keeps the model's pattern of layer types wins unless it costs this many times the best.
_PATTERN_IS_WORTH = 1.15


def mean_influence(
    loaded: Loaded, windows: Windows, metrics: tuple[str, ...], select: str | None, run: Run
) -> dict[str, Floats]:
    """Measure each block's mean influence on the windows, by each metric."""
    method = ComparisonOptions(metrics, adjacent=True, threads=run.threads)
    samples = []
    for rows in batched_windows(loaded.model, windows):
        nodes = [Selection(select).of_ids(ids, loaded.tokenizer) for ids in rows]
        comparison = NodeComparison(method, loaded.reader.depth, rows, nodes)
        loaded.reader.stream(rows, comparison.add_all_tokens)
        samples += [comparison.result.influence(row) for row in range(len(rows))]
        run.progress("influence", len(samples), len(windows))
    return {metric: mean_of_defined([sample[metric] for sample in samples]) for metric in metrics}


def least_influential(name: str, scores: Floats, count: int, barred: Collection[int]) -> list[int]:
    """Choose the `count` blocks with the lowest scores by a metric, other than the `barred`."""
    if np.isnan(scores).any():
        metric = METRIC_BY_NAME[name]
        raise ValueError(
            f"{metric.title} needs calibration texts of at least {metric.min_tokens} tokens"
        )
    ascending = np.argsort(scores, kind="stable").tolist()
    return sorted([block for block in ascending if block not in barred][:count])


def sleb(
    runner: BlockRunner,
    predictor: Predictor,
    windows: Windows,
    count: int,
    barred: Collection[int],
    progress: Progress,
) -> list[int]:
    """Choose blocks as SLEB does: in each round, the one whose removal gives the least loss."""
    start = ActivationCache.at_start(runner, windows[:SLEB_WINDOWS])
    removed: list[int] = []
    for done in range(count):
        cache = start.copy()
        losses = {}
        for block in sorted(set(range(runner.depth)) - {*removed, *barred}):
            with runner.resumed(skip=removed):
                cache.advance_to(block)
            losses[block] = cache.mean_loss(predictor, without=[*removed, block])
        removed.append(min(losses, key=losses.__getitem__))
        progress("SLEB", done + 1, count)
    return sorted(removed)


def _set_of(blocks: Iterable[int]) -> Blocks:
    return tuple(sorted(blocks))


@dataclass(frozen=True)
class Rules:
    """The blocks that may be removed, and tests of whether a set is possible and keeps the
    attention pattern.
    """

    removable: list[int]
    is_possible: Callable[[Blocks], bool]
    keeps_pattern: Callable[[Blocks], bool]


@dataclass
class Search:
    """A search for the set of blocks whose removal costs least.

    Attributes
    ----------
    proposers : dict
        For each of the last sets, what proposed it.
    """

    scorer: CandidateScorer
    rules: Rules
    journal: Journal
    progress: Progress
    proposers: dict[Blocks, list[str]] = field(default_factory=dict)

    def repaired_score(self, blocks: Blocks) -> CandidateScore:
        measure = partial(self.scorer.repaired_score, blocks)
        return CandidateScore(*self.journal.recall(f"repaired without {blocks}", measure))

    def _with_one_more(self, removed: Blocks, blocks: Collection[int]) -> dict[int, CandidateScore]:
        ascending = sorted(blocks)
        scores = self.journal.recall(
            f"without {removed} and one of {ascending}",
            partial(self.scorer.with_one_more, removed, ascending, self.progress),
        )
        return {
            block: CandidateScore(*score) for block, score in zip(ascending, scores, strict=True)
        }

    @cached_property
    def alone(self) -> dict[int, CandidateScore]:
        """Each removable block's score when it alone is removed."""
        return self._with_one_more((), self.rules.removable)

    def _carries_an_ability(self, block: int) -> bool:
        return self.alone[block].probe_kl > _KL_OF_AN_ABILITY

    def _ranked(self, costs: Mapping[int, float]) -> list[int]:
        """Sort blocks by their `costs`, but put those that carry an ability last."""
        return sorted(costs, key=lambda block: (self._carries_an_ability(block), costs[block]))

    def rounds(self, most: int, max_kl: float | None) -> Blocks:
        """Remove up to `most` blocks greedily. With `max_kl`, stop before the KL passes it."""
        removed: Blocks = ()
        cost = 0.0
        added_costs: dict[int, float] = {}
        scores = self.alone
        self.progress("search", 0, most)
        for done in range(most):
            if removed:
                scores = self._with_one_more(removed, self._ranked(added_costs)[:_SHORTLIST])
            added_costs |= {block: score.cost - cost for block, score in scores.items()}
            best = self._ranked({block: score.cost for block, score in scores.items()})[0]
            larger = _set_of([*removed, best])
            if max_kl is not None and self.repaired_score(larger).kl > max_kl:
                break
            removed = larger
            cost = scores[best].cost
            del added_costs[best]
            self.progress("search", done + 1, most)
        return removed

    def _enter(self, blocks: Blocks, name: str) -> None:
        if blocks in self.proposers or self.rules.is_possible(blocks):
            self.proposers.setdefault(blocks, []).append(name)

    def _cheapest(self, sets: Iterable[Blocks]) -> Blocks:
        return min(sets, key=lambda blocks: self.repaired_score(blocks).cost)

    def _enter_a_run(self, count: int) -> None:
        """Add the cheapest run of consecutive blocks as a candidate. It often keeps the pattern."""
        removable = self.rules.removable
        runs = [tuple(range(first, first + count)) for first in removable]
        runs = [run for run in runs if set(run) <= set(removable)]
        runs.sort(key=lambda run: sum(self.alone[block].cost for block in run))
        runs.sort(key=lambda run: not self.rules.keeps_pattern(run))
        best = next((run for run in runs if self.rules.is_possible(run)), None)
        if best is not None:
            self._enter(best, "a run")

    def choose(self, found: Blocks, max_kl: float | None) -> Blocks:
        """Return the best, once repaired, of the greedy set `found` and others of its size."""
        self._enter(found, "rounds")
        # Neighbours cost much together, which the rounds avoid, but one wide gap repairs well.
        cheapest = self._ranked({block: score.cost for block, score in self.alone.items()})
        count = len(found)
        self._enter(_set_of(cheapest[:count]), "the cheapest alone")
        # A stand-in can promise more than the repair keeps, so no set wins without a rival.
        others = [block for block in cheapest[count:] if not self._carries_an_ability(block)]
        if len(self.proposers) == 1 and others:
            self._enter(_set_of([*cheapest[: count - 1], others[0]]), "the next cheapest")
        if not any(self.rules.keeps_pattern(blocks) for blocks in self.proposers):
            self._enter_a_run(count)
        if not self.proposers:
            return found  # which the removal then refuses, naming the cause
        scores = {}
        for done, blocks in enumerate(self.proposers, start=1):
            scores[blocks] = self.repaired_score(blocks)
            self.progress("candidates", done, len(self.proposers))
        sets = [x for x in scores if max_kl is None or scores[x].kl <= max_kl] or list(scores)
        most_cost = _PATTERN_IS_WORTH * scores[self._cheapest(sets)].cost
        regular = [x for x in sets if self.rules.keeps_pattern(x) and scores[x].cost <= most_cost]
        return self._cheapest(regular or sets)
