"""Choose the blocks to remove: by influence, by SLEB, or by a search for the least KL divergence.

The search removes one block per round. Each round retests the few blocks that were cheapest when
last measured, and removes the best. The result is compared with each metric's choice, and the
winner is improved by swapping single blocks.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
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

_SHORTLIST = 6
_SWAPS = 2
_SHORTLIST_OF_A_SWAP = 4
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


def lowest(scores: Floats, count: int, barred: Collection[int]) -> list[int]:
    """Return the `count` blocks with the lowest scores, other than the `barred` ones."""
    ascending = np.argsort(scores, kind="stable").tolist()
    return sorted([block for block in ascending if block not in barred][:count])


def least_influential(name: str, scores: Floats, count: int, barred: Collection[int]) -> list[int]:
    """Choose the `lowest` blocks by a metric, or refuse if that is undefined."""
    if np.isnan(scores).any():
        metric = METRIC_BY_NAME[name]
        raise ValueError(
            f"{metric.title} needs calibration texts of at least {metric.min_tokens} tokens"
        )
    return lowest(scores, count, barred)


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
            cache.advance_without(block, removed)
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
    alone : dict
        Each removable block's score when it alone is removed.
    proposers : dict
        For each set of the wanted size that was measured, what proposed it.
    """

    scorer: CandidateScorer
    rules: Rules
    journal: Journal
    progress: Progress
    alone: dict[int, CandidateScore] = field(default_factory=dict)
    proposers: dict[Blocks, list[str]] = field(default_factory=dict)
    _added_costs: dict[int, float] = field(default_factory=dict)

    def score(self, blocks: Blocks) -> CandidateScore:
        return CandidateScore(*self.journal.recall(f"{blocks}", lambda: self.scorer.score(blocks)))

    def _with_one_more(self, removed: Blocks, blocks: Collection[int]) -> dict[int, CandidateScore]:
        ascending = sorted(blocks)
        scores = self.journal.recall(
            f"{removed} and one of {ascending}",
            lambda: self.scorer.with_one_more(removed, ascending, self.progress),
        )
        return {
            block: CandidateScore(*score) for block, score in zip(ascending, scores, strict=True)
        }

    def _shortlist(self, without: Collection[int], length: int) -> list[int]:
        others = [block for block in self.rules.removable if block not in without]
        return sorted(others, key=self._added_costs.__getitem__)[:length]

    def rounds(self, most: int, max_kl: float | None) -> Blocks:
        """Remove up to `most` blocks greedily. With `max_kl`, stop before the KL passes it."""
        removed: Blocks = ()
        cost = 0.0
        self.alone = self._with_one_more((), self.rules.removable)
        self.progress("search", 0, most)
        for done in range(most):
            scores = self.alone
            if removed:
                scores = self._with_one_more(removed, self._shortlist(removed, _SHORTLIST))
            self._added_costs |= {block: score.cost - cost for block, score in scores.items()}
            best = min(scores, key=lambda block: scores[block].cost)
            if max_kl is not None and scores[best].kl > max_kl:
                break
            removed = _set_of([*removed, best])
            cost = scores[best].cost
            self.progress("search", done + 1, most)
        return removed

    def _enter(self, blocks: Blocks, name: str) -> None:
        if blocks in self.proposers or self.rules.is_possible(blocks):
            self.proposers.setdefault(blocks, []).append(name)

    def _cheapest(self, sets: Iterable[Blocks]) -> Blocks:
        return min(sets, key=lambda blocks: self.score(blocks).cost)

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

    def _try_swaps(self) -> None:
        """Add candidates in which one of the costliest removed blocks is swapped for another."""
        start = self._cheapest(self.proposers)
        for dear in sorted(start, key=self._added_costs.__getitem__, reverse=True)[:_SWAPS]:
            best = self._cheapest(self.proposers)
            others = self._shortlist(best, _SHORTLIST_OF_A_SWAP)
            if dear not in best or not others:
                continue
            rest = _set_of(set(best) - {dear})
            scores = self._with_one_more(rest, others)
            self._enter(
                _set_of([*rest, min(scores, key=lambda block: scores[block].cost)]), "a swap"
            )

    def choose(self, found: Blocks, seeds: Mapping[str, Blocks], max_kl: float | None) -> Blocks:
        """Return the best of the greedy set `found`, the metrics' sets `seeds`, and some swaps."""
        for name, blocks in {"rounds": found, **seeds}.items():
            self._enter(blocks, name)
        if not any(self.rules.keeps_pattern(blocks) for blocks in self.proposers):
            self._enter_a_run(len(found))
        if not self.proposers:
            return found  # which the removal then refuses, naming the cause
        for done, blocks in enumerate(self.proposers, start=1):
            self.score(blocks)
            self.progress("candidates", done, len(self.proposers))
        self._try_swaps()
        within = [x for x in self.proposers if max_kl is None or self.score(x).kl <= max_kl]
        sets = within or list(self.proposers)
        most_cost = _PATTERN_IS_WORTH * self.score(self._cheapest(sets)).cost
        regular = [
            x for x in sets if self.rules.keeps_pattern(x) and self.score(x).cost <= most_cost
        ]
        return self._cheapest(regular or sets)
