"""`prune`: checks its arguments, and sets up the job."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext

from structlens_fast._checks import as_count
from structlens_fast._types import PathLike
from structlens_fast.data.texts import Texts, read_texts
from structlens_fast.feedback import Progress, no_progress
from structlens_fast.models.edits import evaluating
from structlens_fast.models.loading import Loading, open_model
from structlens_fast.models.text.encoder import Wording
from structlens_fast.models.types import Dtype, ModelSource, TokenizerSource
from structlens_fast.runs import ranks
from structlens_fast.runs.run import Run
from structlens_fast.studies.pruning.calibration import Calibration, CalibrationText
from structlens_fast.studies.pruning.job import Job, Target
from structlens_fast.studies.pruning.plan import Plan, as_blocks
from structlens_fast.studies.pruning.pruned import Pruned


def prune(
    model: ModelSource,
    calibration: Texts,
    *,
    ratio: float | None = None,
    count: int | Sequence[int] | None = None,
    blocks: Iterable[int] | None = None,
    max_kl: float | None = None,
    keep: Iterable[int] = (),
    tokenizer: TokenizerSource | None = None,
    metric: str = "auto",
    repair: bool = True,
    own_text: bool = True,
    heal_tokens: int = 0,
    samples: int | None = None,
    max_tokens: int = 512,
    chat_options: Mapping[str, object] | None = None,
    seed: int = 42,
    out: PathLike | None = None,
    overwrite: bool = False,
    device: str | None = None,
    dtype: Dtype | None = None,
    trust_remote_code: bool = False,
    threads: int | None = None,
    progress: Progress = no_progress,
) -> Pruned:
    """Remove `count` blocks, or round(`ratio` * blocks), repair the model, and judge it.

    Parameters
    ----------
    model : str, path or transformers model
        A loaded model, given with `tokenizer`, is changed in place; if the call fails it is not.
    calibration : str, path or iterable of str
        Texts, chats, or a source that `read_corpus` takes.
    count : int or list of int, optional
        Several counts share one search. Each model is saved in its folder `without-K` of `out`,
        and that of the largest count is returned.
    blocks : iterable of int, optional
        Remove these, in place of a `count`.
    max_kl : float, optional
        In place of a `count`, remove as many as keep the search's KL on text within this, in nats.
    keep : iterable of int
        Blocks that must stay.
    metric : str
        "auto" searches by KL to the dense model, on text and on probes of in-context use. One of
        `METRICS` removes the blocks of least influence, as the paper does. "sleb" is that peer.
    repair : bool
        Fold closed-form corrections into the surviving blocks' output projections.
    own_text : bool
        Fit the repair on text that the dense model writes too, so that it suits other kinds of
        text than the calibration's.
    heal_tokens : int
        After the repair, distil the dense model into the pruned one on about so many tokens, with
        LoRA that is then merged. It needs the `[heal]` extra.
    samples, max_tokens : int
        How many windows to draw from the calibration text, and their length. By default 64, or
        the paper's 10 for a single metric without repair.
    out : path, optional
        Save the model there. The same call resumes a run that was interrupted.
    overwrite : bool
        As in `Pruned.save`.

    Notes
    -----
    The other arguments are those of `analyze`.
    """
    kept = as_blocks(keep)
    plans = [
        Plan(
            ratio=ratio,
            count=each,
            metric=metric,
            repair=repair,
            own_text=own_text,
            blocks=None if blocks is None else as_blocks(blocks),
            keep=kept,
            max_kl=max_kl,
            heal_tokens=heal_tokens,
        )
        for each in _counts(count)
    ]
    target = Target(out, overwrite, is_series=isinstance(count, Sequence))
    wording = Wording(chat_options=chat_options, max_tokens=max_tokens)
    # Only healing is shared, so a script may prune on just one of torchrun's processes.
    with nullcontext() if heal_tokens else ranks.alone():
        target.check_unless_resumed(plans)
        source = CalibrationText(read_texts(calibration, seed), samples, wording, seed)
        run = Run(None, threads, progress)
        loaded = open_model(model, tokenizer, Loading(device, dtype, trust_remote_code))
        drawn = Calibration.draw(loaded, source, source.samples_for(plans[0]))
        with evaluating(loaded.model, threads):
            job = Job(loaded, drawn, plans, target, run)
            # Nobody else holds a model that we loaded, so a failure need not restore it.
            return job.run(getattr(calibration, "name", None), for_good=loaded.given is not model)


def _counts(count: int | Sequence[int] | None) -> Sequence[int | None]:
    if not isinstance(count, Sequence):
        return [count]
    if not count:
        raise ValueError("count is an empty list")
    return sorted({as_count(each, "count") for each in count})
