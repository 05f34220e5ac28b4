"""Models side by side, and the paper's comparison of pruning metrics (Tables 5 and 6)."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from structlens_fast.data.corpus import Corpus, read_corpora, read_texts
from structlens_fast.feedback import Progress, no_progress
from structlens_fast.layers.similarity import METRICS
from structlens_fast.models.anatomy import refuse_encoder_decoder
from structlens_fast.models.edits import Edits
from structlens_fast.models.loading import Loaded, evaluating, open_model
from structlens_fast.models.tokens import digest
from structlens_fast.storage.files import PathLike
from structlens_fast.storage.results_folder import Record, pack_json
from structlens_fast.studies import pruning, ranks
from structlens_fast.studies.runner import open_store
from structlens_fast.studies.scores import Evaluation
from structlens_fast.studies.tasks import Protocol, score_corpus
from structlens_fast.trees.inputs import check_choice

COMPARED = ("cos-base", "cos-struct", "tree-edit", "edge-edit", "cka")


class _Sheet:
    """Collects rows of scores. With `out`, each cell is a resumable run in a folder of its own."""

    def __init__(
        self,
        corpora: list[Corpus],
        protocol: Protocol,
        rows: int,
        out: PathLike | None,
        **settings: Any,
    ) -> None:
        self.corpora, self.protocol, self.out = corpora, protocol, out
        self.settings = {**settings, "data": [c.name for c in corpora], **asdict(protocol)}
        self.store = open_store(out, Evaluation.kind, self.settings, rows * len(corpora))
        self.records: list[Record] = []

    def add_row(self, loaded: Loaded, about: dict[str, Any], progress: Progress) -> None:
        row = len(self.records) // len(self.corpora)
        for column, corpus in enumerate(self.corpora):
            part = self.out and Path(self.out, "parts", f"{row}-{column}")
            record = score_corpus(loaded, corpus, self.protocol, part, progress)
            record |= {"key": pack_json([row, column]), "model": pack_json(about)}
            if self.store and ranks.world()[0] == 0:
                self.store.write(len(self.records), record)
            self.records.append(record)


def evaluate(
    models: Any,
    data: Any,
    *,
    tokenizer: Any = None,
    shots: int = 5,
    samples: int | None = 200,
    max_tokens: int | None = None,
    max_new_tokens: int = 512,
    chat: bool = False,
    seed: int = 42,
    out: PathLike | None = None,
    threads: int | None = None,
    progress: Progress = no_progress,
    **loading: Any,
) -> Evaluation:
    """Score one model or several on the same items, and test each against the first.

    Texts give perplexity, questions accuracy and perplexity, summaries ROUGE-L F1 and perplexity.

    Parameters
    ----------
    models : model or list of models
        Hub ids, folders, or loaded models with `tokenizer`. They are loaded one at a time.
    data : source or list of sources
        Whatever `read_corpus` takes.
    samples : int or None
        The most windows, questions or documents to draw from each source.
    max_tokens : int, optional
        The window for texts, 512 by default. For prompts, a limit below the model's context.
    **loading
        `device`, `dtype` and `trust_remote_code`, as in `analyze`.
    """
    models = list(models) if isinstance(models, list | tuple) else [models]
    if not models:
        raise ValueError("there are no models")
    names = [os.fspath(m) if isinstance(m, str | os.PathLike) else type(m).__name__ for m in models]
    protocol = Protocol(shots, samples, max_tokens, max_new_tokens, chat, seed)
    corpora, sheet = read_corpora(data, seed), None
    for row, model in enumerate(models):
        loaded = open_model(model, tokenizer, **loading)
        refuse_encoder_decoder(loaded.model, "evaluate")
        sheet = sheet or _Sheet(corpora, protocol, len(models), out, model=", ".join(names))
        with evaluating(loaded.model, threads):
            sheet.add_row(loaded, {"name": loaded.name, "baseline": 0 if row else None}, progress)
        del loaded
    assert sheet is not None
    return Evaluation(sheet.records, sheet.settings)


def compare(
    model: Any,
    calibration: Any,
    data: Any,
    *,
    ratios: Iterable[float] = (0.1, 0.25),
    metrics: Iterable[str] = COMPARED,
    repairs: Iterable[bool] = (False,),
    calibration_samples: int | None = None,
    calibration_tokens: int = 512,
    tokenizer: Any = None,
    protocol: Protocol = Protocol(),  # noqa: B008 (frozen)
    out: PathLike | None = None,
    threads: int | None = None,
    progress: Progress = no_progress,
    **loading: Any,
) -> Evaluation:
    """Prune in memory by each metric at each ratio, and score every result.

    As in the paper, rows are tested against the first metric's, Cos-Base by default. The model is
    left as it was, and no checkpoint is saved.
    """
    ratios, metrics, repairs = list(ratios), list(metrics), list(repairs)
    for metric in metrics:
        check_choice(metric, ("auto", *METRICS), "metric")
    texts, corpora = read_texts(calibration, protocol.seed), read_corpora(data, protocol.seed)
    loaded = open_model(model, tokenizer, **loading)
    pruners: dict[int, pruning.Pruner] = {}
    plans = list(itertools.product(ratios, repairs, metrics))
    with evaluating(loaded.model, threads):
        sizes = [
            calibration_samples or pruning.default_samples(m, repair) for _, repair, m in plans
        ]
        for size in set(sizes):
            windows = pruning.calibration_windows(
                loaded, texts, size, calibration_tokens, protocol.seed
            )
            pruners[size] = pruning.Pruner(
                loaded, windows, threads, progress, protocol.seed, METRICS
            )
        depth = len(pruners[sizes[0]].spans.blocks)
        counts = {ratio: pruning.blocks_to_remove(depth, ratio, None) for ratio in ratios}
        calibrated = digest([pruners[size].windows for size in sorted(pruners)])
        sheet = _Sheet(
            corpora,
            protocol,
            len(plans) + 1,
            out,
            **loaded.identity(),
            plans=plans,
            calibration=calibrated,
        )
        sheet.add_row(loaded, {"name": "dense", "baseline": None}, progress)
        for index, (ratio, repair, metric) in enumerate(plans):
            first = index - index % (len(metrics) * len(repairs))
            with Edits() as edits:
                record = pruners[sizes[index]].apply(counts[ratio], metric, repair, edits)
                about = {
                    "name": metric + " + repair" * bool(record["repaired_blocks"]),
                    "ratio": counts[ratio] / depth,
                    "removed": record["removed"],
                    "baseline": first + 1 if index > first else None,
                }
                sheet.add_row(loaded, about, progress)
            progress("prunings", index + 1, len(plans))
    return Evaluation(sheet.records, sheet.settings)
