"""Removes the blocks that matter least, and repairs the rest (section 5, and beyond it)."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from structlens_fast.about import __version__
from structlens_fast.data.corpus import read_texts
from structlens_fast.feedback import Progress, no_progress, notice
from structlens_fast.layers.similarity import METRICS
from structlens_fast.models.anatomy import refuse_encoder_decoder
from structlens_fast.models.edits import Edits
from structlens_fast.models.loading import Loaded, evaluating, open_model, save_checkpoint
from structlens_fast.models.removal import Removal
from structlens_fast.models.scoring import sampled_continuations
from structlens_fast.models.spans import Spans
from structlens_fast.models.tokens import token_limit
from structlens_fast.models.windows import sampled_windows
from structlens_fast.storage.files import PathLike, check_target, staged_folder
from structlens_fast.storage.pruned_folder import PRUNED_FOLDER, write_record
from structlens_fast.studies import selection
from structlens_fast.studies.repair import Repairer, Windows
from structlens_fast.trees.inputs import Floats, as_count, check_choice

RECORD_VERSION = 1
PAPER_SAMPLES, DEFAULT_SAMPLES = 10, 64
OWN_TEXT_SHARE, OWN_TEXT_LONGEST = 0.4, 256  # of a window, and in tokens


@dataclass(frozen=True)
class Pruned:
    """A pruned model.

    Attributes
    ----------
    removed : list of int
        Blocks, numbered as in the dense model.
    record : dict
        What was removed and why: the influences, the candidates and their losses, the repair.
    """

    loaded: Loaded
    removed: list[int]
    record: dict[str, Any] = field(repr=False)

    @property
    def model(self) -> Any:
        return self.loaded.model

    @property
    def tokenizer(self) -> Any:
        return self.loaded.tokenizer

    def save(self, folder: PathLike, *, overwrite: bool = False) -> None:
        """Writes a standard checkpoint in the original's dtype, the tokenizer and pruning.json.

        `overwrite` replaces only a folder that an earlier `save` wrote.
        """
        check_target(folder, PRUNED_FOLDER, overwrite)
        with staged_folder(folder, PRUNED_FOLDER) as staging:
            save_checkpoint(self.loaded, staging)
            write_record(staging, self.record)


def _check_amount(ratio: float | None, count: int | None) -> None:
    if (ratio is None) == (count is None):
        raise ValueError("give either a ratio or a count of blocks to remove")
    if ratio is not None and not 0 < ratio < 1:
        raise ValueError(f"ratio must lie between 0 and 1, not {ratio}")


def blocks_to_remove(depth: int, ratio: float | None, count: int | None) -> int:
    _check_amount(ratio, count)
    number = as_count(count, "count") if ratio is None else round(ratio * depth)
    if not 0 < number < depth:
        raise ValueError(f"that removes {number} of {depth} blocks; remove 1 to {depth - 1}")
    return number


def default_samples(metric: str, repair: bool) -> int:
    return DEFAULT_SAMPLES if repair or metric == "auto" else PAPER_SAMPLES


def _numbers(values: Any) -> list[float | None]:
    return [float(value) if math.isfinite(value) else None for value in values]


class Pruner:
    """Plans and applies prunings of one model, and shares its measurements between them."""

    def __init__(
        self,
        loaded: Loaded,
        windows: Windows,
        threads: int | None,
        progress: Progress,
        seed: int,
        metrics: tuple[str, ...] = (),
        own_text: bool = True,
    ) -> None:
        """`metrics` are measured together, in one pass, when the first of them is needed."""
        self.seed, self.metrics, self.own_text = seed, metrics, own_text
        refuse_encoder_decoder(loaded.model, "pruning")
        self.model, self.windows, self.threads, self.progress = (
            loaded.model,
            windows,
            threads,
            progress,
        )
        self.spans = Spans(self.model)
        self._measured: dict[Any, Any] = {}
        # Comparing candidates takes a tenth of the windows, which no fit ever sees.
        if len(windows) == 1:
            windows = [windows[0][: len(windows[0]) // 4], windows[0][len(windows[0]) // 4 :]]
        held = math.ceil(len(windows) / 10)
        self.held_out, self.fit = windows[:held], windows[held:]
        self.quick_fit = self.fit[: max(4, len(self.fit) // 7)]

    def _once(self, key: Any, measure: Any) -> Any:
        if key not in self._measured:
            self._measured[key] = measure()
        return self._measured[key]

    def _influence(self, metrics: tuple[str, ...], windows: Windows) -> dict[str, Floats]:
        return self._once(
            (metrics, len(windows)),
            lambda: selection.mean_influence(
                self.model, windows, metrics, self.threads, self.progress
            ),
        )

    def _repairer(self) -> Repairer | None:
        repairer = Repairer(self.spans, self.windows[0][:16])
        if not repairer.projections:
            notice(
                f"this {self.model.config.model_type} model cannot take the repair: its blocks do "
                "not end in a plain, unquantised linear map. Pruning without repair"
            )
        return repairer if repairer.projections else None

    def _sample_own_text(self) -> Windows:
        """A repair fitted on the calibration text alone favours that kind of text."""
        length = int(OWN_TEXT_SHARE * sum(map(len, self.fit)) / len(self.fit))
        starts = [window[:2] for window in self.fit]
        return sampled_continuations(
            self.model, starts, min(length, OWN_TEXT_LONGEST), self.seed, self.progress
        )

    def _search(self, count: int, repairer: Repairer | None) -> tuple[list[int], dict[str, Any]]:
        rankings = dict(self._influence(METRICS, self.windows[:PAPER_SAMPLES]))
        few = self.held_out[: max(2, len(self.held_out) // 3)]
        rankings["loss"] = self._once(
            ("alone", repairer is None),
            lambda: selection.loss_without_each(
                self.spans,
                repairer,
                self.quick_fit[: max(4, len(self.quick_fit) // 2)],
                few,
                self.progress,
            ),
        )
        options, trials = selection.candidates(self.spans, rankings, count), []
        for blocks, names in options.items():
            with Edits() as edits:
                if repairer:
                    repairer.repair(blocks, self.quick_fit, edits, gaps_only=True)
                loss = selection.mean_loss(self.spans, self.held_out, blocks)
            trials.append((loss, list(blocks), names))
            self.progress("candidates", len(trials), len(options))
        trials.sort()
        return trials[0][1], {
            "influence": {name: _numbers(scores) for name, scores in rankings.items()},
            "candidates": [
                {"blocks": blocks, "proposed_by": names, "held_out_loss": _numbers([loss])[0]}
                for loss, blocks, names in trials
            ],
        }

    def apply(self, count: int, metric: str, repair: bool, edits: Edits) -> dict[str, Any]:
        """Prunes the model through `edits`, and returns the record of what was done."""
        if (repair or metric == "auto") and min(map(len, self.held_out)) < 2:
            raise ValueError("the calibration text is too short to hold a part of it out")
        repairer = self._once("repairer", self._repairer) if repair else None
        if metric == "auto":
            removed, record = self._search(count, repairer)
        else:
            scores = self._influence(self.metrics or (metric,), self.windows)[metric]
            if np.isnan(scores).any():
                raise ValueError("CKA needs calibration texts of at least 4 tokens")
            removed = selection.lowest(scores, count, self.spans.must_run)
            record = {"influence": {metric: _numbers(scores)}}
        removal, repaired = Removal(self.model, removed), []
        if repairer:
            dense, plain = (
                selection.mean_loss(self.spans, self.held_out, s) for s in ([], removed)
            )
            own = self._once("own text", self._sample_own_text) if self.own_text else []
            record["own_text_tokens"] = sum(map(len, own))
            with Edits() as trial:
                edited = repairer.repair(removed, [*self.fit, *own], trial, progress=self.progress)
                loss = selection.mean_loss(self.spans, self.held_out, removed)
                if loss < plain:
                    repaired = edited
                    trial.hand_to(edits)
                else:
                    notice("the repair did not lower the held-out loss, so it is left out")
            names = ("dense", "without_repair", "with_repair")
            record["held_out_loss"] = dict(zip(names, _numbers([dense, plain, loss]), strict=True))
        removal.apply(edits)
        return {"removed": removed, "metric": metric, "repaired_blocks": repaired, **record}


def calibration_windows(
    loaded: Loaded, texts: list[str], samples: int, max_tokens: int, seed: int
) -> Windows:
    length = token_limit(loaded.model, as_count(max_tokens, "max_tokens", minimum=2)) or max_tokens
    return sampled_windows(loaded.tokenizer, texts, length, as_count(samples, "samples"), seed)


def prune(
    model: Any,
    calibration: Any,
    *,
    ratio: float | None = None,
    count: int | None = None,
    tokenizer: Any = None,
    metric: str = "auto",
    repair: bool = True,
    own_text: bool = True,
    samples: int | None = None,
    max_tokens: int = 512,
    seed: int = 42,
    device: str | None = None,
    dtype: Any = None,
    trust_remote_code: bool = False,
    threads: int | None = None,
    progress: Progress = no_progress,
) -> Pruned:
    """Remove `count` blocks, or round(`ratio` * blocks), and repair the model.

    Parameters
    ----------
    model : str, path or transformers model
        A loaded model, given with `tokenizer`, is changed in place; if the call fails it is not.
    calibration : str, path or iterable of str
        Texts, or a source that `read_corpus` takes.
    metric : str
        One of `METRICS` removes the blocks of least influence, as the paper does. "auto" takes
        candidates from all of them and chooses by the loss on held-out calibration text.
    repair : bool
        Fold closed-form corrections into the surviving blocks' output projections.
    own_text : bool
        Fit the repair on text that the dense model writes too, so that it suits other kinds of
        text than the calibration's.
    samples, max_tokens : int
        How many windows to draw from the calibration text, and their length. By default 64, or
        the paper's 10 for a single metric without repair.

    The other arguments are those of `analyze`.
    """
    check_choice(metric, ("auto", *METRICS), "metric")
    _check_amount(ratio, count)
    texts = read_texts(calibration, seed)
    loaded = open_model(
        model, tokenizer, device=device, dtype=dtype, trust_remote_code=trust_remote_code
    )
    if samples is None:
        samples = default_samples(metric, repair)
    windows = calibration_windows(loaded, texts, samples, max_tokens, seed)
    with evaluating(loaded.model, threads), Edits() as edits:
        pruner = Pruner(loaded, windows, threads, progress, seed, own_text=own_text)
        depth = len(pruner.spans.blocks)
        record = {
            "format_version": RECORD_VERSION,
            "written_by": f"structlens-fast {__version__}",
            **loaded.identity(),
            "blocks": depth,
            "calibration": {
                "source": getattr(calibration, "name", None),
                "windows": len(windows),
                "tokens": sum(map(len, windows)),
                "seed": seed,
            },
            **pruner.apply(blocks_to_remove(depth, ratio, count), metric, repair, edits),
        }
        edits.keep()
    return Pruned(loaded, record["removed"], record)
