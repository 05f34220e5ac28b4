"""Every confidence interval and statistical test. SciPy is imported on first use."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from types import ModuleType
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from structlens_fast._types import Array, Floats, Integers
from structlens_fast.about import needs_extra

CONFIDENCE_LEVEL = 0.95
RESAMPLES = 9999
_RESAMPLED_VALUES_AT_ONCE = 2**22
_FEWEST_POINTS = 3
_RANKING_RESAMPLES = 1000
_RANKING_RESAMPLES_AT_ONCE = 50
_TAIL = (1 - CONFIDENCE_LEVEL) / 2
LOWEST_SHARE = 0.25  # of the blocks, as the paper prunes


class Interval(NamedTuple):
    """A mean and its 95% confidence interval, whose ends are NaN with too few samples."""

    mean: Floats
    low: Floats
    high: Floats


def _scipy_stats() -> ModuleType:
    """Import scipy.stats on first use, so that stored results open with NumPy alone."""
    with needs_extra("models"):
        import scipy.stats
    return scipy.stats


def mean_interval(samples: Sequence[Floats] | Floats) -> Interval:
    """Return the mean over the first axis and its t interval, ignoring NaN."""
    values = np.asarray(samples, dtype=np.float64)
    counts = np.isfinite(values).sum(0)
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = np.nansum(values, axis=0) / counts
        variance = np.nansum((values - mean) ** 2, axis=0) / (counts - 1)
        margin = _scipy_stats().t.ppf((1 + CONFIDENCE_LEVEL) / 2, counts - 1) * np.sqrt(
            variance / counts
        )
    return Interval(mean, mean - margin, mean + margin)


def pooled_interval(sums: Floats, counts: Integers) -> Interval:
    """Return sum(`sums`) / sum(`counts`) and its interval. Each row is an independent item."""
    ratio = sums.sum(0) / counts.sum()
    # To first order, the ratio is the mean of these values.
    return mean_interval(ratio + (sums - np.multiply.outer(counts, ratio)) / counts.mean())


class Correlation(NamedTuple):
    coefficient: float | None
    p_value: float | None


class Line(NamedTuple):
    slope: float
    intercept: float
    p_value: float


def mean_of_defined(arrays: Sequence[Floats]) -> Floats:
    """Average the arrays, ignoring NaN. An entry that is NaN in all of them stays NaN."""
    with np.errstate(invalid="ignore"):
        return np.nansum(arrays, axis=0) / np.count_nonzero(np.isfinite(arrays), axis=0)


def _resamples_at_once(items: int) -> int:
    return max(1, _RESAMPLED_VALUES_AT_ONCE // items)


def mcnemar(a: Floats, b: Floats) -> float:
    """Return McNemar's exact two-sided p-value for two models' answers to the same items."""
    gained = int(np.count_nonzero(b > a))
    changed = int(np.count_nonzero(b != a))
    return float(_scipy_stats().binomtest(gained, changed).pvalue) if changed else 1.0


def paired_bootstrap(a: Floats, b: Floats, weights: Floats, seed: int) -> float | None:
    """Return the two-sided p-value of sum(a - b) / sum(weights), by the bootstrap."""
    if len(a) < 2:
        return None

    def weighted_mean(differences: Floats, weights: Floats, axis: int) -> Floats:
        return differences.sum(axis) / weights.sum(axis)

    resampled = (
        _scipy_stats()
        .bootstrap(
            (a - b, weights),
            weighted_mean,
            paired=True,
            n_resamples=RESAMPLES,
            batch=_resamples_at_once(len(a)),
            method="percentile",
            rng=np.random.default_rng(seed),
        )
        .bootstrap_distribution
    )
    # Moved to have mean 0, the resampled means are what no difference would give.
    observed = weighted_mean(a - b, weights, axis=0)
    as_extreme = np.count_nonzero(abs(resampled - observed) >= abs(observed))
    return float(as_extreme + 1) / (RESAMPLES + 1)


def hit_rate(is_target: Array, picks: Integers) -> Floats:
    """Return the share of rows of `is_target` that are true in the column that they pick."""
    return is_target[np.arange(len(is_target)), picks].mean(axis=-1)


def p_against_random_picks(is_target: Array, picks: Integers, rng: np.random.Generator) -> float:
    """Test whether the hit rate exceeds that of picking a column uniformly at random."""
    test = _scipy_stats().monte_carlo_test(
        picks,
        lambda size: rng.integers(is_target.shape[1], size=size),
        lambda picks, axis: hit_rate(is_target, picks),
        n_resamples=RESAMPLES,
        batch=_resamples_at_once(len(picks)),
        alternative="greater",
    )
    return float(test.pvalue)


def p_against_swapped_picks(is_target: Array, picks: Integers, rng: np.random.Generator) -> float:
    """Test whether the hit rate exceeds that of the same picks, shuffled between rows."""
    if len(picks) < 2:
        return 1.0
    test = _scipy_stats().permutation_test(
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
    """Keep the pairs without NaN. Return None if too few are left, or a side is constant."""
    pairs = np.array([np.ravel(x), np.ravel(y)], dtype=np.float64)
    pairs = pairs[:, np.isfinite(pairs).all(axis=0)]
    if pairs.shape[1] < _FEWEST_POINTS or not np.ptp(pairs, axis=1).all():
        return None
    return pairs[0], pairs[1]


def correlation(x: ArrayLike, y: ArrayLike, *, of_ranks: bool = False) -> Correlation:
    """Return Pearson's correlation, or Spearman's with `of_ranks`, and its p-value."""
    pairs = _varying_pairs(x, y)
    if pairs is None:
        return Correlation(None, None)
    test = _scipy_stats().spearmanr(*pairs) if of_ranks else _scipy_stats().pearsonr(*pairs)
    return Correlation(float(test.statistic), float(test.pvalue))


def correlation_over_blocks(x: Floats, y: Floats, *, of_ranks: bool = False) -> Correlation:
    """Correlate two [samples, blocks] arrays, with a p-value from permuting the blocks.

    One block behaves alike in all samples, so the entries are far from independent. The test pairs
    the blocks of `x` with those of `y` at random, in the same way for every sample.
    """
    is_whole = np.isfinite(x).all(1) & np.isfinite(y).all(1)
    x = x[is_whole]
    y = y[is_whole]
    coefficient = correlation(x, y, of_ranks=of_ranks).coefficient
    if coefficient is None or x.shape[1] < 2:
        return Correlation(coefficient, None)
    if of_ranks:
        x = _scipy_stats().rankdata(x).reshape(x.shape)
        y = _scipy_stats().rankdata(y).reshape(y.shape)
    products = (x - x.mean()).T @ (y - y.mean())
    blocks = np.arange(len(products))
    test = _scipy_stats().permutation_test(
        (blocks,),
        lambda order, axis: products[blocks, order].sum(axis),  # which r is a multiple of
        permutation_type="pairings",
        n_resamples=RESAMPLES,
        rng=np.random.default_rng(0),
    )
    return Correlation(coefficient, float(test.pvalue))


def fit_line(x: ArrayLike, y: ArrayLike) -> Line | None:
    """Fit a least-squares line, and test its slope. Return None without enough points."""
    pairs = _varying_pairs(x, y)
    if pairs is None:
        return None
    line = _scipy_stats().linregress(*pairs)
    return Line(float(line.slope), float(line.intercept), float(line.pvalue))


class Stability(NamedTuple):
    """How much the ranking of blocks depends on the samples.

    Rank 1 is the block of least influence, and tied blocks share the mean of their ranks.

    Attributes
    ----------
    ranks, low, high : float64 arrays, shape [blocks]
        The ranks, and the range of each in 95% of the resamples.
    spearman : float or None
        The mean correlation of a resample's ranks with these.
    lowest_kept : float
        The mean share of the lowest quarter of the blocks that a resample puts there too.
    """

    ranks: Floats
    low: Floats
    high: Floats
    spearman: float | None
    lowest_kept: float


def rank_stability(influences: list[Floats], seed: int) -> Stability | None:
    """Rank the blocks by their mean influence, and resample the samples to test that ranking."""
    samples = np.array([each for each in influences if np.isfinite(each).all()])
    if len(samples) < 2:
        return None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # about its own interval, which is not used
        means = (
            _scipy_stats()
            .bootstrap(
                (samples,),
                np.mean,
                n_resamples=_RANKING_RESAMPLES,
                batch=_RANKING_RESAMPLES_AT_ONCE,
                method="percentile",
                rng=np.random.default_rng(seed),
            )
            .bootstrap_distribution.T
        )
    mean = samples.mean(0)
    ranks = _scipy_stats().rankdata(mean)
    resampled = _scipy_stats().rankdata(means, axis=1)
    low, high = np.quantile(resampled, [_TAIL, 1 - _TAIL], axis=0, method="nearest")

    count = max(round(LOWEST_SHARE * len(mean)), 1)
    lowest = mean.argsort(kind="stable")[:count]
    kept = np.isin(means.argsort(kind="stable")[:, :count], lowest).mean()
    return Stability(ranks, low, high, _mean_correlation(resampled, ranks), float(kept))


def _mean_correlation(rows: Floats, reference: Floats) -> float | None:
    centred = rows - rows.mean(1, keepdims=True)
    wanted = reference - reference.mean()
    lengths = np.linalg.norm(centred, axis=1) * np.linalg.norm(wanted)
    varies = lengths > 0
    return float((centred[varies] @ wanted / lengths[varies]).mean()) if varies.any() else None
