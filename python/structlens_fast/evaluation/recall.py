"""Find the tokens that a model recalls from its weights, which needs no labels.

Few tokens of a text need knowledge, so a mean over all of them hides its loss. A recall token is a
prediction that the dense model is sure of, that it cannot have copied, and that is no common word.
"""

from __future__ import annotations

import torch

from structlens_fast.evaluation.generation import row_slices
from structlens_fast.evaluation.probes import ProbeItem
from structlens_fast.evaluation.task import Outcome, outcome_of

_LEAST_PROBABILITY = 0.25
# Tokenizers list their tokens roughly from the commonest to the rarest.
_COMMON_SHARE_OF_THE_VOCABULARY = 0.02


def recall_rows(item: ProbeItem, dense: torch.Tensor) -> list[int]:
    """List the rows of an item's `dense` logits that predict a recall token."""
    tops = [dense[rows].float().softmax(-1).max(-1) for rows in row_slices(dense)]
    probabilities = torch.cat([top.values for top in tops]).tolist()
    tokens = torch.cat([top.indices for top in tops]).tolist()
    first_rare = _COMMON_SHARE_OF_THE_VOCABULARY * dense.shape[-1]
    return [
        row
        for row, (token, at) in enumerate(zip(tokens, item.scored, strict=True))
        if probabilities[row] > _LEAST_PROBABILITY
        and token >= first_rare
        and token not in item.ids[:at]
    ]


def outcome_at(
    rows: list[int], item: ProbeItem, logits: torch.Tensor, dense: torch.Tensor
) -> Outcome:
    """Compare `logits` with the `dense` ones at some of an item's rows."""
    if not rows:
        return Outcome(tokens=0, loss=0.0, kl=0.0, agreeing=0)
    return outcome_of(item.scoring_only(rows), logits[rows], dense[rows])
