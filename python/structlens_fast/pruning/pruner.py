"""Choose the blocks of one model and repair their gaps, for one plan or several."""

from __future__ import annotations

from functools import cached_property, partial

import numpy as np

from structlens_fast import distributed
from structlens_fast._types import Floats
from structlens_fast.evaluation.partial_forward import BlockRunner
from structlens_fast.evaluation.probes import Probes
from structlens_fast.feedback import notice
from structlens_fast.models.architecture import (
    attention_pattern,
    image_feature_receivers,
    keeps_pattern,
    reads_more_than_text,
    refuse_adapters,
    refuse_encoder_decoder,
    shared_key_producers,
)
from structlens_fast.models.edits import Edits
from structlens_fast.models.loading import Loaded
from structlens_fast.models.types import Windows
from structlens_fast.pruning import search as selection
from structlens_fast.pruning.activation_cache import ActivationCache
from structlens_fast.pruning.calibration import Calibration
from structlens_fast.pruning.candidates import (
    SEARCH_TOKENS,
    CandidateScore,
    CandidateScorer,
    SearchData,
    trial_windows,
)
from structlens_fast.pruning.healing import Healer
from structlens_fast.pruning.journal import Journal
from structlens_fast.pruning.plan import AUTO, SLEB, Plan
from structlens_fast.pruning.record import (
    BlockChoice,
    Candidate,
    HeldOutLoss,
    Number,
    Repair,
    as_number,
)
from structlens_fast.pruning.removal import Removal
from structlens_fast.pruning.repair import Repaired, Repairer
from structlens_fast.pruning.search import Blocks, Rules, Search
from structlens_fast.pruning.stand_ins import fit_stand_ins
from structlens_fast.storage.run import Run

_TRIAL_TOKENS = 16
_QUICK_WINDOWS = 3
PROBES_IN_THE_REPAIR = 8  # of each task


def _numbers(rankings: dict[str, Floats]) -> dict[str, list[Number]]:
    return {name: [as_number(score) for score in scores] for name, scores in rankings.items()}


def _candidates(search: Search) -> list[Candidate]:
    """List the sets that the search measured, the best first."""
    scores = {blocks: search.repaired_score(blocks) for blocks in search.proposers}
    return [
        Candidate(list(blocks), search.proposers[blocks], *map(as_number, scores[blocks]))
        for blocks in sorted(scores, key=lambda blocks: scores[blocks].cost)
    ]


class Pruner:
    """Carries out plans, and caches measurements of the dense model.

    Undo each plan before the next.
    """

    def __init__(
        self, loaded: Loaded, calibration: Calibration, run: Run, together: tuple[str, ...] = ()
    ) -> None:
        """Prepare a model. The metrics in `together` are all measured when one is needed."""
        refuse_encoder_decoder(loaded.model, "pruning")
        refuse_adapters(loaded.given)
        self._loaded = loaded
        self._model = loaded.model
        self._predictor = loaded.predictor
        self._calibration = calibration
        self._run = run
        self.runner = BlockRunner(loaded.reader)
        self._together = together
        self._influence: dict[str, Floats] = {}
        self._own_texts: dict[bool, Windows] = {}
        self.probes = Probes.of(loaded, calibration.fit, calibration.seed)
        self.depth = self.runner.depth

    def check(self, plan: Plan) -> None:
        """Refuse a plan that is known to fail, before the slow work begins."""
        count = plan.blocks_to_remove(self.depth)
        if plan.repair and any(weight.is_meta for weight in self.runner.blocks.parameters()):
            raise ValueError(
                "some of this model's blocks are offloaded, and so cannot take the repair; load it "
                "whole, as with --device cpu, or pass --no-repair"
            )
        if plan.measures_loss:
            self._calibration.check_held_out()
        if plan.blocks is not None:
            Removal(self._model, plan.blocks).check()
        elif plan.max_kl is None and count > self.depth - len(self._barred(plan)):
            raise ValueError(f"this model cannot lose {count} blocks")
        if plan.heal_tokens:
            self.healer([], Edits()).check()

    def healer(self, removed: list[int], edits: Edits) -> Healer:
        return Healer(self.runner, self._predictor, removed, edits, self._calibration.seed)

    def choose(self, plan: Plan, journal: Journal) -> BlockChoice:
        """Choose the blocks. They are not yet removed."""
        self.check(plan)
        choice = distributed.broadcast(self._choose(plan, journal))
        Removal(self._model, choice.removed).check()
        self._notice_other_inputs(choice.removed)
        return choice

    def _barred(self, plan: Plan) -> set[int]:
        needed = shared_key_producers(self._model) | image_feature_receivers(self._model)
        return {*needed, *self._idle_on_text, *plan.keep}

    @property
    def _idle_on_text(self) -> set[int]:
        """The blocks that text never reaches, such as those that attend to an image."""
        return set(range(self.depth)).difference(self.runner.reader.trace.places)

    def _notice_other_inputs(self, removed: list[int]) -> None:
        """Say what a removal may do to the inputs that the calibration text cannot stand for."""
        lost = sorted(self._idle_on_text.intersection(removed))
        if lost:
            notice(f"the blocks {lost} run only on inputs such as images, which will suffer")
        elif reads_more_than_text(self._model):
            notice(
                "this model also reads images or sound, but its pruning was chosen and measured "
                "on text alone; test those inputs before you use it"
            )

    def _choose(self, plan: Plan, journal: Journal) -> BlockChoice:
        count = plan.blocks_to_remove(self.depth)
        if plan.blocks is not None:
            return BlockChoice(list(plan.blocks), "given")
        if plan.metric == AUTO:
            return self._search(plan, journal)
        if plan.metric == SLEB:
            given = (self.runner, self._predictor, self._calibration.fit)
            removed = selection.sleb(*given, count, self._barred(plan), self._run.progress)
            return BlockChoice(removed, SLEB)
        return self._least_influential(count, plan.metric, self._barred(plan))

    def _loss(self, windows: Windows, without: list[int]) -> float:
        return ActivationCache.at_start(self.runner, windows).mean_loss(self._predictor, without)

    def _held_out_loss(self, without: list[int]) -> float:
        return self._loss(self._calibration.held_out, without)

    def _quick_loss(self, without: list[int]) -> float:
        windows = self._calibration.held_out[:_QUICK_WINDOWS]
        return self._loss([ids[:SEARCH_TOKENS] for ids in windows], without)

    @cached_property
    def _repairer(self) -> Repairer | None:
        repairer = Repairer(self.runner, self._calibration.windows[0][:_TRIAL_TOKENS])
        if repairer.projections:
            return repairer
        notice(
            f"this {self._model.config.model_type} model cannot take the repair: its weights are "
            "quantised, or its blocks end in a way that no correction folds into. "
            "Pruning without repair"
        )
        return None

    def _repairer_for(self, plan: Plan) -> Repairer | None:
        return self._repairer if plan.repair else None

    def neurons_to_repair(self, plan: Plan) -> int:
        """Return the size of the fit at a gap, or 0 if there will be none."""
        repairer = self._repairer_for(plan)
        return repairer.most_features() if repairer else 0

    def own_text(self, plan: Plan, journal: Journal) -> Windows:
        if not plan.own_text:
            return []
        with_replies = plan.metric == AUTO
        if with_replies not in self._own_texts:
            self._own_texts[with_replies] = journal.recall(
                "own text",
                lambda: self._calibration.own_text(self._loaded, with_replies, self._run.progress),
            )
        return self._own_texts[with_replies]

    def mean_influence(self, windows: Windows, metrics: tuple[str, ...]) -> dict[str, Floats]:
        select = self._calibration.source.select
        return selection.mean_influence(self._loaded, windows, metrics, select, self._run)

    def _least_influential(self, count: int, name: str, barred: set[int]) -> BlockChoice:
        if name not in self._influence:
            metrics = tuple(dict.fromkeys([name, *self._together]))
            windows = self._calibration.windows
            self._influence |= self.mean_influence(windows, metrics)
        scores = self._influence[name]
        removed = selection.least_influential(name, scores, count, barred)
        return BlockChoice(removed, name, _numbers({name: scores}))

    def scorer(self, plan: Plan, journal: Journal) -> CandidateScorer:
        """Return what measures the cost of a set of blocks, as the plan's search does."""
        own_text = self.own_text(plan, journal)
        repairer = self._repairer_for(plan)
        windows = trial_windows(self._calibration, own_text, self.probes)
        stand_ins = fit_stand_ins(self.runner, windows, self._run.progress) if repairer else []

        def repair_on_trial(removed: list[int], edits: Edits) -> None:
            if repairer is not None:
                repairer.repair(removed, windows, edits, loss_without=self._quick_loss)

        data = SearchData.of(self._calibration, own_text, self.probes)
        return CandidateScorer(self.runner, self._predictor, data, repair_on_trial, stand_ins)

    def _can_lose(self, blocks: Blocks) -> bool:
        try:
            Removal(self._model, blocks).check()
        except ValueError:
            return False
        return True

    def removable(self, plan: Plan) -> list[int]:
        return sorted(set(range(self.depth)) - self._barred(plan))

    def _search(self, plan: Plan, journal: Journal) -> BlockChoice:
        removable = self.removable(plan)
        rules = Rules(
            removable, self._can_lose, partial(keeps_pattern, attention_pattern(self._model))
        )
        search = Search(self.scorer(plan, journal), rules, journal, self._run.progress)
        found = search.rounds(min(plan.blocks_to_remove(self.depth), len(removable)), plan.max_kl)
        if not found:
            raise ValueError(f"no block fits max_kl {plan.max_kl}; even the cheapest passes it")
        removed = search.choose(found, plan.max_kl)
        # An earlier release may have begun to heal other blocks, and that work is not thrown away.
        in_healing = journal.blocks_in_healing()
        if len(in_healing) == len(removed) or (in_healing and plan.max_kl is not None):
            removed = tuple(in_healing)
        rankings = {}
        for name in CandidateScore._fields:
            alone = [getattr(search.alone.get(block), name, np.nan) for block in range(self.depth)]
            rankings[name] = np.array(alone)
        return BlockChoice(list(removed), AUTO, _numbers(rankings), _candidates(search))

    def repair(
        self, removed: list[int], plan: Plan, edits: Edits, journal: Journal
    ) -> Repair | None:
        """Make up for the `removed` blocks through `edits`, if that lowers the held-out loss."""
        repairer = self._repairer_for(plan)
        if repairer is None:
            return None
        dense = self._held_out_loss([])
        without_repair = self._held_out_loss(removed)
        own_text = self.own_text(plan, journal)
        probes = self.probes.practice(PROBES_IN_THE_REPAIR if plan.metric == AUTO else 0, "repair")
        with Edits() as trial:
            windows = [*self._calibration.fit, *own_text, *(item.ids for item in probes)]
            repaired = repairer.repair(
                removed,
                windows,
                trial,
                loss_without=self._quick_loss,
                progress=self._run.progress,
            )
            with_repair = self._held_out_loss(removed)
            if distributed.broadcast(with_repair < without_repair):
                trial.hand_to(edits)
            else:
                notice("the repair did not lower the held-out loss, so it is left out")
                repaired = Repaired(blocks=[], pooled=[])
        return Repair(
            repaired.blocks,
            repaired.pooled,
            own_text_tokens=sum(len(ids) for ids in own_text),
            held_out_loss=HeldOutLoss(*map(as_number, (dense, without_repair, with_repair))),
        )
