"""Measures that perplexity hides: the KL from a reference model, and the in-context probes."""

from __future__ import annotations

from structlens_fast.data.texts import sample_text
from structlens_fast.models.edits import evaluating
from structlens_fast.models.generation import summed_loss
from structlens_fast.models.loading import Loaded
from structlens_fast.models.text.tokenizer import PromptOptions, PromptTokenizer
from structlens_fast.models.text.windows import all_windows
from structlens_fast.studies.scoring.probes import PRACTISED, UNSEEN, Probes
from structlens_fast.studies.scoring.task import (
    ItemScore,
    ScoringOptions,
    Task,
    item_logits,
    outcome_of,
    right_answers,
    targets_of,
)

PROBES = (*PRACTISED, UNSEEN)
_MOST_ITEMS_PER_PROBE = 32
_FILLER_TOKENS = 256


def against(reference: Loaded, loaded: Loaded, task: Task) -> Task:
    """Extend a task on running text by the KL from `reference`, and the agreement with it."""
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

    return Task.item_by_item(task.inputs, score)._replace(origins=task.origins)


def probe_task(loaded: Loaded, name: str, scoring_options: ScoringOptions) -> Task:
    filler = all_windows(
        PromptTokenizer.of(loaded, PromptOptions(max_tokens=_FILLER_TOKENS)), [sample_text()]
    )
    count = min(scoring_options.samples or _MOST_ITEMS_PER_PROBE, _MOST_ITEMS_PER_PROBE)
    items = Probes.of(loaded, filler, scoring_options.seed).draw(name, count, "evaluate")
    if not items:
        raise ValueError(f"the context of {loaded.name} is too short for the probe {name!r}")

    def score(index: int) -> ItemScore:
        logits = item_logits(loaded.predictor, items[index])
        targets = targets_of(items[index])
        right = right_answers(items[index], logits)
        return ItemScore(summed_loss(logits, targets), len(targets), {"tokens_right": right})

    return Task.item_by_item(items, score)
