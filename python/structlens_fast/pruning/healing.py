"""Distils the dense model into the pruned one, with LoRA.

One model plays both parts. As the teacher it runs every block, with the repair suspended and the
adapters off. Ranks share each step's rows and add up their gradients, so that their number changes
nothing but rounding.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

import torch
from torch.utils.checkpoint import checkpoint
from transformers.pytorch_utils import Conv1D

from structlens_fast import distributed
from structlens_fast._arrays import slices
from structlens_fast.about import needs_extra
from structlens_fast.evaluation.partial_forward import BlockRunner
from structlens_fast.evaluation.probes import ProbeItem
from structlens_fast.evaluation.task import item_logits, outcome_of
from structlens_fast.feedback import Progress, notice
from structlens_fast.lenses.schedule import Schedule, remaining_steps
from structlens_fast.models.batches import has_accelerator
from structlens_fast.models.edits import Edits
from structlens_fast.models.forward import run_model
from structlens_fast.models.loading import Loaded
from structlens_fast.models.predictor import Predictor
from structlens_fast.models.self_checks import Unsupported, trial_rows, unsupported_on_error
from structlens_fast.models.types import Kwargs, Model, Windows
from structlens_fast.pruning.calibration import OWN_ROWS_PER_WINDOW, Calibration
from structlens_fast.pruning.candidates import PROBE_WEIGHT
from structlens_fast.pruning.journal import Journal
from structlens_fast.pruning.plan import Plan
from structlens_fast.pruning.projections import recording_visits
from structlens_fast.pruning.record import Healing, as_number
from structlens_fast.pruning.verdict import PruningEvaluator
from structlens_fast.pruning.weight_updates import LinearMap, is_editable

if TYPE_CHECKING:
    from peft.tuners.lora import Linear

_ADAPTER = "default"

ROW_TOKENS = 256
# A step reads a row of calibration text, one of the model's own, and every other time a probe.
_STEPS_PER_PROBE = 2
# Past so many steps, each reads more. Past so many rows of a kind, they are read again.
_MOST_STEPS = 2000
_MOST_DISTINCT_ROWS = 10_000
_HELD_OUT_OWN_ROWS = 4
_HELD_OUT_PROBES = 2  # of each task
RANK = 32
LEARNING_RATE = 1e-3
_MOMENTA = (0.9, 0.99)
_WARM_UP_SHARE = 0.05
_LONGEST_GRADIENT = 1.0
_CHECKS = 5


class Adapters:
    """The LoRA layers of a model. `weights` are the float32 parameters to train."""

    def __init__(self, layers: list[Linear]) -> None:
        self._layers = layers
        self.weights = torch.nn.ParameterList()
        for layer in layers:
            for factor in (layer.lora_A, layer.lora_B):
                self.weights.extend(factor.float().parameters())

    @contextmanager
    def switched_off(self) -> Iterator[None]:
        for layer in self._layers:
            layer.enable_adapters(False)
        try:
            yield
        finally:
            for layer in self._layers:
                layer.enable_adapters(True)

    def merge(self, edits: Edits, after_each: Callable[[], None]) -> None:
        """Add the adapters to the base weights. `after_each` may free each replaced weight."""
        for layer in self._layers:
            base = layer.get_base_layer()
            merged = base.get_parameter("weight") + layer.get_delta_weight(_ADAPTER)
            edits.set_weight(base, "weight", merged)
            after_each()


def _linear_maps(model: Model, holder: torch.nn.Module) -> dict[str, LinearMap]:
    """Find the linear layers that a forward pass calls as modules, by name."""
    with recording_visits(holder) as visits:
        run_model(model, trial_rows(model))
    called = {visit.module for visit in visits}
    return {
        name: part
        for name, part in holder.named_modules()
        if isinstance(part, LinearMap) and part in called
    }


@contextmanager
def adapted(
    model: Model, blocks: Sequence[torch.nn.Module], rank: int, seed: int
) -> Iterator[Adapters]:
    """Add LoRA to the linear layers of `blocks`, and freeze all other weights."""
    with needs_extra("heal"):
        import peft

    holder = torch.nn.ModuleList(blocks)  # peft leaves its own attributes on this, not on the model
    maps = _linear_maps(model, holder)
    if not maps or not all(is_editable(part.weight) for part in maps.values()):
        raise Unsupported(model, "healing needs linear maps that are not quantised or offloaded")
    config = peft.LoraConfig(
        r=rank,
        lora_alpha=rank,
        target_modules=list(maps),
        fan_in_fan_out=any(isinstance(part, Conv1D) for part in maps.values()),
    )
    with Edits() as edits:
        for weight in model.parameters():
            edits.set(weight, "requires_grad", False)
        for path, part in maps.items():  # so that undoing takes peft's layers out again
            parent, _, name = path.rpartition(".")
            edits.set(holder.get_submodule(parent), name, part)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            peft.inject_adapter_in_model(config, holder, _ADAPTER)
        layers = [part for part in holder.modules() if isinstance(part, peft.tuners.lora.Linear)]
        yield Adapters(layers)


@contextmanager
def recomputing(blocks: Sequence[torch.nn.Module]) -> Iterator[None]:
    """Run each block again in the backward pass, in place of keeping its activations."""
    with Edits() as edits:
        for block in blocks:
            edits.set(block, "forward", partial(checkpoint, block.forward, use_reentrant=False))
        yield


@dataclass(frozen=True)
class DistillationData:
    """The items of each training step, and the held-out items that no step reads."""

    steps: list[list[ProbeItem]]
    held_out_text: list[ProbeItem]
    held_out_probes: list[ProbeItem]

    @property
    def tokens(self) -> int:
        return sum(len(item.ids) for step in self.steps for item in step)


def _rows_of_each_kind(plan: Plan, calibration: Calibration) -> int:
    """Count the distinct rows of calibration text that healing reads, and so of its own text."""
    row_tokens = min(ROW_TOKENS, max(len(ids) for ids in calibration.fit))
    kinds_of_text = 2 if plan.own_text else 1
    return min(math.ceil(plan.heal_tokens / (kinds_of_text * row_tokens)), _MOST_DISTINCT_ROWS)


def build_distillation_data(
    loaded: Loaded,
    calibration: Calibration,
    evaluator: PruningEvaluator,
    plan: Plan,
    journal: Journal,
    progress: Progress,
) -> DistillationData:
    """Draw training data that shares no text with the `evaluator`'s. The model must be dense."""
    count = _rows_of_each_kind(plan, calibration)
    windows = calibration.extra_windows(loaded, count, apart_from=evaluator.windows)
    written: Windows = []
    if plan.own_text:
        starts = math.ceil((count + _HELD_OUT_OWN_ROWS) / OWN_ROWS_PER_WINDOW)
        wider = calibration.with_fit_windows(windows, starts)
        written = journal.recall(
            "own text to heal on", lambda: wider.own_text(loaded, True, progress)
        )
    held_out = [*calibration.held_out, *written[:_HELD_OUT_OWN_ROWS]]
    practice = evaluator.probes.practice(math.ceil(count / _STEPS_PER_PROBE), "healing")
    texts = [_rows(windows), _rows(written[_HELD_OUT_OWN_ROWS:])]
    return DistillationData(
        steps=_steps([rows for rows in texts if rows], _mixed(practice), plan.heal_tokens),
        held_out_text=_rows(held_out),
        held_out_probes=evaluator.probes.practice(_HELD_OUT_PROBES, "choice of the healed state"),
    )


def _rows(windows: Windows) -> list[ProbeItem]:
    return [ProbeItem.of_text(ids[:ROW_TOKENS]) for ids in windows if len(ids) > 1]


def _mixed(items: list[ProbeItem]) -> list[ProbeItem]:
    """Shuffle the probes, which come grouped by task, by sorting on their random tokens."""
    return sorted(items, key=lambda item: sum(item.ids) % len(items))


def _steps(
    texts: list[list[ProbeItem]], probes: list[ProbeItem], tokens: int
) -> list[list[ProbeItem]]:
    sources = [itertools.cycle(rows) for rows in texts]
    probe_source = itertools.cycle(probes)
    steps: list[list[ProbeItem]] = []
    read = 0
    while read < tokens:
        step = [next(source) for source in sources]
        if probes and len(steps) % _STEPS_PER_PROBE == 0:
            step.append(next(probe_source))
        steps.append(step)
        read += sum(len(item.ids) for item in step)
    groups = slices(len(steps), math.ceil(len(steps) / _MOST_STEPS))
    return [list(itertools.chain.from_iterable(steps[group])) for group in groups]


@dataclass
class _TrainingState:
    """The state of healing before `step`. `costs` has the held-out cost at each checked step."""

    step: int = 0
    weights: Kwargs = field(default_factory=dict)
    optimiser: Kwargs = field(default_factory=dict)
    best_weights: Kwargs = field(default_factory=dict)
    costs: dict[int, float] = field(default_factory=dict)

    @property
    def best_step(self) -> int:
        return min(self.costs, key=self.costs.__getitem__)


@dataclass(frozen=True)
class Healer:
    """Heals a model that has been repaired through `edits`, but still has its `removed` blocks."""

    runner: BlockRunner
    predictor: Predictor
    removed: Collection[int]
    edits: Edits
    seed: int

    @property
    def _kept(self) -> list[torch.nn.Module]:
        blocks = enumerate(self.runner.blocks)
        return [block for index, block in blocks if index not in self.removed]

    def _adapted(self) -> AbstractContextManager[Adapters]:
        return adapted(self.runner.model, self._kept, RANK, self.seed)

    def check(self) -> None:
        """Refuse a model that cannot be trained."""
        model = self.runner.model
        with self._adapted() as adapters, unsupported_on_error(model, "with gradients"):
            self._add_gradients(adapters, ProbeItem.of_text(trial_rows(model)[0]))

    def heal(
        self, data: DistillationData, journal: Journal, progress: Progress, *, for_good: bool
    ) -> Healing:
        """Train the adapters, merge the best checkpoint through `edits`, and return a record."""
        with self._adapted() as adapters:
            training = self._train(adapters, data, journal, progress)
            adapters.weights.load_state_dict(training.best_weights)
        if training.best_step:
            adapters.merge(self.edits, self.edits.keep if for_good else self._park)
        else:
            notice("healing did not lower the held-out KL, so it is left out")
        costs = {str(step): as_number(cost) for step, cost in training.costs.items()}
        return Healing(data.tokens, RANK, len(data.steps), training.best_step, costs)

    def _park(self) -> None:
        if has_accelerator(self.runner.model):
            self.edits.park()

    def _train(
        self, adapters: Adapters, data: DistillationData, journal: Journal, progress: Progress
    ) -> _TrainingState:
        weights = adapters.weights
        optimiser = torch.optim.Adam(weights.parameters(), betas=_MOMENTA)
        training = _TrainingState(**journal.take_training(self.removed))
        steps = len(data.steps)
        checked = {round(steps * check / _CHECKS) for check in range(_CHECKS + 1)}
        warm_up_steps = math.ceil(_WARM_UP_SHARE * steps)
        schedule = Schedule(LEARNING_RATE, steps, warm_up_steps)

        def keep_if_best(step: int) -> None:
            if step in checked and step not in training.costs:
                training.costs[step] = self._held_out_cost(adapters, data)
                if training.best_step == step:
                    best = weights.state_dict().items()
                    training.best_weights = {key: value.cpu().clone() for key, value in best}

        def save(step: int) -> None:
            training.step = step
            training.weights = weights.state_dict()
            training.optimiser = optimiser.state_dict()
            journal.save_training(self.removed, vars(training))

        keep_if_best(0)
        if training.step:
            weights.load_state_dict(training.weights)
            optimiser.load_state_dict(training.optimiser)
            keep_if_best(training.step)
        for step in remaining_steps(optimiser, schedule, training.step, save):
            progress("healing", step, steps)
            if self._find_gradient(adapters, data.steps[step]):
                optimiser.step()
            keep_if_best(step + 1)
        progress("healing", steps, steps)
        optimiser.zero_grad()
        training.optimiser = {}  # which frees its memory for the merge
        return training

    def _dense_logits(self, adapters: Adapters, item: ProbeItem) -> torch.Tensor:
        with self.edits.suspended(), adapters.switched_off():
            return item_logits(self.predictor, item)

    def _add_gradients(self, adapters: Adapters, item: ProbeItem) -> None:
        """Add the gradient of the summed KL. That of the mean would underflow in float16."""
        wanted = self._dense_logits(adapters, item).float().softmax(-1)
        is_short_of_memory = has_accelerator(self.runner.model)
        with (
            torch.enable_grad(),
            self.runner.resumed(skip=self.removed),
            recomputing(self._kept if is_short_of_memory else []),
        ):
            logits = item_logits(self.predictor, item)
        gradient = logits.detach().float().softmax(-1).sub_(wanted).to(logits)
        logits.backward(gradient, inputs=list(adapters.weights))

    def _find_gradient(self, adapters: Adapters, items: list[ProbeItem]) -> bool:
        """Compute and clip the gradient of the mean KL per token. Return whether it is finite."""
        adapters.weights.zero_grad()
        gradients = [torch.zeros_like(weight) for weight in adapters.weights]
        for weight, gradient in zip(adapters.weights, gradients, strict=True):
            weight.grad = gradient
        rank, size = distributed.world()
        for item in items[rank::size]:
            self._add_gradients(adapters, item)
        distributed.all_reduce_sum(gradients)
        tokens = sum(len(item.scored) for item in items)
        for gradient in gradients:
            gradient /= tokens
        length = torch.nn.utils.clip_grad_norm_(adapters.weights, _LONGEST_GRADIENT)
        return bool(length.isfinite())

    def _mean_kl(self, adapters: Adapters, items: list[ProbeItem]) -> float:
        total = 0.0
        for item in items:
            dense = self._dense_logits(adapters, item)
            with self.runner.resumed(skip=self.removed):
                total += outcome_of(item, item_logits(self.predictor, item), dense).kl
        return total / max(sum(len(item.scored) for item in items), 1)

    def _held_out_cost(self, adapters: Adapters, data: DistillationData) -> float:
        """Weigh the held-out text and probes. Every rank gets the value of rank 0."""
        cost = self._mean_kl(adapters, data.held_out_text)
        cost += PROBE_WEIGHT * self._mean_kl(adapters, data.held_out_probes)
        return distributed.broadcast(cost if math.isfinite(cost) else math.inf)
