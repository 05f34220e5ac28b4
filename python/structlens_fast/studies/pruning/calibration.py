"""The windows of calibration text, and which of them each stage may see."""

from __future__ import annotations

import math
from dataclasses import dataclass

from structlens_fast._checks import as_count
from structlens_fast._types import Text
from structlens_fast.feedback import Progress
from structlens_fast.models.loading import Loaded
from structlens_fast.models.predictor import Predictor
from structlens_fast.models.scoring import sampled_continuations
from structlens_fast.models.text.encoder import Encoder, Wording
from structlens_fast.models.text.windows import sampled_windows
from structlens_fast.models.types import Ids, Windows
from structlens_fast.studies.pruning.plan import Plan

# One in so many windows is held out; of a single window, one in so many tokens.
_WINDOWS_PER_HELD_OUT = 10
_TOKENS_PER_HELD_OUT = 4
# The model's own text continues each window's first tokens, for a share of a window's length.
_OWN_TEXT_START = 2
_OWN_TEXT_SHARE = 0.4
_OWN_TEXT_LONGEST = 256


def _first_share(windows: Windows, one_in: int, at_least: int) -> Windows:
    return windows[: max(at_least, len(windows) // one_in)]


@dataclass(frozen=True)
class CalibrationText:
    """What the windows are drawn from. `samples` is by default each plan's own number."""

    texts: list[Text]
    samples: int | None
    wording: Wording
    seed: int

    def __post_init__(self) -> None:
        as_count(self.wording.max_tokens, "max_tokens", minimum=2)
        if self.samples is not None:
            as_count(self.samples, "samples")

    def samples_for(self, plan: Plan) -> int:
        return self.samples or plan.default_samples


@dataclass(frozen=True)
class Calibration:
    """Influence is measured on all the `windows`. No fit ever sees those that are `held_out`."""

    windows: Windows
    held_out: Windows
    fit: Windows
    seed: int

    @classmethod
    def draw(cls, loaded: Loaded, source: CalibrationText, samples: int) -> Calibration:
        seed = source.seed
        encoder = Encoder.of(loaded, source.wording)
        windows = sampled_windows(encoder, source.texts, samples, seed)
        if len(windows) == 1:
            (window,) = windows
            cut = len(window) // _TOKENS_PER_HELD_OUT
            return cls(windows, held_out=[window[:cut]], fit=[window[cut:]], seed=seed)
        cut = math.ceil(len(windows) / _WINDOWS_PER_HELD_OUT)
        return cls(windows, held_out=windows[:cut], fit=windows[cut:], seed=seed)

    # The search repeats its fits many times, so it takes smaller shares.

    @property
    def fit_per_candidate(self) -> Windows:
        return _first_share(self.fit, one_in=7, at_least=4)

    @property
    def fit_per_block(self) -> Windows:
        return _first_share(self.fit_per_candidate, one_in=2, at_least=4)

    @property
    def held_out_per_block(self) -> Windows:
        return _first_share(self.held_out, one_in=3, at_least=2)

    def own_text(self, predictor: Predictor, progress: Progress) -> list[Ids]:
        """A repair fitted on the calibration text alone favours that kind of text."""
        tokens = sum(len(window) for window in self.fit)
        length = min(int(_OWN_TEXT_SHARE * tokens / len(self.fit)), _OWN_TEXT_LONGEST)
        starts = [window[:_OWN_TEXT_START] for window in self.fit]
        return sampled_continuations(predictor, starts, length, self.seed, progress)
