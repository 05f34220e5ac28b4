"""What a model predicts for an item, beside what the dense model did."""

from __future__ import annotations

from typing import NamedTuple

import torch

from structlens_fast._arrays import slices
from structlens_fast.models.predictor import Predictor
from structlens_fast.models.scoring import summed_loss
from structlens_fast.studies.scoring.probes import Item

_ROWS_AT_ONCE = 256  # tokens whose logits are widened to float32


class Outcome(NamedTuple):
    """Sums over an item's scored `tokens`. `kl` is KL(dense || model), in nats."""

    tokens: int
    loss: float
    kl: float
    agreeing: int


def item_logits(predictor: Predictor, item: Item) -> torch.Tensor:
    """[scored tokens, vocabulary]"""
    first = item.scored[0]
    logits = predictor.read([item.ids], len(item.ids) - first + 1).logits[0]
    return logits[[at - first for at in item.scored]]


def targets_of(item: Item) -> list[int]:
    return [item.ids[at] for at in item.scored]


def right_answers(predictor: Predictor, item: Item) -> int:
    chosen = item_logits(predictor, item).argmax(-1).cpu()
    return int((chosen == torch.tensor(targets_of(item))).sum())


def outcome_of(item: Item, logits: torch.Tensor, dense: torch.Tensor) -> Outcome:
    kl = 0.0
    agreeing = 0
    for rows in slices(len(logits), _ROWS_AT_ONCE):
        wanted = dense[rows].to(logits.device).float().log_softmax(-1)
        found = logits[rows].float().log_softmax(-1)
        # A token that the dense model rules out counts for nothing.
        kl += float(torch.where(wanted.isneginf(), 0, wanted.exp() * (wanted - found)).sum())
        agreeing += int((wanted.argmax(-1) == found.argmax(-1)).sum())
    return Outcome(len(logits), summed_loss(logits, targets_of(item)), kl, agreeing)
