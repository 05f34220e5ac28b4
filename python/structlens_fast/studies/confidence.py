"""How much confidence each block carries, beside its influence (section 4.3)."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from structlens_fast.data.texts import as_texts
from structlens_fast.feedback import Progress, no_progress
from structlens_fast.layers.similarity import as_metrics, influence_of
from structlens_fast.models.ablation import skipped_probabilities
from structlens_fast.models.anatomy import context_length, refuse_encoder_decoder
from structlens_fast.models.capture import watching
from structlens_fast.models.loading import evaluating, open_model
from structlens_fast.models.scoring import greedy, step
from structlens_fast.models.spans import Spans
from structlens_fast.models.tokens import digest, encode_ends
from structlens_fast.storage.files import PathLike
from structlens_fast.storage.results_folder import Record
from structlens_fast.studies.analysis import Method
from structlens_fast.studies.runner import run_batches
from structlens_fast.studies.scores import Confidence
from structlens_fast.trees.inputs import as_count


def _measure(spans: Spans, ids: list[int], method: Method, new_tokens: int) -> Record:
    layers: list[Any] = []
    with watching(spans.model, lambda _, states: layers.append(states.clone())):
        dense = step(spans.model, ids, 1, keep=new_tokens > 1)
    if layers[-1].shape != layers[0].shape:  # Gemma 4 ran its last blocks on one token only
        layers.clear()
        with watching(spans.model, lambda _, states: layers.append(states.clone())):
            dense = step(spans.model, ids, len(ids), keep=new_tokens > 1)
    comparison = method.comparison()
    for number, states in enumerate(layers):
        method.add_layer(comparison, number, states[0])
    if spans.streams > 1:  # a resumed pass needs all of Gemma 3n's streams
        layers = [spans.advance(ids, None, 0, 0)]
        for block in range(len(spans.blocks)):
            layers.append(spans.advance(ids, layers[-1], block, block + 1))
    skipped = [np.mean(p) for p in skipped_probabilities(spans, ids, layers, dense, new_tokens)]
    return {
        "dense": np.array(np.mean(greedy(spans.model, dense, new_tokens)[1])),
        "skipped": np.array(skipped),
        **{metric: influence_of(matrix) for metric, matrix in comparison.finish().items()},
    }


def confidence(
    model: Any,
    prompts: str | Iterable[str],
    *,
    tokenizer: Any = None,
    metrics: str | Iterable[str] | None = None,
    max_new_tokens: int = 1,
    max_tokens: int | None = None,
    chat: bool = False,
    out: PathLike | None = None,
    threads: int | None = None,
    progress: Progress = no_progress,
    **loading: Any,
) -> Confidence:
    """Skip each block in turn, and set the loss of confidence against the block's influence.

    Confidence is the mean probability of up to `max_new_tokens` greedily generated tokens. A prompt
    past `max_tokens` or the context loses its start. The other arguments are those of `analyze`.
    """
    method = Method(as_metrics(metrics), adjacent=True, threads=threads)
    texts, new_tokens = as_texts(prompts), as_count(max_new_tokens, "max_new_tokens")
    loaded = open_model(model, tokenizer, **loading)
    refuse_encoder_decoder(loaded.model, "confidence")
    if (context := context_length(loaded.model)) is not None:
        if new_tokens > context:
            raise ValueError(f"max_new_tokens must be at most the model's context, {context}")
        max_tokens = min(max_tokens or context, context - new_tokens + 1)
    ids = encode_ends(loaded.model, loaded.tokenizer, texts, max_tokens, chat)
    settings = {
        **loaded.identity(),
        "metrics": list(method.metrics),
        "max_new_tokens": new_tokens,
        "inputs": digest(ids),
    }
    with evaluating(loaded.model, threads):
        spans = Spans(loaded.model)

        def compute(batch: Sequence[int]) -> list[Record]:
            return [_measure(spans, ids[index], method, new_tokens) for index in batch]

        batches = [[index] for index in range(len(ids))]
        return Confidence(
            run_batches(Confidence.kind, settings, batches, compute, out, progress), settings
        )
