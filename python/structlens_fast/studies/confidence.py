"""How much confidence each block carries, beside its influence (section 4.3)."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import numpy as np

from structlens_fast._checks import as_count
from structlens_fast._types import PathLike, Text
from structlens_fast.data.texts import Texts, read_prompts
from structlens_fast.feedback import Progress, no_progress
from structlens_fast.layers.metrics import as_metrics
from structlens_fast.models.ablation import Ablator
from structlens_fast.models.anatomy import refuse_encoder_decoder
from structlens_fast.models.capture import LayerReader
from structlens_fast.models.edits import evaluating
from structlens_fast.models.loading import Loading, LoadingKeywords, open_model
from structlens_fast.models.spans import Spans
from structlens_fast.models.text.encoder import Encoder, Wording
from structlens_fast.models.types import Ids, ModelSource, TokenizerSource
from structlens_fast.results.confidence import Confidence
from structlens_fast.runs.batches import Batch, one_by_one
from structlens_fast.runs.run import Run, fingerprint
from structlens_fast.storage.results_folder import Record
from structlens_fast.studies.pipeline import BatchComparison, Method

if TYPE_CHECKING:
    from typing_extensions import Unpack


def _measure(reader: LayerReader, ablator: Ablator, ids: Ids, method: Method) -> Record:
    dense, layers = ablator.read(ids)
    comparison = BatchComparison(method, [len(ids)])
    for layer, states in enumerate(layers):
        comparison.add(layer, reader.active_stream(states))
    skipped = [
        np.mean(ablator.probabilities_without(block, dense, state))
        for block, state in enumerate(layers[:-1])
    ]
    return {
        "dense": np.array(np.mean(ablator.probabilities(dense))),
        "skipped": np.array(skipped),
        **comparison.samples[0].influence(),
    }


def _before_the_reply(text: Text) -> Text:
    if isinstance(text, str) or len(text) == 1 or text[-1]["role"] != "assistant":
        return text
    return text[:-1]


def _leaving_room(encoder: Encoder, new_tokens: int) -> Encoder:
    """The model reads every generated token but the last, so the prompt gets the rest."""
    if encoder.context is None:
        return encoder
    if new_tokens > encoder.context:
        raise ValueError(f"max_new_tokens must be at most the model's context, {encoder.context}")
    return dataclasses.replace(encoder, context=encoder.context - (new_tokens - 1))


def confidence(
    model: ModelSource,
    prompts: Texts,
    *,
    tokenizer: TokenizerSource | None = None,
    metrics: str | Iterable[str] | None = None,
    max_new_tokens: int = 1,
    max_tokens: int | None = None,
    chat: bool = False,
    chat_options: Mapping[str, object] | None = None,
    out: PathLike | None = None,
    threads: int | None = None,
    progress: Progress = no_progress,
    **loading: Unpack[LoadingKeywords],
) -> Confidence:
    """Skip each block in turn, and set the loss of confidence against the block's influence.

    Parameters
    ----------
    prompts : text, path or list of them
        As `analyze` takes them. A chat is continued in place of its last reply.
        A prompt past `max_tokens` or the model's context loses its start.
    max_new_tokens : int
        Confidence is the mean probability of up to this many greedily generated tokens.

    Notes
    -----
    The other arguments are those of `analyze`.
    """
    method = Method(as_metrics(metrics), adjacent=True, threads=threads)
    texts = [_before_the_reply(text) for text in read_prompts(prompts)]
    wording = Wording(chat, chat_options, max_tokens)
    run = Run(out, threads, progress)
    new_tokens = as_count(max_new_tokens, "max_new_tokens")
    loaded = open_model(model, tokenizer, Loading(**loading))
    run = run.of(loaded.revisions)
    refuse_encoder_decoder(loaded.model, "confidence")
    encoder = _leaving_room(Encoder.of(loaded, wording), new_tokens)
    ids = encoder.prompts([encoder.render(text) for text in texts])
    settings = {
        **loaded.identity(),
        "metrics": list(method.metrics),
        "max_new_tokens": new_tokens,
        "inputs": fingerprint(ids),
        **wording.settings(),
    }
    with evaluating(loaded.model, threads):
        ablator = Ablator(Spans(loaded.reader), loaded.predictor, new_tokens)

        def compute(batch: Batch) -> list[Record]:
            return [_measure(loaded.reader, ablator, ids[index], method) for index in batch]

        records = run.over_batches(Confidence.kind, settings, one_by_one(len(ids)), compute)
    return Confidence(records, settings, run.provenance)
