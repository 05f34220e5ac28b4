"""How much confidence each block carries, beside its influence (section 4.3)."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from structlens_fast._checks import as_count
from structlens_fast._types import PathLike
from structlens_fast.data.texts import as_texts
from structlens_fast.feedback import Progress, no_progress
from structlens_fast.layers.metrics import as_metrics
from structlens_fast.models.ablation import Ablation
from structlens_fast.models.anatomy import refuse_encoder_decoder
from structlens_fast.models.edits import evaluating
from structlens_fast.models.loading import Loading, LoadingKeywords, open_model
from structlens_fast.models.spans import Spans
from structlens_fast.models.text.encoder import Encoder
from structlens_fast.models.types import Ids, ModelSource, TokenizerSource
from structlens_fast.results.confidence import Confidence
from structlens_fast.runs.batches import Batch, one_by_one
from structlens_fast.runs.run import Run, fingerprint
from structlens_fast.storage.results_folder import Record
from structlens_fast.studies.pipeline import BatchComparison, Method

if TYPE_CHECKING:
    from typing_extensions import Unpack


def _measure(spans: Spans, ids: Ids, method: Method, new_tokens: int) -> Record:
    ablation = Ablation(spans, ids, new_tokens)
    comparison = BatchComparison(method, [len(ids)])
    for layer, states in enumerate(ablation.layers):
        comparison.add(layer, states)
    skipped = [np.mean(ablation.probabilities_without(block)) for block in range(spans.depth)]
    return {
        "dense": np.array(np.mean(ablation.dense_probabilities())),
        "skipped": np.array(skipped),
        **comparison.samples[0].influence(),
    }


def _leaving_room(encoder: Encoder, new_tokens: int) -> Encoder:
    """The model reads every generated token but the last, so the prompt gets the rest."""
    if encoder.context is None:
        return encoder
    if new_tokens > encoder.context:
        raise ValueError(f"max_new_tokens must be at most the model's context, {encoder.context}")
    return dataclasses.replace(encoder, context=encoder.context - (new_tokens - 1))


def confidence(
    model: ModelSource,
    prompts: str | Iterable[str],
    *,
    tokenizer: TokenizerSource | None = None,
    metrics: str | Iterable[str] | None = None,
    max_new_tokens: int = 1,
    max_tokens: int | None = None,
    chat: bool = False,
    out: PathLike | None = None,
    threads: int | None = None,
    progress: Progress = no_progress,
    **loading: Unpack[LoadingKeywords],
) -> Confidence:
    """Skip each block in turn, and set the loss of confidence against the block's influence.

    Parameters
    ----------
    prompts : str or iterable of str
        One sample each. A prompt past `max_tokens` or the model's context loses its start.
    max_new_tokens : int
        Confidence is the mean probability of up to this many greedily generated tokens.

    Notes
    -----
    The other arguments are those of `analyze`.
    """
    method = Method(as_metrics(metrics), adjacent=True, threads=threads)
    texts = as_texts(prompts)
    new_tokens = as_count(max_new_tokens, "max_new_tokens")
    loaded = open_model(model, tokenizer, Loading(**loading))
    refuse_encoder_decoder(loaded.model, "confidence")
    encoder = _leaving_room(Encoder.of(loaded, chat=chat, max_tokens=max_tokens), new_tokens)
    ids = encoder.prompts([encoder.render(text) for text in texts])
    settings = {
        **loaded.identity(),
        "metrics": list(method.metrics),
        "max_new_tokens": new_tokens,
        "inputs": fingerprint(ids),
    }
    with evaluating(loaded.model, threads):
        spans = Spans(loaded.model)

        def compute(batch: Batch) -> list[Record]:
            return [_measure(spans, ids[index], method, new_tokens) for index in batch]

        run = Run(out, threads, progress)
        records = run.over_batches(Confidence.kind, settings, one_by_one(len(ids)), compute)
    return Confidence(records, settings)
