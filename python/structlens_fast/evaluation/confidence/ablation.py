"""Greedy generation with each block skipped in turn, reusing the work of the blocks before it."""

from __future__ import annotations

import copy
import dataclasses

import numpy as np
import torch

from structlens_fast._types import Text
from structlens_fast.analysis.nodes import NodeComparison, Nodes, Selection
from structlens_fast.data.prompts import passage_of
from structlens_fast.evaluation.confidence.result import Confidence
from structlens_fast.evaluation.generation import greedy
from structlens_fast.evaluation.partial_forward import BlockRunner, overwritten
from structlens_fast.models.architecture import refuse_encoder_decoder
from structlens_fast.models.batches import Batch, one_by_one
from structlens_fast.models.comparison import ComparisonOptions
from structlens_fast.models.edits import evaluating
from structlens_fast.models.layer_reader import LayerReader
from structlens_fast.models.loading import Loaded
from structlens_fast.models.options import PromptOptions
from structlens_fast.models.predictor import Predictor, Step
from structlens_fast.models.self_checks import agree, passes, tolerance, trial_rows
from structlens_fast.models.text.tokenizer import PromptTokenizer
from structlens_fast.models.types import Ids
from structlens_fast.storage.results_folder import Record
from structlens_fast.storage.run import Rerun, Run, fingerprint


class Ablator:
    """Generates up to `new_tokens` with the whole model, and without each block."""

    def __init__(self, runner: BlockRunner, predictor: Predictor, new_tokens: int) -> None:
        self._runner = runner
        self._predictor = predictor
        self._new_tokens = new_tokens
        self._needs_cache = new_tokens > 1 and predictor.caches_one
        may_join = self._needs_cache and runner.can_resume and predictor.switch is None
        self._joins_caches = may_join and passes(self._joining_is_exact)

    def read(self, ids: Ids) -> tuple[Step, list[torch.Tensor]]:
        """Run the dense model on a prompt. Return its step and its layers."""
        dense, layers = self._read(ids, logit_rows=1)
        if layers[-1].shape != layers[0].shape:
            # Asked for one row of logits, Gemma 4 runs its last blocks on one token only.
            return self._read(ids, logit_rows=len(ids))
        return dense, layers

    def _read(self, ids: Ids, logit_rows: int) -> tuple[Step, list[torch.Tensor]]:
        with self._runner.reader.recording() as layers:
            dense = self._predictor.read([ids], logit_rows, keep=self._needs_cache)
        return dense, layers

    def probabilities(self, start: Step) -> list[float]:
        """Generate greedily after `start`, and return each token's probability.

        This changes the cache of `start`.
        """
        return [choice.probability for choice in greedy(self._predictor, start, self._new_tokens)]

    def probabilities_without(self, block: int, dense: Step, state: torch.Tensor) -> list[float]:
        """Generate without `block`. `dense` and the block's input `state` come from `read`."""
        if self._joins_caches:
            start = self._joined(block, dense, state)
        elif self._needs_cache:
            with overwritten(self._runner.blocks, [block]):
                start = self._predictor.read(dense.rows, 1, keep=True)
        else:
            with self._runner.resumed(block, state, [block]):
                start = self._predictor.read(dense.rows, 1)
        with overwritten(self._runner.blocks, [block]):
            return self.probabilities(start)

    def _joined(self, block: int, dense: Step, state: torch.Tensor) -> Step:
        """Run only the blocks after `block`, and take the earlier blocks' cache from `dense`."""
        with self._runner.resumed(block, state, [block]):
            start = self._predictor.read(dense.rows, 1, keep=True)
        assert start.cache is not None
        assert dense.cache is not None
        start.cache.layers[: block + 1] = copy.deepcopy(dense.cache.layers[: block + 1])
        return start

    def _joining_is_exact(self) -> bool:
        *ids, following = trial_rows(self._runner.model)[0]
        dense, layers = self.read(ids)
        for block in range(self._runner.depth):
            start = self._joined(block, dense, layers[block])
            with overwritten(self._runner.blocks, [block]):
                found = self._predictor.extend(start, [[following]]).logits
                wanted = self._predictor.read([[*ids, following]], 1).logits
            if not agree(self._runner.model, found, wanted):
                return False
        return True


def _measure(
    reader: LayerReader, ablator: Ablator, ids: Ids, nodes: Nodes, method: ComparisonOptions
) -> Record:
    dense, layers = ablator.read(ids)
    comparison = NodeComparison(method, len(layers) - 1, [ids], [nodes])
    for layer, states in enumerate(layers):
        comparison.add_all_tokens(layer, reader.active_stream(states))
    skipped = [
        np.mean(ablator.probabilities_without(block, dense, state))
        for block, state in enumerate(layers[:-1])
    ]
    return {
        "dense": np.array(np.mean(ablator.probabilities(dense))),
        "skipped": np.array(skipped),
        **comparison.result.influence(0),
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


def measure_confidence(
    loaded: Loaded,
    prompts: list[Text],
    prompt_options: PromptOptions,
    method: ComparisonOptions,
    selection: Selection,
    new_tokens: int,
    run: Run,
) -> Confidence:
    """Measure each prompt's confidence without each block, and the blocks' influences on it."""
    texts = [_before_the_reply(text) for text in prompts]
    refuse_encoder_decoder(loaded.model, "confidence")
    prompt_tokenizer = _leaving_room(PromptTokenizer.of(loaded, prompt_options), new_tokens)
    ids = prompt_tokenizer.prompts([prompt_tokenizer.render(text) for text in texts])
    settings = {
        **loaded.identity(),
        "metrics": list(method.metrics),
        "max_new_tokens": new_tokens,
        "inputs": fingerprint(ids),
        **prompt_options.settings(),
        **selection.settings(method.metrics),
    }
    with evaluating(loaded.model, run.threads):
        ablator = Ablator(BlockRunner(loaded.reader), loaded.predictor, new_tokens)

        def compute(batch: Batch) -> list[Record]:
            (index,) = batch
            nodes = selection.of_ids(ids[index], loaded.tokenizer)
            record = _measure(loaded.reader, ablator, ids[index], nodes, method)
            return [{**record, "passage": np.array(passage_of(texts[index]))}]

        rerun = Rerun([len(row) for row in ids], ["dense", "skipped"], tolerance(loaded.model))
        records = run.over_batches(Confidence.kind, settings, one_by_one(len(ids)), compute, rerun)
    return Confidence(records, settings, run.provenance)
