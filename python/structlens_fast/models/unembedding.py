"""Turns states into logits exactly as the model does after its last block.

Norms, projections, soft caps and scales differ between families. So the model's own forward pass
does the work, on one dummy token per state, with every block made to return at once.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import torch

from structlens_fast.models.anatomy import blocks_of, has_streams, state_of, with_state
from structlens_fast.models.edits import Edits
from structlens_fast.models.spans import output_forms
from structlens_fast.models.types import BlockOutput, Kwargs, Model


class Unembedding:
    """`width` is that of a state; Gemma 3n's four streams are laid side by side."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.blocks = blocks_of(model)
        self._forms = output_forms(model)
        self._one_token = state_of(self._forms[-1])
        self.depth = len(self.blocks)
        self.width = self._one_token.numel()
        self.device = self._one_token.device

    def __call__(self, states: torch.Tensor, rows: Sequence[int] | None = None) -> torch.Tensor:
        """float32 logits [..., vocabulary] of `states` [..., width], or only those of `rows`."""
        head = self.model.get_output_embeddings()
        if rows is None:
            return self._logits(states)
        if type(head) is not torch.nn.Linear or head.weight.is_meta:
            return self._logits(states)[..., list(rows)]
        with Edits() as edits:
            edits.set(head, "forward", partial(_some_rows, head, list(rows)))
            return self._logits(states)

    def _logits(self, states: torch.Tensor) -> torch.Tensor:
        batch = states.reshape(-1, 1, self.width).to(self._one_token)
        ids = torch.zeros(len(batch), 1, dtype=torch.long, device=self.device)
        if has_streams(self._one_token):
            batch = torch.stack(batch.chunk(len(self._one_token), dim=-1))
        inputs: Kwargs = {"input_ids": ids}
        if self.model.config.is_encoder_decoder:
            inputs = {"decoder_input_ids": ids, "encoder_outputs": (torch.zeros_like(batch),)}
        with Edits() as edits:
            for block, form in zip(self.blocks, self._forms, strict=True):
                edits.set(block, "forward", _returning(with_state(form, batch)))
            logits = self.model(**inputs, use_cache=False).logits
        return logits.reshape(*states.shape[:-1], -1).float()


def _returning(output: BlockOutput) -> Callable[..., BlockOutput]:
    return lambda *args, **kwargs: output


def _some_rows(head: torch.nn.Linear, rows: list[int], states: torch.Tensor) -> torch.Tensor:
    bias = None if head.bias is None else head.bias[rows]
    return torch.nn.functional.linear(states.to(head.weight), head.weight[rows], bias)
