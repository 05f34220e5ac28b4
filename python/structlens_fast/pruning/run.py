"""`prune`: remove blocks from a model, repair it, and measure what it lost."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, cast

from structlens_fast import distributed
from structlens_fast._types import PathLike
from structlens_fast.about import needs_extra
from structlens_fast.data.corpus import Corpus
from structlens_fast.data.texts import Texts, read_texts
from structlens_fast.feedback import Progress, no_progress, short_name
from structlens_fast.models.options import Loading, PromptOptions
from structlens_fast.pruning.plan import CALIBRATION_TOKENS, make_plans
from structlens_fast.storage.run import Run

if TYPE_CHECKING:
    from structlens_fast.models.types import Dtype, ModelSource, TokenizerSource
    from structlens_fast.pruning.pruned_model import Pruned


def prune(
    model: ModelSource,
    calibration: Texts | Mapping[str, object],
    *,
    ratio: float | None = None,
    count: int | Sequence[int] | None = None,
    blocks: Iterable[int] | None = None,
    max_kl: float | None = None,
    keep: Iterable[int] = (),
    tokenizer: TokenizerSource | None = None,
    metric: str = "auto",
    select: str | None = None,
    repair: bool = True,
    own_text: bool = True,
    heal_tokens: int = 0,
    samples: int | None = None,
    max_tokens: int = CALIBRATION_TOKENS,
    chat_options: Mapping[str, object] | None = None,
    seed: int = 42,
    out: PathLike | None = None,
    overwrite: bool = False,
    revision: str | None = None,
    device: str | None = None,
    dtype: Dtype | None = None,
    trust_remote_code: bool = False,
    threads: int | None = None,
    progress: Progress = no_progress,
) -> Pruned:
    """Remove blocks from a language model, repair it, and measure what it lost.

    Parameters
    ----------
    model : str, path or transformers model
        As in `analyze`. A loaded model is changed in place, unless the call fails.
    calibration : str, path or iterable of str
        Texts, chats, or a source that `read_corpus` takes.
    ratio : float, optional
        Remove round(`ratio` * blocks) blocks. Give one of `ratio`, `count`, `blocks` and `max_kl`.
    count : int or list of int, optional
        Remove this many blocks. Several counts share one search: each model is saved in the
        folder `without-K` of `out`, and the smallest model is returned.
    blocks : iterable of int, optional
        Remove exactly these blocks.
    max_kl : float, optional
        Remove as many blocks as keep the KL divergence on text within this, in nats.
    keep : iterable of int
        Blocks that must stay.
    metric : str
        "auto" searches for the least KL from the dense model, on text, on the tokens that
        need knowledge, and on in-context probes.
        One of `METRICS` removes the blocks of least influence, as the StructLens paper does.
        "sleb" removes one block at a time, by the calibration loss (Song et al., 2024).
    select : {"all", "content"}, optional
        The tokens of a text that the metrics cover, as in `analyze`.
    repair : bool
        Add closed-form corrections to the remaining blocks' output projections.
    own_text : bool
        Also fit the repair on texts and quiz questions that the dense model writes, so that it
        keeps knowledge, and suits other kinds of text than the calibration's.
    heal_tokens : int
        After the repair, distil the dense model into the pruned one on about this many tokens,
        with LoRA that is then merged. It needs the `[heal]` extra.
    samples, max_tokens : int
        The number of calibration windows, and their length. By default there are 64, or the
        paper's 10 for a single metric without repair.
    out : path, optional
        Save the model there. The same call resumes a run that was interrupted.
    overwrite : bool
        As in `Pruned.save`.
    tokenizer, chat_options, seed, revision, device, dtype, trust_remote_code, threads, progress
        As in `analyze`.

    Returns
    -------
    Pruned

    Examples
    --------
    >>> pruned = sl.prune("distilbert/distilgpt2", "wiki.valid.raw", blocks=[3], samples=4)
    >>> pruned.removed
    [3]
    >>> pruned.save("smaller")
    """
    with needs_extra("models"):
        from structlens_fast.analysis.input_job import ModelInputs
        from structlens_fast.models.loading import ModelChoice
        from structlens_fast.pruning.calibration import CalibrationText
        from structlens_fast.pruning.job import Target, prune_chosen

    plans = make_plans(
        ratio=ratio,
        count=count,
        blocks=blocks,
        max_kl=max_kl,
        keep=keep,
        metric=metric,
        repair=repair,
        own_text=own_text,
        heal_tokens=heal_tokens,
    )
    target = Target(out, overwrite, is_series=isinstance(count, Sequence))
    prompt_options = PromptOptions(chat_options=chat_options, max_tokens=max_tokens)
    # Only healing is shared, so a script may prune on just one of torchrun's processes.
    with nullcontext() if heal_tokens else distributed.alone():
        target.check_unless_resumed(plans)
        run = Run(None, threads, progress)
        choice = ModelChoice(model, tokenizer, Loading(device, dtype, trust_remote_code, revision))
        source: CalibrationText | ModelInputs | None
        source = ModelInputs.read(calibration, choice, samples or plans[0].default_samples, seed)
        if source is None:
            texts = read_texts(cast(Texts, calibration), seed)
            source = CalibrationText(texts, samples, prompt_options, seed, select)
        elif select is not None:
            raise ValueError("select applies to calibration texts, and not to these model inputs")
        else:
            choice = source.with_tokenizer(choice)
        name = short_name(calibration.name) if isinstance(calibration, Corpus | Path) else None
        return prune_chosen(choice, source, name, plans, target, run)
