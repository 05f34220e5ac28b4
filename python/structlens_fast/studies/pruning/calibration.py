"""The windows of calibration text, and which of them each stage may see."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, replace

from structlens_fast._checks import as_count
from structlens_fast._types import Text
from structlens_fast.feedback import Progress
from structlens_fast.models.anatomy import context_length
from structlens_fast.models.loading import Loaded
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
# Of a chat model's own texts, one in so many is a reply, to a request made of a window's tokens.
_TEXTS_PER_REPLY = 3
_REQUEST_TOKENS = 24
_VERDICT_WINDOWS = 8
_TOKENS_OF_AN_OVERLAP = 16
_SEED_OF_MORE = 3  # past those of the other draws


def _runs_of_tokens(ids: Ids, length: int) -> set[tuple[int, ...]]:
    return {tuple(ids[at : at + length]) for at in range(len(ids) - length + 1)}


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
    source: CalibrationText

    @classmethod
    def draw(cls, loaded: Loaded, source: CalibrationText, samples: int) -> Calibration:
        seed = source.seed
        encoder = Encoder.of(loaded, source.wording)
        windows = sampled_windows(encoder, source.texts, samples, seed)
        if len(windows) == 1:
            (window,) = windows
            cut = len(window) // _TOKENS_PER_HELD_OUT
            return cls(windows, held_out=[window[:cut]], fit=[window[cut:]], source=source)
        cut = math.ceil(len(windows) / _WINDOWS_PER_HELD_OUT)
        return cls(windows, held_out=windows[:cut], fit=windows[cut:], source=source)

    @property
    def seed(self) -> int:
        return self.source.seed

    def _continued(
        self, loaded: Loaded, starts: Windows, seed: int, progress: Progress
    ) -> list[Ids]:
        tokens = sum(len(window) for window in self.fit)
        length = min(int(_OWN_TEXT_SHARE * tokens / len(self.fit)), _OWN_TEXT_LONGEST)
        context = context_length(loaded.model)
        if context is not None and starts:
            length = min(length, context - len(starts[0]))
        return sampled_continuations(loaded.predictor, starts, length, seed, progress)

    def own_text(self, loaded: Loaded, with_replies: bool, progress: Progress) -> list[Ids]:
        """A repair fitted on the calibration text alone favours that kind of text.

        `with_replies`, a model with a chat template writes some of it as replies in that template.
        """
        starts = [window[:_OWN_TEXT_START] for window in self.fit]
        requests = self._requests(loaded, len(starts) // _TEXTS_PER_REPLY) if with_replies else []
        texts = self._continued(loaded, starts[len(requests) :], self.seed, progress)
        for number, reply in enumerate(self._continued(loaded, requests, self.seed + 1, progress)):
            texts.insert(number * _TEXTS_PER_REPLY, reply)
        return texts

    def _requests(self, loaded: Loaded, count: int) -> Windows:
        """Equally long. The user's own chats are in the template already, and need none."""
        has_chats = not all(isinstance(text, str) for text in self.source.texts)
        if has_chats or not getattr(loaded.tokenizer, "chat_template", None):
            return []
        encoder = Encoder.of(loaded, replace(self.source.wording, chat=True, max_tokens=None))
        rendered = encoder.render("a").text
        (span,) = encoder.content_spans([{"role": "user", "content": "a"}])
        before = encoder.bare(rendered[: span.start])
        after = encoder.bare(rendered[span.stop :])
        long_enough = [ids for ids in self.fit if len(ids) > _REQUEST_TOKENS]
        requests = [before + ids[-_REQUEST_TOKENS:] + after for ids in long_enough[:count]]
        return [ids for ids in requests if not encoder.excess(ids)]

    def unseen(self, loaded: Loaded, progress: Progress) -> tuple[Windows, str]:
        """Windows that share no run of tokens with the calibration's, and what text they are."""
        encoder = Encoder.of(loaded, self.source.wording)
        wanted = len(self.windows) + _VERDICT_WINDOWS
        others = sampled_windows(encoder, self.source.texts, wanted, self.seed + 1)
        fresh = self._apart(encoder, others, self.windows)
        if fresh:
            return fresh[:_VERDICT_WINDOWS], "other calibration text"
        starts = [self.fit[0][:_OWN_TEXT_START]] * _VERDICT_WINDOWS
        written = self._continued(loaded, starts, self.seed + 2, progress)
        return written, "the dense model's own text, as the calibration text had none to spare"

    def more(self, loaded: Loaded, count: int, apart_from: Windows) -> Windows:
        """Up to `count` windows to fit on, which share nothing with the held-out ones either."""
        encoder = Encoder.of(loaded, self.source.wording)
        others = sampled_windows(encoder, self.source.texts, count, self.seed + _SEED_OF_MORE)
        return self._apart(encoder, others, [*self.held_out, *apart_from]) or self.fit

    def fitted_on(self, windows: Windows, count: int) -> Calibration:
        """One whose own text has `count` rows, which start as `windows` do and go on anew."""
        fit = list(itertools.islice(itertools.cycle(windows), count))
        return replace(self, fit=fit, source=replace(self.source, seed=self.seed + _SEED_OF_MORE))

    def _apart(self, encoder: Encoder, windows: Windows, taken: Windows) -> Windows:
        """Those of the `windows` that share no run of tokens with one that is `taken`."""
        windows = [ids for ids in windows if ids not in taken]
        if not all(isinstance(text, str) for text in self.source.texts):
            return windows  # chats share their template, and are always cut at the same places
        runs_by_length: dict[int, set[tuple[int, ...]]] = {}
        apart = []
        for ids in windows:
            own = ids[len(encoder.prefix) :]
            length = min(_TOKENS_OF_AN_OVERLAP, len(own))
            if length not in runs_by_length:
                runs_by_length[length] = {run for x in taken for run in _runs_of_tokens(x, length)}
            if runs_by_length[length].isdisjoint(_runs_of_tokens(own, length)):
                apart.append(ids)
        return apart
