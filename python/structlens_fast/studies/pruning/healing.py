"""Distils the dense model into the pruned one, with LoRA.

One model plays both parts. As the teacher it runs every block, with the repair suspended and the
adapters off. Ranks share each step's rows and add up their gradients, so that their number changes
nothing but rounding.
"""

from __future__ import annotations

import copy
import math
import time
from collections.abc import Collection
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

import torch

from structlens_fast._types import JsonObject
from structlens_fast.feedback import Progress, notice
from structlens_fast.models.edits import Edits
from structlens_fast.models.lora import Adapters, adapted
from structlens_fast.models.predictor import Predictor
from structlens_fast.models.probing import probe_rows, required
from structlens_fast.models.spans import Spans
from structlens_fast.models.types import Kwargs
from structlens_fast.runs import ranks
from structlens_fast.studies.pruning.journal import Journal
from structlens_fast.studies.pruning.lessons import Lessons
from structlens_fast.studies.pruning.trials import PROBE_WEIGHT
from structlens_fast.studies.scoring.outcomes import item_logits, outcome_of
from structlens_fast.studies.scoring.probes import Item

RANK = 32
LEARNING_RATE = 1e-3
SECONDS_BETWEEN_CHECKPOINTS = 60
_MOMENTA = (0.9, 0.99)
_WARM_UP_SHARE = 0.05
_LONGEST_GRADIENT = 1.0
_CHECKS = 5


@dataclass
class _Training:
    """A run before its `step`. `costs` are on the held-out items, by the steps taken till then."""

    step: int = 0
    weights: Kwargs = field(default_factory=dict)
    optimiser: Kwargs = field(default_factory=dict)
    best_weights: Kwargs = field(default_factory=dict)
    costs: dict[int, float] = field(default_factory=dict)

    @property
    def best_step(self) -> int:
        return min(self.costs, key=self.costs.__getitem__)


def _learning_rate(step: int, steps: int) -> float:
    """Rises in a line, and falls in one."""
    rising = (step + 1) / math.ceil(_WARM_UP_SHARE * steps)
    return LEARNING_RATE * min(rising, 1 - step / steps)


@dataclass(frozen=True)
class Healer:
    """For a model that still has the `removed` blocks, and has been repaired through `edits`."""

    spans: Spans
    predictor: Predictor
    removed: Collection[int]
    edits: Edits
    seed: int

    def _adapted(self) -> AbstractContextManager[Adapters]:
        blocks = enumerate(self.spans.blocks)
        kept = [block for index, block in blocks if index not in self.removed]
        return adapted(self.spans.model, kept, RANK, self.seed)

    def check(self) -> None:
        """Refuses a model that cannot be trained."""
        model = self.spans.model
        with self._adapted() as adapters, required(model, "with gradients"):
            self._add_gradients(adapters, Item.of_text(probe_rows(model)[0]))

    def heal(
        self, lessons: Lessons, journal: Journal, progress: Progress, *, for_good: bool
    ) -> JsonObject:
        """Merges the best state through `edits`; see `Adapters.merge`. Returns its record."""
        with self._adapted() as adapters:
            training = self._train(adapters, lessons, journal, progress)
            adapters.weights.load_state_dict(training.best_weights)
        if training.best_step:
            adapters.merge(self.edits, for_good=for_good)
        else:
            notice("healing did not lower the held-out KL, so it is left out")
        costs = training.costs.items()
        return {
            "tokens": lessons.tokens,
            "rank": RANK,
            "steps": len(lessons.steps),
            "kept_step": training.best_step,
            "held_out_cost": {str(step): x if math.isfinite(x) else None for step, x in costs},
        }

    def _train(
        self, adapters: Adapters, lessons: Lessons, journal: Journal, progress: Progress
    ) -> _Training:
        weights = adapters.weights
        optimiser = torch.optim.Adam(weights.parameters(), betas=_MOMENTA)
        name = f"healing without {sorted(self.removed)}"
        training = _Training(**journal.load_state(name))
        if training.step:
            weights.load_state_dict(training.weights)
            optimiser.load_state_dict(training.optimiser)
        steps = len(lessons.steps)
        checked = {round(steps * check / _CHECKS) for check in range(_CHECKS + 1)}
        next_save = time.monotonic() + SECONDS_BETWEEN_CHECKPOINTS
        for step in range(training.step, steps + 1):
            if step in checked and step not in training.costs:
                training.costs[step] = self._held_out_cost(adapters, lessons)
                if training.best_step == step:
                    training.best_weights = copy.deepcopy(weights.state_dict())
            if time.monotonic() >= next_save:
                training.step = step
                training.weights = weights.state_dict()
                training.optimiser = optimiser.state_dict()
                journal.save_state(name, vars(training))
                next_save = time.monotonic() + SECONDS_BETWEEN_CHECKPOINTS
            progress("healing", step, steps)
            if step < steps:
                optimiser.param_groups[0]["lr"] = _learning_rate(step, steps)
                if self._find_gradient(adapters, lessons.steps[step]):
                    optimiser.step()
        return training

    def _dense_logits(self, adapters: Adapters, item: Item) -> torch.Tensor:
        with self.edits.suspended(), adapters.switched_off():
            return item_logits(self.predictor, item)

    def _add_gradients(self, adapters: Adapters, item: Item) -> None:
        """Of the summed KL. Divided by the tokens, it would underflow in float16."""
        wanted = self._dense_logits(adapters, item).float().softmax(-1)
        with torch.enable_grad(), self.spans.resumed(skip=self.removed):
            logits = item_logits(self.predictor, item)
        gradient = logits.detach().float().softmax(-1).sub_(wanted).to(logits)
        logits.backward(gradient, inputs=list(adapters.weights))

    def _find_gradient(self, adapters: Adapters, items: list[Item]) -> bool:
        """Of the mean KL per token, clipped. Returns whether it is finite."""
        gradients = [torch.zeros_like(weight) for weight in adapters.weights]
        for weight, gradient in zip(adapters.weights, gradients, strict=True):
            weight.grad = gradient
        rank, size = ranks.world()
        for item in items[rank::size]:
            self._add_gradients(adapters, item)
        ranks.add_up(gradients)
        tokens = sum(len(item.scored) for item in items)
        for gradient in gradients:
            gradient /= tokens
        length = torch.nn.utils.clip_grad_norm_(adapters.weights, _LONGEST_GRADIENT)
        return bool(length.isfinite())

    def _mean_kl(self, adapters: Adapters, items: list[Item]) -> float:
        total = 0.0
        for item in items:
            dense = self._dense_logits(adapters, item)
            with self.spans.resumed(skip=self.removed):
                total += outcome_of(item, item_logits(self.predictor, item), dense).kl
        return total / max(sum(len(item.scored) for item in items), 1)

    def _held_out_cost(self, adapters: Adapters, lessons: Lessons) -> float:
        """As in the search. Every rank takes the leader's, and so keeps the same state."""
        cost = self._mean_kl(adapters, lessons.held_out_text)
        cost += PROBE_WEIGHT * self._mean_kl(adapters, lessons.held_out_probes)
        return ranks.leaders(cost if math.isfinite(cost) else math.inf)
