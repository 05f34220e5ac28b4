"""Count from a model's shape the memory that pruning it needs, before the work begins."""

from __future__ import annotations

from typing import NamedTuple

from structlens_fast.models.architecture import text_config, weight_count
from structlens_fast.models.batches import MAX_BATCH_TOKENS, has_accelerator
from structlens_fast.models.loading import Loaded
from structlens_fast.models.memory import FLOAT32_BYTES
from structlens_fast.pruning import healing
from structlens_fast.pruning.calibration import OWN_ROWS_PER_WINDOW, Calibration
from structlens_fast.pruning.candidates import SearchData
from structlens_fast.pruning.own_text import OWN_TEXT, SAMPLING_BATCH
from structlens_fast.pruning.plan import AUTO, Plan
from structlens_fast.pruning.pooling import guest_count
from structlens_fast.pruning.pruner import PROBES_IN_THE_REPAIR, Pruner
from structlens_fast.pruning.verdict import cache_bytes_per_token

# These were fitted to counts of the live tensors, which tests/pruning/test_memory.py repeats.
_WIDE_COPIES_OF_THE_LOGITS = 5
_COPIES_OF_A_BATCHS_FEATURES = 3
_COPIES_OF_THE_ADAPTERS = 5  # with the gradients, and Adam's moments and temporaries


class MemoryNeed(NamedTuple):
    """The bytes that one part of the `work` holds beside the weights, and what would lower them."""

    work: str
    size: float
    advice: str


def memory_needs(
    loaded: Loaded, pruner: Pruner, calibration: Calibration, plan: Plan
) -> list[MemoryNeed]:
    """List what each part of a pruning needs. They run one after another."""
    model = loaded.model
    value_bytes = model.dtype.itemsize
    vocabulary = text_config(model).vocab_size
    width = pruner.runner.embed([calibration.fit[0][:2]]).shape[-1]
    block_weights = weight_count(pruner.runner.blocks) / pruner.depth
    neurons = pruner.neurons_to_repair(plan)
    count = plan.expected_count(pruner.depth)
    window = max(len(ids) for ids in calibration.windows)
    writes = plan.own_text and (plan.metric == AUTO or neurons > 0)
    # The calibration's windows stand in for the model's own text, which is not yet written.
    own_text = [ids[: calibration.own_text_length] for ids in calibration.fit if writes]
    own_text *= OWN_ROWS_PER_WINDOW
    data = SearchData.of(calibration, own_text, pruner.probes)

    wide_logits = _WIDE_COPIES_OF_THE_LOGITS * min(window, healing.ROW_TOKENS) * FLOAT32_BYTES
    scoring = (window * value_bytes + wide_logits) * vocabulary
    needs = [MemoryNeed("the verdict", scoring, "use fewer --max-tokens")]
    if writes:
        per_token = cache_bytes_per_token(loaded.predictor, calibration.fit[0]) or 0
        cache = min(SAMPLING_BATCH, len(own_text)) * calibration.own_text_length * per_token
        needs.append(MemoryNeed(OWN_TEXT, cache, "use --no-own-text, or fewer --max-tokens"))
    # At worst, each removed block leaves a gap whose MLP and attention are replaced.
    replaced = count * block_weights * value_bytes if neurons else 0
    if neurons:
        tokens = sum(map(len, [*calibration.fit, *own_text]))
        if plan.metric == AUTO:
            tokens += PROBES_IN_THE_REPAIR * sum(len(item.ids) for item in data.probes)
        pool = neurons + guest_count(neurons)
        repair: float = 2 * tokens * width * value_bytes  # the states of both models
        repair += pool * (pool + width) * FLOAT32_BYTES  # the sums of the regression
        repair += 2 * block_weights * value_bytes * pool / neurons
        batch = window
        if has_accelerator(model):
            batch = max(window, min(MAX_BATCH_TOKENS, sum(map(len, calibration.windows))))
        else:
            repair += replaced
        repair += _COPIES_OF_A_BATCHS_FEATURES * batch * pool * FLOAT32_BYTES
        advice = "use fewer --samples or --max-tokens, or --no-repair"
        needs.append(MemoryNeed("the repair", repair, advice))
    if plan.metric == AUTO and plan.blocks is None:
        dense_logits = sum(len(item.scored) for item in data.items) * vocabulary * value_bytes
        search = dense_logits + max(need.size for need in needs if need.work != OWN_TEXT)
        if neurons and not has_accelerator(model):
            search += pruner.depth * width**2 * FLOAT32_BYTES  # the stand-ins
        advice = "choose the blocks by a --metric, such as cos-base"
        needs.append(MemoryNeed("the search", search, advice))
    if plan.heal_tokens:
        # A map's two factors have about `RANK` / width of its weights each.
        adapters = 2 * healing.RANK / width * pruner.depth * block_weights
        training = replaced + _COPIES_OF_THE_ADAPTERS * adapters * FLOAT32_BYTES + scoring
        needs.append(MemoryNeed("healing", training, "leave out --heal-tokens"))
    return needs
