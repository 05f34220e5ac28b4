"""`analyze`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from structlens_fast._checks import as_count, check_choice, thread_count
from structlens_fast._types import PathLike
from structlens_fast.data.texts import Texts, read_prompts
from structlens_fast.feedback import Progress, no_progress, notice
from structlens_fast.layers.comparison import LayerComparison
from structlens_fast.layers.metrics import METRIC_BY_NAME, as_metrics
from structlens_fast.models.anatomy import refuse_encoder_decoder
from structlens_fast.models.edits import evaluating
from structlens_fast.models.loading import Loading, open_model
from structlens_fast.models.text.encoder import Encoder, Wording
from structlens_fast.models.text.readable import readable_pieces
from structlens_fast.models.types import Dtype, ModelSource, TokenizerSource
from structlens_fast.results.analysis import Analysis, Sample
from structlens_fast.runs.batches import MAX_BATCH_TOKENS, Batch, has_accelerator, plan_batches
from structlens_fast.runs.budget import Budget, Estimator
from structlens_fast.runs.run import Run, fingerprint
from structlens_fast.storage.results_folder import Record
from structlens_fast.studies.analysis.identity import describe_function
from structlens_fast.studies.analysis.samples import Windowing, cut_texts
from structlens_fast.studies.pipeline import Method, compare_layers
from structlens_fast.trees.token_trees import EdgeScores, TreeRule


def _check_lengths(method: Method, lengths: Sequence[int]) -> None:
    longest = max(lengths)
    method.rule.check_length(longest)
    for name in method.metrics:
        metric = METRIC_BY_NAME[name]
        if metric.max_tokens is not None and longest > metric.max_tokens:
            raise ValueError(
                f"{name} takes at most {metric.max_tokens:,} tokens, not {longest:,}; use other "
                "metrics (--metric edge-edit) or fewer tokens (--max-tokens)"
            )
        too_short = [length for length in lengths if length < metric.min_tokens]
        if too_short:
            notice(
                f"{metric.title} needs at least {metric.min_tokens} tokens, so it leaves out "
                f"{len(too_short)} of the texts"
            )


def _records(tokens: list[list[str]], comparisons: list[LayerComparison]) -> list[Record]:
    return [
        Sample(pieces, np.stack(comparison.trees), comparison.similarity()).to_record()
        for pieces, comparison in zip(tokens, comparisons, strict=True)
    ]


def analyze(
    model: ModelSource,
    texts: Texts,
    *,
    tokenizer: TokenizerSource | None = None,
    metrics: str | Iterable[str] | None = None,
    pairs: str = "all",
    direction: str = "forward",
    edge_scores: EdgeScores | None = None,
    max_tokens: int | None = None,
    window: int | None = None,
    samples: int = 100,
    seed: int = 42,
    chat: bool = False,
    chat_options: Mapping[str, object] | None = None,
    final_norm: bool = False,
    batch_size: int = 8,
    max_minutes: float = 20,
    max_memory: float = 16,
    out: PathLike | None = None,
    device: str | None = None,
    dtype: Dtype | None = None,
    trust_remote_code: bool = False,
    threads: int | None = None,
    progress: Progress = no_progress,
) -> Analysis:
    """Build every layer's tree for each text, and compare the layers.

    Parameters
    ----------
    model : str, path or transformers model
        A hub id, a folder, or a loaded decoder-only or encoder model, with `tokenizer`.
    texts : text, path or list of them
        A text is a string, or a chat as a list of messages, and is one sample. A `Path` or a
        `Corpus` is read, and so are strings that all look like paths.
    metrics : iterable of str, optional
        By default all of `METRICS`.
    pairs : {"all", "adjacent"}
        "adjacent" compares neighbouring layers only, which is all that influence needs.
    direction : {"forward", "both"}
        "both" lets edges run either way, as suits encoders. Token 0 is the root.
    edge_scores : callable, optional
        Maps one layer's states, a tensor [n, d], to scores [head, dependent]; higher is better.
    max_tokens : int, optional
        Longer texts are cut with a notice, as are texts past the model's context. A few-shot
        prompt first loses shots.
    window, samples, seed : int, optional
        With `window`, the samples are up to `samples` windows of that many tokens, drawn from
        all the texts.
    chat : bool
        Put each text in the tokenizer's chat template.
    chat_options : dict, optional
        Variables for the template, such as `enable_thinking`.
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
    method = Method(
        metrics=as_metrics(metrics),
        adjacent=pairs == "adjacent",
        final_norm=final_norm,
        rule=TreeRule(direction, edge_scores),
        threads=threads,
    )
    budget = Budget(max_minutes, max_memory)
    cores = thread_count(threads)
    batch_size = as_count(batch_size, "batch_size")
    wording = Wording(chat, chat_options, max_tokens)
    windowing = None if window is None else Windowing(window, samples, seed, wording)
    run = Run(out, threads, progress)
    prompts = read_prompts(texts, seed)

    loaded = open_model(
        model, tokenizer, Loading(device, dtype, trust_remote_code), needs_head=False
    )
    refuse_encoder_decoder(loaded.model, "analyze")
    encoder = Encoder.of(loaded, wording)
    ids = windowing.draw(encoder, prompts) if windowing else cut_texts(encoder, prompts)
    lengths = [len(sample) for sample in ids]
    _check_lengths(method, lengths)
    budget.check(Estimator(loaded.model, method.work, method.adjacent, cores), lengths)
    batches = plan_batches(lengths, loaded.reader.batch_size(min(batch_size, len(ids))))
    settings = {
        **loaded.identity(),
        "metrics": list(method.metrics),
        "pairs": pairs,
        "direction": direction,
        "edge_scores": describe_function(edge_scores) if edge_scores else None,
        "max_tokens": None if max_tokens is None else int(max_tokens),
        "chat": bool(chat),
        "final_norm": bool(final_norm),
        "batch_size": batch_size,
        "inputs": fingerprint(ids),
        **wording.settings(),
        **({} if window is None else {"window": int(window)}),
    }

    def compute(batch: Batch) -> list[Record] | Future[list[Record]]:
        chosen = [ids[index] for index in batch]
        comparisons = compare_layers(loaded.reader, chosen, method, progress)
        for comparison in comparisons:
            comparison.leave_device()
        tokens = [readable_pieces(loaded.tokenizer, sample) for sample in chosen]
        # The edit distances need only the CPU, so the device can go on to the next batch. Ctrl-C
        # cannot stop another thread, and so long samples stay on this one.
        if has_accelerator(loaded.model) and len(chosen[0]) <= MAX_BATCH_TOKENS:
            return helper.submit(_records, tokens, comparisons)
        return _records(tokens, comparisons)

    with evaluating(loaded.model, threads), ThreadPoolExecutor(1) as helper:
        records = run.over_batches(Analysis.kind, settings, batches, compute)
    return Analysis.from_records(records, settings)
