"""`evaluate`: score several models on the same items."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from structlens_fast._types import PathLike
from structlens_fast.about import needs_extra
from structlens_fast.data.corpus import Sources
from structlens_fast.data.texts import Texts, read_data
from structlens_fast.evaluation.result import Evaluation
from structlens_fast.feedback import Progress, no_progress, short_names
from structlens_fast.models.options import Loading
from structlens_fast.storage.run import Run

if TYPE_CHECKING:
    from structlens_fast.models.types import Dtype, ModelSource, TokenizerSource


def _name(model: ModelSource) -> str:
    return os.fspath(model) if isinstance(model, str | os.PathLike) else type(model).__name__


def evaluate(
    models: ModelSource | Sequence[ModelSource],
    data: Sources | Texts,
    *,
    tokenizer: TokenizerSource | None = None,
    scoring: str = "greedy",
    shots: int | None = None,
    samples: int | None = 200,
    max_tokens: int | None = None,
    max_new_tokens: int = 512,
    chat: bool = False,
    chat_options: Mapping[str, object] | None = None,
    kl: bool = False,
    probes: bool = False,
    seed: int = 42,
    out: PathLike | None = None,
    revision: str | None = None,
    device: str | None = None,
    dtype: Dtype | None = None,
    trust_remote_code: bool = False,
    threads: int | None = None,
    progress: Progress = no_progress,
) -> Evaluation:
    """Score one model or several on the same items, and test each against the first.

    Texts and chats give perplexity. Questions give accuracy too, and summaries ROUGE-L F1.

    Parameters
    ----------
    models : model or list of models
        Hub ids, folders, or loaded models with `tokenizer`. They are loaded one at a time.
    data : source or list of sources
        Whatever `read_corpus` takes.
    scoring : {"greedy", "likelihood"}
        A question's answer is the label that the model writes, or its option with the highest log
        probability per character. The second is lm-eval's `acc_norm`, and suits small models.
    shots : int, optional
        Solved examples before each question, 5 by default. "likelihood" has none.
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
    tokenizer, seed, out, threads, progress
        As in `analyze`.
    revision, device, dtype, trust_remote_code
        As in `analyze`.

    Returns
    -------
    Evaluation

    Examples
    --------
    >>> result = sl.evaluate("distilbert/distilgpt2", "wiki.test.raw", samples=2, max_tokens=32)
    >>> [(score.measure, score.items) for score in result.scores]
    [('perplexity', 2)]
    """
    with needs_extra("models"):
        from structlens_fast.evaluation.score_table import ScoreTable
        from structlens_fast.evaluation.task import ScoringOptions
        from structlens_fast.models.architecture import refuse_encoder_decoder
        from structlens_fast.models.edits import evaluating
        from structlens_fast.models.loading import ModelChoice

    if isinstance(models, str) or not isinstance(models, Sequence):
        models = [models]
    if not models:
        raise ValueError("there are no models")
    options = Loading(device, dtype, trust_remote_code, revision)
    choices = [ModelChoice(model, tokenizer, options) for model in models]
    corpora = read_data(data, seed)
    scoring_options = ScoringOptions(
        scoring, shots, samples, max_tokens, max_new_tokens, chat, seed, chat_options, kl, probes
    )
    run = Run(out, threads, progress)
    # This also refuses a mistyped name, which should not wait for the models before it.
    names = short_names([_name(model) for model in models])
    run = run.with_provenance({name: x.commit for name, x in zip(names, choices, strict=True)})
    about = {"model": ", ".join(names)}
    table = ScoreTable(corpora, scoring_options, len(models), about, run)
    for row, choice in enumerate(choices):
        loaded = choice.open()
        refuse_encoder_decoder(loaded.model, "evaluate")
        with evaluating(loaded.given, threads):
            name = names[row] if choice.location else loaded.name
            table.add_row(loaded, {"name": name}, baseline=None if row == 0 else 0)
        del loaded  # before the next one takes its memory
    return table.result()
