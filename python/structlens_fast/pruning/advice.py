"""`prune --dry-run`: measure each block alone, and count the memory of the real run."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from structlens_fast.evaluation.partial_forward import BlockRunner
from structlens_fast.evaluation.probes import PRACTISED, UNSEEN, Probes
from structlens_fast.evaluation.task import item_logits, right_answers
from structlens_fast.layers.metrics import METRICS
from structlens_fast.models.edits import evaluating
from structlens_fast.models.loading import Loaded
from structlens_fast.models.memory import BYTES_PER_GIGABYTE, room_beside, weight_bytes
from structlens_fast.models.predictor import Predictor
from structlens_fast.pruning.activation_cache import ActivationCache
from structlens_fast.pruning.calibration import Calibration, CalibrationText
from structlens_fast.pruning.journal import Journal
from structlens_fast.pruning.memory import memory_needs
from structlens_fast.pruning.plan import PAPER_SAMPLES, Plan
from structlens_fast.pruning.pruner import Pruner
from structlens_fast.pruning.verdict import has_collapsed
from structlens_fast.report.tables import Row, Table, spaced
from structlens_fast.storage.run import Run

_ITEMS_PER_TASK = 3


class _Abilities:
    """Finds the probes that collapse without a block. Blocks must be tried in ascending order."""

    def __init__(self, runner: BlockRunner, predictor: Predictor, probes: Probes) -> None:
        self._predictor = predictor
        self._items = [
            (task, item)
            for task in (*PRACTISED, UNSEEN)
            for item in probes.draw(task, _ITEMS_PER_TASK, "advice")
        ]
        self.cache = ActivationCache.one_by_one(runner, [item.ids for _, item in self._items])
        self._dense = self._shares_right(without=())

    def _shares_right(self, without: Collection[int]) -> dict[str, float]:
        shares = dict.fromkeys((task for task, _ in self._items), 0.0)
        for (task, item), state in zip(self._items, self.cache.states, strict=True):
            with self.cache.runner.resumed(self.cache.layer, state, without):
                right = right_answers(item, item_logits(self._predictor, item))
            shares[task] += right / len(item.scored) / _ITEMS_PER_TASK
        return shares

    def lost_without(self, block: int) -> list[str]:
        self.cache.advance_to(block)
        after = self._shares_right(without=[block])
        return [task for task in after if has_collapsed(self._dense[task], after[task])]


@dataclass(frozen=True)
class BlockCost:
    """What removing one block alone costs, the abilities that are `lost`, and its influences."""

    block: int
    cost: float
    kl: float
    lost: list[str]
    influence: dict[str, float]


@dataclass(frozen=True)
class Gigabytes:
    weights: float
    beside_the_weights: float
    room: float


@dataclass(frozen=True)
class Advice:
    """What a dry run found. The memory is that of removing the `counts` of blocks."""

    model: str
    blocks: list[BlockCost]
    counts: list[int]
    gigabytes: Gigabytes

    def tables(self) -> list[Table]:
        """Show the blocks, the cheapest first, and then the memory."""
        rows: list[Row] = [
            [each.block, each.cost, each.kl, ", ".join(each.lost), *each.influence.values()]
            for each in sorted(self.blocks, key=lambda block: block.cost)
        ]
        columns = ["block", "cost", "KL on text", "abilities lost", *self.blocks[0].influence]
        note = (
            "Each block is removed alone, as in the search; blocks that are removed together can "
            "cost more. The abilities are those lost without repair. The last columns are each "
            "metric's influence."
        )
        memory = self.gigabytes
        needs: list[Row] = [
            ["blocks to remove", spaced(self.counts)],
            ["GB at the peak", f"{memory.weights + memory.beside_the_weights:,.1f}"],
            ["GB of that beside the weights", f"{memory.beside_the_weights:,.1f}"],
            ["GB of room beside the weights", f"{memory.room:,.1f}"],
        ]
        left_out = "The memory of Python and its libraries is not counted."
        return [
            Table("What each block costs", columns, rows, note),
            Table("The real run", ["", "estimate"], needs, left_out),
        ]


def advise(loaded: Loaded, source: CalibrationText, plans: Sequence[Plan], run: Run) -> Advice:
    """Measure what each block costs, and count the plans' memory. The model is left as it was."""
    plan = plans[-1]
    calibration = Calibration.draw(loaded, source, source.samples_for(plan))
    with evaluating(loaded.model, run.threads):
        pruner = Pruner(loaded, calibration, run)
        for each in plans:
            pruner.check(each)
        calibration.check_held_out()
        scorer = pruner.scorer(plan, Journal())
        abilities = _Abilities(pruner.runner, loaded.predictor, pruner.probes)
        removable = pruner.removable(plan)
        scores = scorer.with_one_more((), removable, run.progress)
        lost = {block: abilities.lost_without(block) for block in removable}
        rankings = pruner.mean_influence(calibration.windows[:PAPER_SAMPLES], METRICS)
        peak = max(need.size for need in memory_needs(loaded, pruner, calibration, plan))
    blocks = []
    for block, score in zip(removable, scores, strict=True):
        influence = {name: float(values[block]) for name, values in rankings.items()}
        blocks.append(BlockCost(block, score.cost, score.kl, lost[block], influence))
    sizes = (weight_bytes(loaded.model), peak, room_beside(loaded.model))
    return Advice(
        model=loaded.name,
        blocks=blocks,
        counts=[each.expected_count(pruner.depth) for each in plans],
        gigabytes=Gigabytes(*(size / BYTES_PER_GIGABYTE for size in sizes)),
    )
