"""Keeps each layer's best: its closed-form start, or that plus a share of what training added."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from structlens_fast.feedback import Progress
from structlens_fast.models.lens import Lens
from structlens_fast.models.lens_files import Affine
from structlens_fast.models.types import Windows
from structlens_fast.studies.lenses.refinement import token_kl

# Few steps give a noisy correction. Shrinking it cuts the noise faster than the gain.
SHARES = (1.0, 0.5, 0.25)
_STANDARD_ERRORS_OF_A_REAL_GAIN = 2


def _between(start: Affine, trained: Affine, share: float) -> Affine:
    return Affine(start.weight.lerp(trained.weight, share), start.bias.lerp(trained.bias, share))


def keep_best(
    lens: Lens, start: Sequence[Affine], validation: Windows, progress: Progress
) -> list[float]:
    """Changes the trained `lens`, and returns the share that each layer keeps; 0 is its start.

    A share must beat the start clearly on the `validation` windows, or it could lose elsewhere.
    """
    pairs = list(zip(start, lens.translators, strict=True))
    kept = [0.0] * lens.depth
    best_gains = torch.zeros(lens.depth)
    lens.translators = list(start)
    if not validation:
        return kept
    at_start = token_kl(lens, validation)
    for done, share in enumerate(SHARES, start=1):
        lens.translators = [_between(first, last, share) for first, last in pairs]
        gains = at_start - token_kl(lens, validation)
        standard_errors = gains.std(1) / gains.shape[1] ** 0.5
        for layer, gain in enumerate(gains.mean(1)):
            is_real = gain > _STANDARD_ERRORS_OF_A_REAL_GAIN * standard_errors[layer]
            if is_real and gain > best_gains[layer]:
                best_gains[layer] = gain
                kept[layer] = share
        progress("choosing each layer's best", done, len(SHARES))
    lens.translators = [_between(*pair, share) for pair, share in zip(pairs, kept, strict=True)]
    return kept
