"""Turns states into logits exactly as the model does after its last block.

Norms, projections, soft caps and scales differ between families. So the model's own forward pass
does the work, on one dummy token per state, with every block made to return at once.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from structlens_fast.models.anatomy import blocks_of, state_of, with_state
from structlens_fast.models.edits import Edits
from structlens_fast.models.spans import output_forms


class Unembedding:
    """`width` is that of a state; Gemma 3n's four streams are laid side by side."""

    def __init__(self, model: Any) -> None:
        self.model, self.blocks = model, blocks_of(model)
        self._forms = output_forms(model)
        last = state_of(self._forms[-1])
        self.depth, self.width, self.device = len(self.blocks), last.numel(), last.device

    def __call__(self, states: torch.Tensor, rows: Sequence[int] | None = None) -> torch.Tensor:
        """float32 logits [..., vocabulary] of `states` [..., width], or only those of `rows`."""
        like = state_of(self._forms[-1])
        flat = states.reshape(-1, 1, self.width).to(like)
        if like.ndim == 4:
            flat = flat.unflatten(-1, (len(like), -1)).movedim(2, 0)
        ids = torch.zeros(flat.shape[-3], 1, dtype=torch.long, device=like.device)
        inputs: dict[str, Any] = {"input_ids": ids}
        if self.model.config.is_encoder_decoder:
            inputs = {"decoder_input_ids": ids, "encoder_outputs": (torch.zeros_like(flat),)}
        head = self.model.get_output_embeddings()
        sliced = rows is not None and type(head) is torch.nn.Linear and not head.weight.is_meta
        with Edits() as edits:
            for block, form in zip(self.blocks, self._forms, strict=True):
                edits.set(block, "forward", lambda *_, form=form, **__: with_state(form, flat))
            if sliced:
                edits.set(head, "forward", partial(_some_rows, head, rows))
            logits = self.model(**inputs, use_cache=False).logits
        logits = logits.reshape(*states.shape[:-1], -1).float()
        return logits if rows is None or sliced else logits[..., list(rows)]


def _some_rows(head: Any, rows: Any, states: torch.Tensor) -> torch.Tensor:
    bias = None if head.bias is None else head.bias[list(rows)]
    return torch.nn.functional.linear(states.to(head.weight), head.weight[list(rows)], bias)
