"""Estimate a pruning's work and memory from the model's shape, before it begins."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from structlens_fast.feedback import WHOLE_RUN, Progress
from structlens_fast.models.architecture import text_config, weight_count
from structlens_fast.models.generation import OWN_TEXT, SAMPLING_BATCH, cache_bytes_per_token
from structlens_fast.models.loading import Loaded
from structlens_fast.runs.batches import MAX_BATCH_TOKENS, has_accelerator
from structlens_fast.runs.memory import FLOAT32_BYTES, check_room
from structlens_fast.studies.pruning import healing
from structlens_fast.studies.pruning.calibration import VERDICT_WINDOWS, Calibration
from structlens_fast.studies.pruning.candidates import SearchData
from structlens_fast.studies.pruning.plan import AUTO, PAPER_SAMPLES, SLEB, USUAL_RATIO, Plan
from structlens_fast.studies.pruning.pooling import guest_count
from structlens_fast.studies.pruning.pruner import PROBES_IN_THE_REPAIR, Pruner
from structlens_fast.studies.pruning.search import SLEB_WINDOWS, candidates_tried

_PERCENT = 100

# These factors were fitted to runs of SmolLM2 on a CPU.
_SLOWDOWN_OF_SAMPLING = 2
_GAPS_PER_BLOCK = 0.5
_PROBE_ITEMS_OF_A_VERDICT = 12  # of each task, which also stands for the story and the code
_PASSES_OF_A_HEALING_STEP = 3.5
_SOLVES_OF_A_POOL = 1.5  # in units of its size cubed
# These were fitted to counts of the live tensors, which tests/studies/test_memory.py repeats.
_WIDE_COPIES_OF_THE_LOGITS = 5
_COPIES_OF_A_BATCHS_FEATURES = 3
_COPIES_OF_THE_ADAPTERS = 5  # with the gradients, and Adam's moments and temporaries


class Stage(NamedTuple):
    """A stage of a run, by the name under which it reports progress, and its multiplications."""

    name: str
    work: float


@dataclass(frozen=True)
class _Shape:
    """A model's sizes. A token takes one multiplication for each weight that it passes."""

    depth: int
    width: int
    vocabulary: int
    block_weights: float
    neurons: int  # or 0 if the model cannot take the repair

    @property
    def pool(self) -> int:
        return self.neurons + guest_count(self.neurons)

    def forward(self, share_of_blocks: float = 1) -> float:
        return share_of_blocks * self.depth * self.block_weights + self.vocabulary * self.width

    def fit(self, tokens: int, features: int) -> float:
        """Count the work of one regression, with the two passes through its block."""
        sums = features * (min(features, tokens) + self.width)
        return tokens * (2 * self.block_weights + sums)


class Estimate:
    """The work and the memory that some plans need, which differ only in their counts."""

    def __init__(
        self, loaded: Loaded, pruner: Pruner, calibration: Calibration, plans: Sequence[Plan]
    ) -> None:
        self._loaded = loaded
        self._calibration = calibration
        self._plans = plans
        self._plan = plan = plans[-1]
        config = text_config(loaded.model)
        self._shape = _Shape(
            depth=pruner.depth,
            width=pruner.runner.embed([calibration.fit[0][:2]]).shape[-1],
            vocabulary=config.vocab_size,
            block_weights=weight_count(pruner.runner.blocks) / pruner.depth,
            neurons=pruner.neurons_to_repair(plan),
        )
        self._removable = len(pruner.removable(plan))
        self._window = max(len(ids) for ids in calibration.windows)
        self._writes = plan.own_text and (plan.metric == AUTO or self._shape.neurons > 0)
        # The calibration's windows stand in for the model's own text, which is not yet written.
        own_text = [ids[: calibration.own_text_length] for ids in calibration.fit if self._writes]
        self._own_tokens = sum(map(len, own_text))
        data = SearchData.of(calibration, own_text, pruner.probes)
        self._quick_tokens = sum(map(len, data.fit)) if self._shape.neurons else 0
        self._measured_tokens = sum(len(item.ids) for item in data.measured)
        self._probe_tokens = sum(len(item.ids) for item in data.probes)
        self._repair_tokens = sum(map(len, calibration.fit)) + self._own_tokens
        if plan.metric == AUTO:
            self._repair_tokens += PROBES_IN_THE_REPAIR * self._probe_tokens

    def count_of(self, plan: Plan) -> int:
        if plan.max_kl is not None:
            return max(round(USUAL_RATIO * self._shape.depth), 1)
        return plan.blocks_to_remove(self._shape.depth)

    def stages(self) -> list[Stage]:
        """List the stages of the whole run, in their order."""
        verdict_tokens = VERDICT_WINDOWS * self._window
        verdict_tokens += _PROBE_ITEMS_OF_A_VERDICT * self._probe_tokens
        verdict = verdict_tokens * self._shape.forward()
        stages = [Stage("measuring the dense model", verdict), Stage(OWN_TEXT, self._writing())]
        searched = 0
        for plan in self._plans:
            count = self.count_of(plan)
            if plan.blocks is None:
                stages += self._choosing(count, searched)
            searched = count
            stages += [Stage("repair", self._repair(count)), Stage("healing", self._healing())]
            stages.append(Stage("the verdict", verdict))
        return [stage for stage in stages if stage.work]

    def sampling(self, tokens: int) -> float:
        return _SLOWDOWN_OF_SAMPLING * tokens * self._shape.forward()

    def sweep(self, more_tokens: int = 0) -> float:
        """Count the work of trying each block alone, with `more_tokens` scored after each."""
        shape = self._shape
        dense = self._quick_tokens * shape.depth * shape.block_weights
        dense += self._measured_tokens * shape.forward()
        return dense + self._removable * (self._trial() + more_tokens * shape.forward(0.5))

    def _writing(self) -> float:
        tokens = self._own_tokens
        if self._plan.heal_tokens and self._plan.own_text:
            rows = healing.rows_of_each_kind(self._plan, self._calibration)
            tokens += rows * self._calibration.own_text_length
        return self.sampling(tokens)

    def _quick_fit(self) -> float:
        return self._shape.fit(self._quick_tokens, self._shape.neurons)

    def _trial(self) -> float:
        """Count the work of scoring one more block, which on average is halfway up."""
        return self._quick_fit() + self._measured_tokens * self._shape.forward(0.5)

    def _choosing(self, count: int, searched: int) -> list[Stage]:
        """List the stages that choose `count` blocks, after a search for fewer."""
        shape = self._shape
        windows = self._calibration.windows
        if self._plan.metric == SLEB:
            tokens = sum(map(len, windows[:SLEB_WINDOWS]))
            return [Stage("SLEB", count * self._removable * tokens * shape.forward(0.5))]
        read = windows[:PAPER_SAMPLES] if self._plan.metric == AUTO else windows
        influence = Stage("influence", 0 if searched else sum(map(len, read)) * shape.forward())
        if self._plan.metric != AUTO:
            return [influence]
        # Each round, and each whole set, first repairs the gaps that it starts from.
        start = self._quick_tokens * shape.depth * shape.block_weights
        start += _GAPS_PER_BLOCK * count * self._quick_fit()
        per_round, sets, swapped = candidates_tried()
        rounds = count - max(searched, 1)
        whole_set = start + self._measured_tokens * shape.forward()
        return [
            Stage("blocks tried", 0 if searched else self.sweep()),
            Stage("search", rounds * (start + per_round * self._trial())),
            influence,
            Stage("candidates", sets * whole_set + swapped * self._trial()),
        ]

    def _repair(self, count: int) -> float:
        shape = self._shape
        if not shape.neurons:
            return 0
        tokens = self._repair_tokens
        gap = shape.fit(tokens, shape.pool) + shape.fit(tokens, shape.width)
        gap += _SOLVES_OF_A_POOL * shape.pool**3
        held_out = sum(map(len, self._calibration.held_out)) * shape.forward()
        gaps = max(_GAPS_PER_BLOCK * count, 1)
        return tokens * shape.depth * shape.block_weights + gaps * (gap + held_out) + 3 * held_out

    def _healing(self) -> float:
        return _PASSES_OF_A_HEALING_STEP * self._plan.heal_tokens * self._shape.forward()

    def peak_bytes(self) -> float:
        """Return the most memory that the run holds at once, beside the weights."""
        return max(size for size, _ in self._needs().values())

    def check_room(self) -> None:
        """Refuse a run that will not fit in memory."""
        for work, (size, advice) in self._needs().items():
            check_room(self._loaded.model, work, size, advice)

    def _needs(self) -> dict[str, tuple[float, str]]:
        """Return the bytes that each part of the run needs, and what would lower them."""
        shape = self._shape
        model = self._loaded.model
        value = model.dtype.itemsize
        batch = self._window
        if has_accelerator(model):
            batch = max(batch, min(MAX_BATCH_TOKENS, sum(map(len, self._calibration.windows))))
        wide_logits = (
            _WIDE_COPIES_OF_THE_LOGITS * min(self._window, healing.ROW_TOKENS) * FLOAT32_BYTES
        )
        scoring = (self._window * value + wide_logits) * shape.vocabulary
        needs = {"the verdict": (float(scoring), "use fewer --max-tokens")}
        if self._writes:
            per_token = cache_bytes_per_token(self._loaded.predictor, self._calibration.fit[0])
            rows = min(SAMPLING_BATCH, len(self._calibration.fit))
            cache = rows * self._calibration.own_text_length * (per_token or 0)
            needs[OWN_TEXT] = (cache, "use --no-own-text, or fewer --max-tokens")
        if self._plan.metric == AUTO and self._plan.blocks is None:
            kept = (shape.depth + 1) * self._quick_tokens * shape.width * value
            kept += self._measured_tokens * shape.vocabulary * value
            features = (
                _COPIES_OF_A_BATCHS_FEATURES * self._quick_tokens * shape.neurons * FLOAT32_BYTES
            )
            changed = self.count_of(self._plan) * shape.neurons * shape.width * value
            search = kept + changed + max(features, scoring)
            needs["the search"] = (search, "choose the blocks by a --metric, such as cos-base")
        # At worst, each removed block leaves a gap whose MLP and attention are replaced.
        replaced = self.count_of(self._plan) * shape.block_weights * value if shape.neurons else 0
        if shape.neurons:
            states = 2 * self._repair_tokens * shape.width * value
            sums = shape.pool * (shape.pool + shape.width) * FLOAT32_BYTES
            neurons = 2 * shape.block_weights * value * shape.pool / shape.neurons
            features = _COPIES_OF_A_BATCHS_FEATURES * batch * shape.pool * FLOAT32_BYTES
            repair = states + sums + neurons + features
            repair += 0 if has_accelerator(model) else replaced
            needs["the repair"] = (repair, "use fewer --samples or --max-tokens, or --no-repair")
        if self._plan.heal_tokens:
            # A map's two factors have about `RANK` / width of its weights each.
            adapters = 2 * healing.RANK / shape.width * shape.depth * shape.block_weights
            training = replaced + _COPIES_OF_THE_ADAPTERS * adapters * FLOAT32_BYTES + scoring
            needs["healing"] = (training, "leave out --heal-tokens")
        return needs


class WholeProgress:
    """Passes on each stage's progress, after that of the whole run, in percent."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._ahead: list[Stage] = []
        self._total = 0.0
        self._percent = 0

    def expect(self, stages: list[Stage]) -> None:
        self._ahead = list(stages)
        self._total = sum(stage.work for stage in stages)

    def __call__(self, stage: str, done: int, total: int) -> None:
        names = [each.name for each in self._ahead]
        if stage in names:
            del self._ahead[: names.index(stage)]  # which are over, or were resumed
            left = sum(each.work for each in self._ahead) - self._ahead[0].work * done / total
            self._percent = max(self._percent, round(_PERCENT * (1 - left / self._total)))
            self._progress(WHOLE_RUN, self._percent, _PERCENT)
        self._progress(stage, done, total)
