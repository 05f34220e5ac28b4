"""Split a lens's layers into groups that are trained one after another, to bound memory.

No layer's training depends on another's, so the groups change only the time.
"""

from __future__ import annotations

from structlens_fast.models.architecture import text_config
from structlens_fast.models.lens import Lens
from structlens_fast.runs.batches import MAX_BATCH_TOKENS, has_accelerator
from structlens_fast.runs.memory import FLOAT32_BYTES, check_room, room_beside

MOST_BYTES_OF_A_GROUP = 2.5e9
LOGIT_ROWS = 256  # tokens whose logits exist at once
# The start, its whitening, the correction, its gradient, Adam's two moments and its temporary.
_MATRICES_PER_LAYER = 7
_MATRICES_OF_A_SOLVE = 14  # seven in float64
_COPIES_OF_THE_LOGITS = 5


def _layer_bytes(lens: Lens) -> int:
    return _MATRICES_PER_LAYER * lens.width**2 * FLOAT32_BYTES


def _shared_bytes(lens: Lens, max_tokens: int) -> int:
    """Estimate what a group of any size needs: a batch's states, and the logits or a solve."""
    model = lens.unembed.model
    tokens = max(max_tokens, MAX_BATCH_TOKENS) if has_accelerator(model) else max_tokens
    states = (lens.depth + 1) * tokens * lens.width * model.dtype.itemsize
    logits = _COPIES_OF_THE_LOGITS * LOGIT_ROWS * text_config(model).vocab_size * FLOAT32_BYTES
    return states + max(logits, _MATRICES_OF_A_SOLVE * lens.width**2 * FLOAT32_BYTES)


def layers_at_once(lens: Lens, max_tokens: int) -> int:
    """Return the size of a group, or refuse if not even one layer fits."""
    model = lens.unembed.model
    shared = _shared_bytes(lens, max_tokens)
    advice = "use a narrower --dtype, fewer --max-tokens or another --device"
    check_room(model, "training a lens", shared + _layer_bytes(lens), advice)
    budget = min(MOST_BYTES_OF_A_GROUP, room_beside(model) - shared)
    return max(int(budget // _layer_bytes(lens)), 1)
