"""Means, significance tests and correlations. A statistic that is undefined is None."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from structlens_fast._types import Array, Floats, Integers
from structlens_fast.about import needs_extra

RESAMPLES = 9999
_RESAMPLED_VALUES_AT_ONCE = 2**22
_FEWEST_POINTS = 3


class Correlation(NamedTuple):
    coefficient: float | None
    p_value: float | None


class Line(NamedTuple):
    slope: float
    intercept: float
    p_value: float


def mean_of_defined(arrays: Sequence[Floats]) -> Floats:
    """The mean of the entries that are not NaN; NaN, without a warning, where all are."""
    with np.errstate(invalid="ignore"):
        return np.nansum(arrays, axis=0) / np.count_nonzero(np.isfinite(arrays), axis=0)


def _resamples_at_once(items: int) -> int:
    return max(1, _RESAMPLED_VALUES_AT_ONCE // items)


def mcnemar(a: Floats, b: Floats) -> float:
    """The exact, two-sided p-value for two models' right and wrong answers on the same items."""
    with needs_extra("models"):
        from scipy.stats import binomtest

    gained = int(np.count_nonzero(b > a))
    changed = int(np.count_nonzero(b != a))
    return float(binomtest(gained, changed).pvalue) if changed else 1.0


def paired_bootstrap(a: Floats, b: Floats, weights: Floats, seed: int) -> float | None:
    """The two-sided p-value of sum(a - b) / sum(weights), resampling items with replacement."""
    with needs_extra("models"):
        from scipy.stats import bootstrap

    if len(a) < 2:
        return None

    def weighted_mean(differences: Floats, weights: Floats, axis: int) -> Floats:
        return differences.sum(axis) / weights.sum(axis)

    resampled = bootstrap(
        (a - b, weights),
        weighted_mean,
        paired=True,
        n_resamples=RESAMPLES,
        batch=_resamples_at_once(len(a)),
        method="percentile",
        rng=np.random.default_rng(seed),
    ).bootstrap_distribution
    # Moved to have mean 0, the resampled means are what no difference would give.
    observed = weighted_mean(a - b, weights, axis=0)
    as_extreme = np.count_nonzero(abs(resampled - observed) >= abs(observed))
    return float(as_extreme + 1) / (RESAMPLES + 1)


def hit_rate(is_target: Array, picks: Integers) -> Floats:
    """The share of rows of `is_target` that are true at their pick. `picks` is [..., rows]."""
    return is_target[np.arange(len(is_target)), picks].mean(axis=-1)


def p_against_random_picks(is_target: Array, picks: Integers, rng: np.random.Generator) -> float:
    """The one-sided p-value of the hit rate, if each row picked any column alike."""
    with needs_extra("models"):
        from scipy.stats import monte_carlo_test

    test = monte_carlo_test(  # type: ignore[call-overload]  # its stubs want floats, not indices
        picks,
        lambda size: rng.integers(is_target.shape[1], size=size),
        lambda picks, axis: hit_rate(is_target, picks),
        n_resamples=RESAMPLES,
        batch=_resamples_at_once(len(picks)),
        alternative="greater",
    )
    return float(test.pvalue)


def p_against_swapped_picks(is_target: Array, picks: Integers, rng: np.random.Generator) -> float:
    """The one-sided p-value of the hit rate, if the rows exchanged their picks at random."""
    with needs_extra("models"):
        from scipy.stats import permutation_test

    if len(picks) < 2:
        return 1.0
    test = permutation_test(
        (picks,),
        lambda picks, axis: hit_rate(is_target, picks),
        permutation_type="pairings",
        n_resamples=RESAMPLES,
        batch=_resamples_at_once(len(picks)),
        alternative="greater",
        rng=rng,
    )
    return float(test.pvalue)


def _varying_pairs(x: ArrayLike, y: ArrayLike) -> tuple[Floats, Floats] | None:
    """The pairs in which both values are defined; None if they are too few, or one is constant."""
    pairs = np.array([np.ravel(x), np.ravel(y)], dtype=np.float64)
    pairs = pairs[:, np.isfinite(pairs).all(axis=0)]
    if pairs.shape[1] < _FEWEST_POINTS or not np.ptp(pairs, axis=1).all():
        return None
    return pairs[0], pairs[1]


def correlation(x: ArrayLike, y: ArrayLike, *, of_ranks: bool = False) -> Correlation:
    """Pearson's correlation, or with `of_ranks` Spearman's."""
    with needs_extra("models"):
        from scipy.stats import pearsonr, spearmanr

    pairs = _varying_pairs(x, y)
    if pairs is None:
        return Correlation(None, None)
    test = spearmanr(*pairs) if of_ranks else pearsonr(*pairs)
    return Correlation(float(test.statistic), float(test.pvalue))


def correlation_over_blocks(x: Floats, y: Floats, *, of_ranks: bool = False) -> Correlation:
    """Over all entries of two [samples, blocks] arrays, with a p-value from permuting the blocks.

    One block behaves alike in all samples, so the entries are far from independent. The test pairs
    the blocks of `x` with those of `y` at random, in the same way for every sample.
    """
    with needs_extra("models"):
        from scipy.stats import permutation_test, rankdata

    is_whole = np.isfinite(x).all(1) & np.isfinite(y).all(1)
    x = x[is_whole]
    y = y[is_whole]
    coefficient = correlation(x, y, of_ranks=of_ranks).coefficient
    if coefficient is None or x.shape[1] < 2:
        return Correlation(coefficient, None)
    if of_ranks:
        x = rankdata(x).reshape(x.shape)
        y = rankdata(y).reshape(y.shape)
    products = (x - x.mean()).T @ (y - y.mean())
    blocks = np.arange(len(products))
    test = permutation_test(
        (blocks,),
        lambda order, axis: products[blocks, order].sum(axis),  # which r is a multiple of
        permutation_type="pairings",
        n_resamples=RESAMPLES,
        rng=np.random.default_rng(0),
    )
    return Correlation(coefficient, float(test.pvalue))


def fit_line(x: ArrayLike, y: ArrayLike) -> Line | None:
    """The least-squares line, and the p-value of its slope."""
    with needs_extra("models"):
        from scipy.stats import linregress

    pairs = _varying_pairs(x, y)
    if pairs is None:
        return None
    line = linregress(*pairs)
    return Line(float(line.slope), float(line.intercept), float(line.pvalue))
