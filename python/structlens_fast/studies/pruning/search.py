"""Searches for the blocks whose removal departs least from the dense model.

Blocks go one in a round. Only a shortlist is tried in each, by what a block cost when it was last
tried. That set then meets those that the metrics propose, and the best tries some swaps.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from structlens_fast.feedback import Progress
from structlens_fast.studies.pruning.journal import Journal
from structlens_fast.studies.pruning.trials import Score, Trials

Blocks: TypeAlias = tuple[int, ...]

_SHORTLIST = 6
_SWAPS = 2
_SHORTLIST_OF_A_SWAP = 4
# A set that keeps the model's pattern of layer types wins unless it costs this many times the best.
_PATTERN_IS_WORTH = 1.15


def _set_of(blocks: Iterable[int]) -> Blocks:
    return tuple(sorted(blocks))


@dataclass(frozen=True)
class Rules:
    """Which blocks may go, whether the model can lose a set, and whether that keeps its pattern."""

    removable: list[int]
    is_possible: Callable[[Blocks], bool]
    keeps_pattern: Callable[[Blocks], bool]


@dataclass
class Search:
    """One search.

    Attributes
    ----------
    alone : dict
        Each removable block's score when it alone is removed.
    proposers : dict
        For each set of the wanted size that was measured, what proposed it.
    """

    trials: Trials
    rules: Rules
    journal: Journal
    progress: Progress
    alone: dict[int, Score] = field(default_factory=dict)
    proposers: dict[Blocks, list[str]] = field(default_factory=dict)
    _added_costs: dict[int, float] = field(default_factory=dict)

    def score(self, blocks: Blocks) -> Score:
        return Score(*self.journal.recall(f"{blocks}", lambda: self.trials.score(blocks)))

    def _with_one_more(self, removed: Blocks, blocks: Collection[int]) -> dict[int, Score]:
        ascending = sorted(blocks)
        scores = self.journal.recall(
            f"{removed} and one of {ascending}",
            lambda: self.trials.with_one_more(removed, ascending, self.progress),
        )
        return {block: Score(*score) for block, score in zip(ascending, scores, strict=True)}

    def _shortlist(self, without: Collection[int], length: int) -> list[int]:
        others = [block for block in self.rules.removable if block not in without]
        return sorted(others, key=self._added_costs.__getitem__)[:length]

    def rounds(self, most: int, max_kl: float | None) -> Blocks:
        """Up to `most` blocks, and with `max_kl` only as many as stay within it."""
        removed: Blocks = ()
        cost = 0.0
        self.progress("search", 0, most)
        self.alone = self._with_one_more((), self.rules.removable)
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
        """Where only whole periods can go, or keep the pattern, a run of neighbours often does."""
        removable = self.rules.removable
        runs = [tuple(range(first, first + count)) for first in removable]
        runs = [run for run in runs if set(run) <= set(removable)]
        runs.sort(key=lambda run: sum(self.alone[block].cost for block in run))
        runs.sort(key=lambda run: not self.rules.keeps_pattern(run))
        best = next((run for run in runs if self.rules.is_possible(run)), None)
        if best is not None:
            self._enter(best, "a run")

    def _try_swaps(self) -> None:
        """Puts back each of the dearest blocks, for the best of some others."""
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
        """The best of the set `found` in the rounds, the `seeds` of its size, and some swaps."""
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
