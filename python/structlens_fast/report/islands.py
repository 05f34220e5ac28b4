"""The island contrast as a table, and in plain words."""

from __future__ import annotations

from collections.abc import Mapping

from structlens_fast.layers.contrast import FEWEST_SAMPLES, IslandContrast
from structlens_fast.layers.intervals import band_of
from structlens_fast.layers.metrics import METRIC_BY_NAME
from structlens_fast.report.tables import Row, spaced

CONTRAST_COLUMNS = ["islands start at", "contrast", "low", "high", "reading"]
WHAT_CONTRAST_IS = (
    "The contrast is the similarity within islands minus that across them, at equal distances. "
    "Half of the samples find the islands, and the others give it and its 95% interval."
)
UNTESTED = (
    "These islands are untested, and any similarity that fades with distance would give some. The "
    f"island contrast needs {FEWEST_SAMPLES} samples, and more layers than islands."
)


def contrast_cells(found: IslandContrast) -> Row:
    reading = "phases" if found.interval[0] > 0 else "no more than fading"
    return [spaced([0, *found.islands.borders]), found.contrast, *found.interval, reading]


def contrast_figures(found: IslandContrast) -> str:
    low, high = found.interval
    return f"{found.contrast:.3f} ({low:.3f} to {high:.3f})"


def _against_control(found: IslandContrast, control: IslandContrast) -> str:
    """The two are paired, sample by sample."""
    if control.interval[0] <= 0:
        return "shows none"
    _, low, high = band_of(found.by_sample - control.by_sample)
    if low > 0:
        return "shows weaker ones"
    strength = "stronger ones" if high < 0 else "ones as strong, within the error"
    return f"shows {strength}, so they do not rest on what it destroys"


def contrast_sentence(
    metric: str, found: IslandContrast, controls: Mapping[str, IslandContrast]
) -> str:
    start = f"By {METRIC_BY_NAME[metric].title}, the contrast is {contrast_figures(found)}:"
    if found.interval[0] <= 0:
        return f"{start} these islands are no evidence of phases, only of fading with distance."
    sentences = [f"{start} these islands are phases, sharper than fading with distance explains."]
    for name, control in controls.items():
        sentences.append(f"The control {name} {_against_control(found, control)}.")
    return " ".join(sentences)
