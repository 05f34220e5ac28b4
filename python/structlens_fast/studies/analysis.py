"""Trees, similarity and influence for every layer of a model."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from structlens_fast.data.texts import as_texts
from structlens_fast.feedback import Progress, no_progress, notice
from structlens_fast.layers.similarity import LayerComparison, as_metrics, check_finite
from structlens_fast.layers.vectors import CKA_MIN_TOKENS
from structlens_fast.models.anatomy import blocks_of, refuse_encoder_decoder
from structlens_fast.models.capture import stream_layers
from structlens_fast.models.loading import evaluating, open_model
from structlens_fast.models.tokens import digest, encode, plan_batches
from structlens_fast.storage.files import PathLike
from structlens_fast.storage.results_folder import Record
from structlens_fast.studies.budget import Budget
from structlens_fast.studies.results import Analysis, Sample
from structlens_fast.studies.runner import run_batches
from structlens_fast.trees.inputs import check_choice, thread_count
from structlens_fast.trees.layer_tree import DIRECTIONS, EdgeScores, layer_tree


@dataclass(frozen=True)
class Method:
    """How a sample's layers become trees and similarities."""

    metrics: tuple[str, ...]
    adjacent: bool = False
    final_norm: bool = False
    threads: int | None = None
    direction: str = "forward"
    edge_scores: EdgeScores | None = None

    def comparison(self) -> LayerComparison:
        return LayerComparison(self.metrics, self.adjacent, self.threads)

    def add_layer(self, comparison: LayerComparison, layer: int, states: Any) -> None:
        check_finite(states, layer)
        scored = states.clone() if self.edge_scores else states  # the function may write to it
        try:
            heads = layer_tree(scored, self.direction, self.edge_scores, self.threads)
        except ValueError as error:
            raise ValueError(f"layer {layer}: {error}") from error
        comparison.add(states, heads)

    def compare(
        self,
        model: Any,
        batch: Sequence[Sequence[int]],
        after_layer: Callable[[int], None] | None = None,
    ) -> list[LayerComparison]:
        """Runs one batch, building each layer's trees as the layer is produced."""
        comparisons = [self.comparison() for _ in batch]

        def on_layer(layer: int, states: Any) -> None:
            for comparison, ids, rows in zip(comparisons, batch, states, strict=True):
                self.add_layer(comparison, layer, rows[: len(ids)].clone())
            if after_layer:
                after_layer(layer)

        stream_layers(model, batch, on_layer, final_norm=self.final_norm)
        return comparisons


def _describe(function: EdgeScores) -> str:
    """A name that tells two lambdas apart, so that a run does not resume with another one."""
    name = getattr(function, "__qualname__", type(function).__qualname__)
    if (code := getattr(function, "__code__", None)) is None:
        return name
    constants = [repr(value) for value in code.co_consts if not hasattr(value, "co_code")]
    return f"{name} {digest([code.co_code.hex(), code.co_names, constants])}"


def analyze(
    model: Any,
    texts: str | Iterable[str],
    *,
    tokenizer: Any = None,
    metrics: str | Iterable[str] | None = None,
    pairs: str = "all",
    direction: str = "forward",
    edge_scores: EdgeScores | None = None,
    max_tokens: int | None = None,
    chat: bool = False,
    final_norm: bool = False,
    batch_size: int = 8,
    max_minutes: float = 20,
    max_memory: float = 16,
    out: PathLike | None = None,
    device: str | None = None,
    dtype: Any = None,
    trust_remote_code: bool = False,
    threads: int | None = None,
    progress: Progress = no_progress,
) -> Analysis:
    """Build every layer's tree for each text, and compare the layers.

    Parameters
    ----------
    model : str, path or transformers model
        A hub id, a folder, or a loaded decoder-only or encoder model, with `tokenizer`.
    texts : str or iterable of str
        One sample each.
    metrics : iterable of str, optional
        By default all of `METRICS`.
    pairs : {"all", "adjacent"}
        "adjacent" compares neighbouring layers only, which is all that influence needs.
    direction : {"forward", "both"}
        "both" lets edges run either way, as suits encoders. Token 0 is the root.
    edge_scores : callable, optional
        Maps one layer's states, a tensor [n, d], to scores [head, dependent]; higher is better.
    max_tokens : int, optional
        Longer texts are cut with a notice, as are texts past the model's context.
    chat : bool
        Put each text in the tokenizer's chat template.
    final_norm : bool
        Take the last layer after the final norm, as transformers' `hidden_states` does.
    batch_size : int
        The most texts in one forward pass.
    max_minutes, max_memory : float
        Refuse at once if the longest sample is estimated to take longer, or to add more GB.
    out : path, optional
        Store each sample there as it finishes. The same call resumes an interrupted run.
    device, dtype, trust_remote_code
        For a model that is loaded here: by default float32 on a CPU, and the checkpoint's dtype
        spread over the GPUs if there are any.
    threads : int, optional
    progress : callable, optional
        Called with a stage's name, the steps done and the steps in all.
    """
    check_choice(pairs, ("all", "adjacent"), "pairs")
    check_choice(direction, DIRECTIONS, "direction")
    method = Method(
        as_metrics(metrics),
        pairs == "adjacent",
        final_norm,
        thread_count(threads),
        direction,
        edge_scores,
    )
    texts = as_texts(texts)
    loaded = open_model(
        model,
        tokenizer,
        device=device,
        dtype=dtype,
        trust_remote_code=trust_remote_code,
        needs_head=False,
    )
    refuse_encoder_decoder(loaded.model, "analyze")
    ids, tokens = encode(loaded.model, loaded.tokenizer, texts, max_tokens, chat)
    lengths = [len(sample) for sample in ids]
    if "cka" in method.metrics and (short := sum(n < CKA_MIN_TOKENS for n in lengths)):
        notice(f"CKA needs at least {CKA_MIN_TOKENS} tokens, so it leaves out {short} of the texts")
    Budget(loaded.model, method).check(lengths, max_minutes, max_memory)
    batches = plan_batches(lengths, batch_size)
    layers = len(blocks_of(loaded.model)) + 1
    settings = {
        **loaded.identity(),
        "metrics": list(method.metrics),
        "pairs": pairs,
        "direction": direction,
        "edge_scores": edge_scores and _describe(edge_scores),
        "max_tokens": None if max_tokens is None else int(max_tokens),
        "chat": bool(chat),
        "final_norm": bool(final_norm),
        "batch_size": int(batch_size),
        "inputs": digest(ids),
    }

    def compute(batch: Sequence[int]) -> list[Record]:
        comparisons = method.compare(
            loaded.model, [ids[i] for i in batch], lambda done: progress("layers", done + 1, layers)
        )
        return [
            Sample(tokens[i], np.stack(comparison.trees), comparison.finish()).to_record()
            for i, comparison in zip(batch, comparisons, strict=True)
        ]

    with evaluating(loaded.model, threads):
        records = run_batches("analysis", settings, batches, compute, out, progress)
    return Analysis.from_records(records, settings)
