"""The text that healing learns from, and the text by which it chooses its best state."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass

from structlens_fast._arrays import slices
from structlens_fast.feedback import Progress
from structlens_fast.models.loading import Loaded
from structlens_fast.models.types import Windows
from structlens_fast.studies.pruning.calibration import Calibration
from structlens_fast.studies.pruning.journal import Journal
from structlens_fast.studies.scoring.probes import Item, Probes

_ROW_TOKENS = 256
# A step reads a row of calibration text, one of the model's own, and every other time a probe.
_STEPS_PER_PROBE = 2
# Past so many steps, each reads more. Past so many rows of a kind, they are read again.
_MOST_STEPS = 2000
_MOST_DISTINCT_ROWS = 10_000
_HELD_OUT_OWN_ROWS = 4
_HELD_OUT_PROBES = 2  # of each task


@dataclass(frozen=True)
class Lessons:
    """No step reads what is held out."""

    steps: list[list[Item]]
    held_out_text: list[Item]
    held_out_probes: list[Item]

    @property
    def tokens(self) -> int:
        return sum(len(item.ids) for step in self.steps for item in step)


@dataclass(frozen=True)
class Syllabus:
    """Draws lessons that share no text with the `verdict_windows`. The model must be dense."""

    loaded: Loaded
    calibration: Calibration
    probes: Probes
    verdict_windows: Windows

    def lessons(self, tokens: int, own_text: bool, journal: Journal, progress: Progress) -> Lessons:
        calibration = self.calibration
        row_tokens = min(_ROW_TOKENS, max(len(ids) for ids in calibration.fit))
        kinds_of_text = 2 if own_text else 1
        count = min(math.ceil(tokens / (kinds_of_text * row_tokens)), _MOST_DISTINCT_ROWS)
        windows = calibration.more(self.loaded, count, apart_from=self.verdict_windows)
        written: Windows = []
        if own_text:
            wider = calibration.fitted_on(windows, count + _HELD_OUT_OWN_ROWS)
            written = journal.recall(
                "own text to heal on", lambda: wider.own_text(self.loaded, True, progress)
            )
        held_out = [*calibration.held_out, *written[:_HELD_OUT_OWN_ROWS]]
        practice = self.probes.practice(math.ceil(count / _STEPS_PER_PROBE), "healing")
        texts = [_rows(windows), _rows(written[_HELD_OUT_OWN_ROWS:])]
        return Lessons(
            steps=_steps([rows for rows in texts if rows], _mixed(practice), tokens),
            held_out_text=_rows(held_out),
            held_out_probes=self.probes.practice(_HELD_OUT_PROBES, "choice of the healed state"),
        )


def _rows(windows: Windows) -> list[Item]:
    return [Item.of_text(ids[:_ROW_TOKENS]) for ids in windows if len(ids) > 1]


def _mixed(items: list[Item]) -> list[Item]:
    """The probes come task by task, and their random tokens put them in a random order."""
    return sorted(items, key=lambda item: sum(item.ids) % len(items))


def _steps(texts: list[list[Item]], probes: list[Item], tokens: int) -> list[list[Item]]:
    sources = [itertools.cycle(rows) for rows in texts]
    probe_source = itertools.cycle(probes)
    steps: list[list[Item]] = []
    read = 0
    while read < tokens:
        step = [next(source) for source in sources]
        if probes and len(steps) % _STEPS_PER_PROBE == 0:
            step.append(next(probe_source))
        steps.append(step)
        read += sum(len(item.ids) for item in step)
    groups = slices(len(steps), math.ceil(len(steps) / _MOST_STEPS))
    return [list(itertools.chain.from_iterable(steps[group])) for group in groups]
