"""`confidence`: measure the confidence that is lost without each block (section 4.3)."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import numpy as np

from structlens_fast._checks import as_count
from structlens_fast._types import PathLike, Text
from structlens_fast.data.prompts import passage_of
from structlens_fast.data.texts import Texts, read_prompts
from structlens_fast.feedback import Progress, no_progress
from structlens_fast.layers.metrics import as_metrics
from structlens_fast.models.ablation import Ablator
from structlens_fast.models.architecture import refuse_encoder_decoder
from structlens_fast.models.edits import evaluating
from structlens_fast.models.layer_reader import LayerReader
from structlens_fast.models.loading import Loading, LoadingKeywords, ModelChoice
from structlens_fast.models.partial_forward import BlockRunner
from structlens_fast.models.text.tokenizer import PromptOptions, PromptTokenizer
from structlens_fast.models.types import Ids, ModelSource, TokenizerSource
from structlens_fast.runs.batches import Batch, one_by_one
from structlens_fast.runs.results_folder import Record
from structlens_fast.runs.run import Run, fingerprint
from structlens_fast.studies.confidence.result import Confidence
from structlens_fast.studies.shared.pipeline import BatchComparison, ComparisonOptions

if TYPE_CHECKING:
    from typing_extensions import Unpack


def _measure(reader: LayerReader, ablator: Ablator, ids: Ids, method: ComparisonOptions) -> Record:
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


def _leaving_room(prompt_tokenizer: PromptTokenizer, new_tokens: int) -> PromptTokenizer:
    """Shorten the limit on prompts, so that the generated tokens fit in the context."""
    if prompt_tokenizer.context is None:
        return prompt_tokenizer
    if new_tokens > prompt_tokenizer.context:
        raise ValueError(
            f"max_new_tokens must be at most the model's context, {prompt_tokenizer.context}"
        )
    return dataclasses.replace(
        prompt_tokenizer, context=prompt_tokenizer.context - (new_tokens - 1)
    )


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
    """Skip each block in turn, and compare the loss of confidence with the block's influence.

    Parameters
    ----------
    model, tokenizer, metrics, chat, chat_options, out, threads, progress
        As in `analyze`.
    prompts : text, path or list of them
        As the `texts` of `analyze`. If a chat ends with a reply, the model writes that anew.
    max_new_tokens : int
        Confidence is the mean probability of up to this many greedily generated tokens.
    max_tokens : int, optional
        A prompt that is longer than this, or than the model's context, loses its start.
    **loading
        `revision`, `device`, `dtype` and `trust_remote_code`, as in `analyze`.

    Returns
    -------
    Confidence

    Examples
    --------
    >>> result = sl.confidence("distilbert/distilgpt2", ["Paris lies in", "Rome is a city in"])
    >>> len(result.degradation)  # one row for each prompt, and a column for each block
    2
    """
    method = ComparisonOptions(as_metrics(metrics), adjacent=True, threads=threads)
    texts = [_before_the_reply(text) for text in read_prompts(prompts)]
    prompt_options = PromptOptions(chat, chat_options, max_tokens)
    new_tokens = as_count(max_new_tokens, "max_new_tokens")
    choice = ModelChoice(model, tokenizer, Loading.from_keywords("confidence", loading))
    loaded, run = Run(out, threads, progress).start(choice)
    refuse_encoder_decoder(loaded.model, "confidence")
    prompt_tokenizer = _leaving_room(PromptTokenizer.of(loaded, prompt_options), new_tokens)
    ids = prompt_tokenizer.prompts([prompt_tokenizer.render(text) for text in texts])
    settings = {
        **loaded.identity(),
        "metrics": list(method.metrics),
        "max_new_tokens": new_tokens,
        "inputs": fingerprint(ids),
        **prompt_options.settings(),
    }
    with evaluating(loaded.model, threads):
        ablator = Ablator(BlockRunner(loaded.reader), loaded.predictor, new_tokens)

        def compute(batch: Batch) -> list[Record]:
            (index,) = batch
            record = _measure(loaded.reader, ablator, ids[index], method)
            return [{**record, "passage": np.array(passage_of(texts[index]))}]

        records = run.over_batches(Confidence.kind, settings, one_by_one(len(ids)), compute)
    return Confidence(records, settings, run.provenance)
