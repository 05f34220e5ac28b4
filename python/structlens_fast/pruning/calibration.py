"""Draw the calibration set, and split it so that no stage is scored on what it was fitted on."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, replace

from structlens_fast._checks import as_count
from structlens_fast._types import Text
from structlens_fast.analysis.nodes import token_selection
from structlens_fast.feedback import Progress
from structlens_fast.models.architecture import context_length
from structlens_fast.models.loading import Loaded
from structlens_fast.models.options import PromptOptions
from structlens_fast.models.text.tokenizer import PromptTokenizer
from structlens_fast.models.text.windows import sampled_windows
from structlens_fast.models.types import Ids, Windows
from structlens_fast.pruning.own_text import opening_ids, sampled_continuations
from structlens_fast.pruning.plan import Plan
from structlens_fast.pruning.quiz import quiz_rows

# One in so many windows is held out; of a single window, one in so many tokens.
_WINDOWS_PER_HELD_OUT = 10
_TOKENS_PER_HELD_OUT = 4
# The model writes one text for each window, with a share of a window's length.
_OWN_TEXT_START = 2
_OWN_TEXT_SHARE = 0.4
_OWN_TEXT_LONGEST = 256
# One text in so many continues a window's first tokens, or replies to a request made of its last.
_TEXTS_PER_LIKE_TEXT = 3
_REQUEST_TOKENS = 24
#: A text and a row of the quiz.
OWN_ROWS_PER_WINDOW = 2
VERDICT_WINDOWS = 8
_TOKENS_OF_AN_OVERLAP = 16
_SEED_OF_EXTRA_WINDOWS = 3  # past those of the other draws


def _runs_of_tokens(ids: Ids, length: int) -> set[tuple[int, ...]]:
    return {tuple(ids[at : at + length]) for at in range(len(ids) - length + 1)}


@dataclass(frozen=True)
class CalibrationText:
    """The texts and options to draw a calibration set from.

    `samples` overrides a plan's default. `select` has the tokens that the metrics cover.
    """

    texts: list[Text]
    samples: int | None
    prompt_options: PromptOptions
    seed: int
    select: str | None = None

    def __post_init__(self) -> None:
        token_selection(self.select)
        as_count(self.prompt_options.max_tokens, "max_tokens", minimum=2)
        if self.samples is not None:
            as_count(self.samples, "samples")

    def samples_for(self, plan: Plan) -> int:
        return self.samples or plan.default_samples


@dataclass(frozen=True)
class Calibration:
    """The calibration `windows`, split into those to `fit` on and those that are `held_out`."""

    windows: Windows
    held_out: Windows
    fit: Windows
    source: CalibrationText

    @classmethod
    def draw(cls, loaded: Loaded, source: CalibrationText, samples: int) -> Calibration:
        prompt_tokenizer = PromptTokenizer.of(loaded, source.prompt_options)
        is_encoder = not loaded.model.can_generate()
        windows = sampled_windows(
            prompt_tokenizer, source.texts, samples, source.seed, complete=is_encoder
        )
        return cls._of(windows, source)

    @classmethod
    def _of(cls, windows: Windows, source: CalibrationText) -> Calibration:
        if len(windows) == 1:
            (window,) = windows
            cut = len(window) // _TOKENS_PER_HELD_OUT
            return cls(windows, held_out=[window[:cut]], fit=[window[cut:]], source=source)
        cut = math.ceil(len(windows) / _WINDOWS_PER_HELD_OUT)
        return cls(windows, held_out=windows[:cut], fit=windows[cut:], source=source)

    @property
    def seed(self) -> int:
        return self.source.seed

    @property
    def own_text_length(self) -> int:
        tokens = sum(len(window) for window in self.fit)
        return min(int(_OWN_TEXT_SHARE * tokens / len(self.fit)), _OWN_TEXT_LONGEST)

    def check_held_out(self) -> None:
        if any(len(ids) < 2 for ids in self.held_out):
            raise ValueError("the calibration text is too short to hold a part of it out")

    def _continued(
        self, loaded: Loaded, starts: Windows, seed: int, progress: Progress
    ) -> list[Ids]:
        length = self.own_text_length
        context = context_length(loaded.model)
        if context is not None:
            length = min(length, context - max(len(ids) for ids in starts))
        return sampled_continuations(loaded.predictor, starts, length, seed, progress)

    def own_text(self, loaded: Loaded, with_replies: bool, progress: Progress) -> list[Ids]:
        """Sample text from the model, so that the repair does not favour the calibration's domain.

        Most of it continues fixed openings of many kinds. `with_replies`, a model with a chat
        template writes the rest as replies in that template. Rows of a quiz, with about as many
        tokens in all, alternate with those texts.
        """
        starts = [window[:_OWN_TEXT_START] for window in self.fit]
        prompt_tokenizer = PromptTokenizer.of(loaded, self.source.prompt_options)
        openings = opening_ids(prompt_tokenizer)
        unlike = [place for place in range(len(starts)) if place % _TEXTS_PER_LIKE_TEXT]
        for place, opening in zip(unlike, itertools.cycle(openings), strict=False):
            starts[place] = opening
        if with_replies:
            for number, request in enumerate(self._requests(loaded, len(starts) - len(unlike))):
                starts[number * _TEXTS_PER_LIKE_TEXT] = request
        texts = self._continued(loaded, starts, self.seed, progress)
        quiz = quiz_rows(
            loaded.predictor,
            prompt_tokenizer,
            tokens=len(texts) * self.own_text_length,
            row_tokens=self.own_text_length,
            seed=self.seed,
            progress=progress,
        )
        return [ids for pair in itertools.zip_longest(texts, quiz) for ids in pair if ids]

    def _requests(self, loaded: Loaded, count: int) -> Windows:
        """Build equally long user turns to reply to, unless the calibration set has chats."""
        has_chats = not all(isinstance(text, str) for text in self.source.texts)
        if has_chats or not getattr(loaded.tokenizer, "chat_template", None):
            return []
        prompt_tokenizer = PromptTokenizer.of(
            loaded, replace(self.source.prompt_options, chat=True, max_tokens=None)
        )
        rendered = prompt_tokenizer.render("a").text
        (span,) = prompt_tokenizer.content_spans([{"role": "user", "content": "a"}])
        before = prompt_tokenizer.encode_plain(rendered[: span.start])
        after = prompt_tokenizer.encode_plain(rendered[span.stop :])
        long_enough = [ids for ids in self.fit if len(ids) > _REQUEST_TOKENS]
        requests = [before + ids[-_REQUEST_TOKENS:] + after for ids in long_enough[:count]]
        return [ids for ids in requests if not prompt_tokenizer.excess(ids)]

    def spare_windows(self, loaded: Loaded) -> Windows:
        """Return a few more windows for the verdict, if the text has any that overlap none."""
        prompt_tokenizer = PromptTokenizer.of(loaded, self.source.prompt_options)
        wanted = len(self.windows) + VERDICT_WINDOWS
        others = sampled_windows(prompt_tokenizer, self.source.texts, wanted, self.seed + 1)
        return self._apart(prompt_tokenizer, others, self.windows)[:VERDICT_WINDOWS]

    def written_windows(self, loaded: Loaded, progress: Progress) -> Windows:
        """Let the dense model write the verdict's windows, where the text has none to spare."""
        starts = [self.fit[0][:_OWN_TEXT_START]] * VERDICT_WINDOWS
        return self._continued(loaded, starts, self.seed + 2, progress)

    def apart_from(self, loaded: Loaded, reserved: Windows, fallback: Windows) -> Calibration:
        """Replace the windows that overlap `reserved` ones, by new ones or else by `fallback`."""
        prompt_tokenizer = PromptTokenizer.of(loaded, self.source.prompt_options)
        windows = self._apart(prompt_tokenizer, self.windows, reserved)
        missing = len(self.windows) - len(windows)
        if not missing:
            return self
        wanted = len(self.windows) + 2 * VERDICT_WINDOWS
        more = sampled_windows(prompt_tokenizer, self.source.texts, wanted, self.seed)
        others = self._apart(prompt_tokenizer, more, [*reserved, *windows]) or fallback
        others = [ids for ids in others if ids not in windows]
        return self._of([*windows, *others[:missing]], self.source)

    def extra_windows(self, loaded: Loaded, count: int, apart_from: Windows) -> Windows:
        """Draw up to `count` more windows that overlap neither `held_out` nor `apart_from`."""
        prompt_tokenizer = PromptTokenizer.of(loaded, self.source.prompt_options)
        others = sampled_windows(
            prompt_tokenizer, self.source.texts, count, self.seed + _SEED_OF_EXTRA_WINDOWS
        )
        return self._apart(prompt_tokenizer, others, [*self.held_out, *apart_from]) or self.fit

    def with_fit_windows(self, windows: Windows, count: int) -> Calibration:
        """Return a copy with `count` fit windows, cycled from `windows`, and a new seed."""
        fit = list(itertools.islice(itertools.cycle(windows), count))
        return replace(
            self, fit=fit, source=replace(self.source, seed=self.seed + _SEED_OF_EXTRA_WINDOWS)
        )

    def _apart(
        self, prompt_tokenizer: PromptTokenizer, windows: Windows, taken: Windows
    ) -> Windows:
        """Keep the `windows` that share no run of tokens with any that is `taken`."""
        if not taken:
            return windows
        windows = [ids for ids in windows if ids not in taken]
        if not all(isinstance(text, str) for text in self.source.texts):
            return windows  # chats share their template, and are always cut at the same places
        runs_by_length: dict[int, set[tuple[int, ...]]] = {}
        apart = []
        for ids in windows:
            own = ids[len(prompt_tokenizer.prefix) :]
            length = min(_TOKENS_OF_AN_OVERLAP, len(own))
            if length not in runs_by_length:
                runs_by_length[length] = {run for x in taken for run in _runs_of_tokens(x, length)}
            if runs_by_length[length].isdisjoint(_runs_of_tokens(own, length)):
                apart.append(ids)
        return apart
