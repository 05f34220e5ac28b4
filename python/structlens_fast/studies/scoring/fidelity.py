"""What perplexity hides: departure from the first model, and the probes of in-context use."""

from __future__ import annotations

import torch

from structlens_fast.data.texts import sample_text
from structlens_fast.models.edits import evaluating
from structlens_fast.models.loading import Loaded
from structlens_fast.models.scoring import summed_loss
from structlens_fast.models.text.encoder import Encoder, Wording
from structlens_fast.models.text.windows import all_windows
from structlens_fast.studies.scoring.outcomes import item_logits, outcome_of, targets_of
from structlens_fast.studies.scoring.probes import PRACTISED, UNSEEN, Probes
from structlens_fast.studies.scoring.task import ItemScore, Protocol, Task

PROBES = (*PRACTISED, UNSEEN)
_MOST_ITEMS_PER_PROBE = 32
_FILLER_TOKENS = 256


def against(reference: Loaded, loaded: Loaded, task: Task) -> Task:
    """A task of running text, with the KL from `reference` and the agreement with it."""
    if loaded.tokenizer.get_vocab() != reference.tokenizer.get_vocab():
        raise ValueError(f"KL needs one vocabulary, but {loaded.name} and {reference.name} differ")

    def score(index: int) -> ItemScore:
        item = task.predicted[index]
        logits = item_logits(loaded.predictor, item)
        wanted = logits
        if reference is not loaded:
            with evaluating(reference.given):
                wanted = item_logits(reference.predictor, item)
        if wanted.shape != logits.shape:
            raise ValueError(
                f"KL needs one vocabulary, but {loaded.name} predicts {logits.shape[1]:,} tokens "
                f"and {reference.name} {wanted.shape[1]:,}"
            )
        found = outcome_of(item, logits, wanted)
        return ItemScore(found.loss, found.tokens, {"kl": found.kl, "agreement": found.agreeing})

    return Task.item_by_item(task.inputs, score)


def probe_task(loaded: Loaded, name: str, protocol: Protocol) -> Task:
    filler = all_windows(Encoder.of(loaded, Wording(max_tokens=_FILLER_TOKENS)), [sample_text()])
    count = min(protocol.samples or _MOST_ITEMS_PER_PROBE, _MOST_ITEMS_PER_PROBE)
    items = Probes.of(loaded, filler, protocol.seed).draw(name, count, "evaluate")
    if not items:
        raise ValueError(f"the context of {loaded.name} is too short for the probe {name!r}")

    def score(index: int) -> ItemScore:
        logits = item_logits(loaded.predictor, items[index])
        targets = targets_of(items[index])
        right = int((logits.argmax(-1).cpu() == torch.tensor(targets)).sum())
        return ItemScore(summed_loss(logits, targets), len(targets), {"tokens_right": right})

    return Task.item_by_item(items, score)
