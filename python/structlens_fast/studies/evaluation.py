"""Models side by side, on the same items."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from structlens_fast._types import PathLike
from structlens_fast.data.corpus import Sources, read_corpora
from structlens_fast.feedback import Progress, no_progress
from structlens_fast.models.anatomy import refuse_encoder_decoder
from structlens_fast.models.edits import evaluating
from structlens_fast.models.loading import Loading, LoadingKeywords, open_model, revision_of
from structlens_fast.models.types import ModelSource, TokenizerSource
from structlens_fast.results.evaluation import Evaluation
from structlens_fast.runs.run import Run
from structlens_fast.studies.scoring.sheet import Sheet
from structlens_fast.studies.scoring.task import Protocol

if TYPE_CHECKING:
    from typing_extensions import Unpack


def _name(model: ModelSource) -> str:
    return os.fspath(model) if isinstance(model, str | os.PathLike) else type(model).__name__


def evaluate(
    models: ModelSource | Sequence[ModelSource],
    data: Sources,
    *,
    tokenizer: TokenizerSource | None = None,
    shots: int = 5,
    samples: int | None = 200,
    max_tokens: int | None = None,
    max_new_tokens: int = 512,
    chat: bool = False,
    chat_options: Mapping[str, object] | None = None,
    kl: bool = False,
    probes: bool = False,
    seed: int = 42,
    out: PathLike | None = None,
    threads: int | None = None,
    progress: Progress = no_progress,
    **loading: Unpack[LoadingKeywords],
) -> Evaluation:
    """Score one model or several on the same items, and test each against the first.

    Texts and chats give perplexity. Questions give accuracy too, and summaries ROUGE-L F1.

    Parameters
    ----------
    models : model or list of models
        Hub ids, folders, or loaded models with `tokenizer`. They are loaded one at a time.
    data : source or list of sources
        Whatever `read_corpus` takes.
    shots : int
        Solved examples before each question.
    samples : int or None
        The most windows, questions or documents to draw from each source.
    max_tokens : int, optional
        The window for texts, 512 by default. For prompts, a limit below the model's context.
    max_new_tokens : int
        The longest summary.
    chat, chat_options
        As in `analyze`. A thinking template is told not to think, unless the options say so.
    kl : bool
        On texts and chats, also measure the KL from the first model, and the share of tokens on
        whose top prediction they agree. The first model then stays in memory.
    probes : bool
        Also score the probes of in-context use that `prune` reports.
    **loading
        `device`, `dtype` and `trust_remote_code`, as in `analyze`.
    """
    if isinstance(models, str) or not isinstance(models, Sequence):
        models = [models]
    if not models:
        raise ValueError("there are no models")
    corpora = read_corpora(data, seed)
    protocol = Protocol(
        shots, samples, max_tokens, max_new_tokens, chat, seed, chat_options, kl, probes
    )
    run = Run(out, threads, progress)
    # This also refuses a mistyped name, which should not wait for the models before it.
    run = run.of({_name(model): revision_of(model) for model in models})
    about = {"model": ", ".join(_name(model) for model in models)}
    sheet = Sheet(corpora, protocol, len(models), about, run)
    for row, model in enumerate(models):
        loaded = open_model(model, tokenizer, Loading(**loading))
        refuse_encoder_decoder(loaded.model, "evaluate")
        with evaluating(loaded.given, threads):
            sheet.add_row(loaded, {"name": loaded.name}, baseline=None if row == 0 else 0)
        del loaded  # before the next one takes its memory
    return sheet.result()
