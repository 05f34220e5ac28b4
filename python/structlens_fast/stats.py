"""Every confidence interval and statistical test. SciPy is imported on first use."""

from __future__ import annotations

from collections.abc import Sequence
from types import ModuleType
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from structlens_fast._arrays import slices
from structlens_fast._types import Array, Floats, Integers
from structlens_fast.about import needs_extra

CONFIDENCE_LEVEL = 0.95
RESAMPLES = 9999
_RESAMPLED_VALUES_AT_ONCE = 2**22
_FEWEST_POINTS = 3
_ROUNDING = 1e-12  # relative to the value

_TIE = 1e-9  # statistics that are relatively this close count as equal
_LARGEST_EXPONENT = 50
_NEAR_AN_END = 0.01  # of a share
_SPLITS_INTO_HALVES = 200
_TAIL = (1 - CONFIDENCE_LEVEL) / 2
LOWEST_SHARE = 0.25  # of the blocks, as the paper prunes


T = TypeVar("T")
#: The lowest and the highest value that a quantity can take.
Range: TypeAlias = tuple[float, float]
ANY_VALUE = (-np.inf, np.inf)
POSITIVE = (0, np.inf)
SHARE = (0, 1)
#: A key for each item. Items that share a key other than "" are not independent.
Passages: TypeAlias = Sequence[str] | None


class Interval(NamedTuple):
    """A mean and its 95% confidence interval, whose ends are NaN unless the samples vary."""

    mean: Floats
    low: Floats
    high: Floats


def _scipy_stats() -> ModuleType:
    """Import scipy.stats on first use, so that stored results open with NumPy alone."""
    with needs_extra("models"):
        import scipy.stats
    return scipy.stats


def _t_quantile(probability: float, degrees_of_freedom: Array | int) -> Floats:
    with needs_extra("models"):
        import scipy.special  # which takes a small part of the time that scipy.stats does
    return np.asarray(scipy.special.stdtrit(degrees_of_freedom, probability), np.float64)


def _passage_numbers(passages: Sequence[str]) -> Integers:
    """Number the passages in order of appearance. An item without one gets its own number."""
    numbers: dict[str | int, int] = {}
    keys = [passage or item for item, passage in enumerate(passages)]
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)


def sum_by_passage(values: Array, passages: Passages) -> Floats:
    """Add up the rows that share a passage, which leaves independent rows."""
    if not passages:
        return np.asarray(values, np.float64)
    numbers = _passage_numbers(passages)
    sums = np.zeros((numbers.max() + 1, *values.shape[1:]))
    np.add.at(sums, numbers, values)
    return sums


def one_per_passage(items: Sequence[T], passages: Sequence[str]) -> list[T]:
    """Keep the first item of each passage, for a method that needs independent items."""
    _, firsts = np.unique(_passage_numbers(passages[: len(items)]), return_index=True)
    return [items[first] for first in firsts]


def mean_interval(
    samples: Sequence[Floats] | Floats, within: Range = ANY_VALUE, passages: Passages = None
) -> Interval:
    """Return the mean over the first axis and its interval, ignoring NaN."""
    values = np.asarray(samples, dtype=np.float64)
    is_known = np.isfinite(values)
    sums = sum_by_passage(np.where(is_known, values, 0), passages)
    return pooled_interval(sums, sum_by_passage(is_known, passages), within)


def pooled_interval(sums: Array, counts: Array, within: Range = ANY_VALUE) -> Interval:
    """Return sum(`sums`) / sum(`counts`) and its t interval. Each row is an independent item.

    Values are skewed away from a nearby end of their range, where the t interval alone would miss
    too often. So it is widened to include the t interval on the log or logit scale.
    """
    lowest, highest = within
    with np.errstate(all="ignore"):
        mean = sums.sum(0) / counts.sum(0)
        residuals = sums - counts * mean
        # A large item pulls the mean towards itself, which the jackknife makes up for.
        shifts = residuals / (counts.sum(0) - counts)
        items = np.count_nonzero(counts, axis=0)
        error = np.sqrt((shifts**2).sum(0) * (items - 1) / items)
        margin = _t_quantile(1 - _TAIL, items - 1) * error
        margin = np.where(error > _ROUNDING * abs(mean), margin, np.nan)
        low = mean - margin
        high = mean + margin
        if np.isfinite(lowest):
            high = np.fmax(high, mean + _reach(margin, mean - lowest, highest - mean))
        if np.isfinite(highest):
            low = np.fmin(low, mean - _reach(margin, highest - mean, mean - lowest))
    return Interval(mean, low.clip(lowest, highest), high.clip(lowest, highest))


def _reach(margin: Floats, behind: Floats, ahead: Floats) -> Floats:
    """Carry a margin through the logit scale, for a mean with so much range on each side."""
    growth = np.exp(np.minimum(margin / behind + margin / ahead, _LARGEST_EXPONENT))
    return behind * (growth - 1) / (1 + growth * behind / ahead)


def share_interval(right: Array, asked: Array, passages: Passages = None) -> Interval:
    """Return sum(`right`) / sum(`asked`), with an interval that suits how the items vary.

    Where most items are all right or all wrong, the other kind may not have been seen. Each end is
    then a quantile of a randomly weighted mean of the items and one more, at that end of the range
    (Gaffke 2005), by a beta distribution of the same two moments. For items of 0 and 1, that is the
    interval of Clopper and Pearson. Other items get the interval of `pooled_interval`.
    """
    counts = sum_by_passage(asked, passages)
    sums = sum_by_passage(right, passages)[counts > 0]
    counts = counts[counts > 0].reshape(-1, *[1] * (sums.ndim - 1))
    weights = counts / counts.mean()
    shares = sums / counts
    items = len(sums)

    def end(extra: float, quantile: float) -> Floats:
        mean = ((weights * shares).sum(0) + extra) / (items + 1)
        squares = ((weights * (shares - mean)) ** 2).sum(0) + (extra - mean) ** 2
        with np.errstate(all="ignore"):
            size = mean * (1 - mean) * (items + 1) * (items + 2) / squares - 1
        found = _scipy_stats().beta.ppf(quantile, mean * size, (1 - mean) * size)
        return np.where(np.isnan(found), extra, found)

    mean, low, high = pooled_interval(sums, np.broadcast_to(counts, sums.shape), SHARE)
    was_asked = np.asarray(asked) > 0
    by_item = np.asarray(right)[was_asked].T / np.asarray(asked)[was_asked]
    is_at_an_end = np.minimum(by_item, 1 - by_item) < _NEAR_AN_END
    is_all_or_nothing = (2 * is_at_an_end.sum(-1) >= by_item.shape[-1]) | np.isnan(low)
    low = np.where(is_all_or_nothing, end(0, _TAIL), low)
    return Interval(mean, low, np.where(is_all_or_nothing, end(1, 1 - _TAIL), high))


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


def paired_test(a: Floats, b: Floats, seed: int, passages: Passages = None) -> float:
    """Return the two-sided p-value of sum(a - b), by changing the sign of each passage's part.

    For right and wrong answers to independent questions, that is McNemar's exact test.
    """
    differences = sum_by_passage(a - b, passages)
    differences = differences[differences != 0]
    sizes = np.unique(abs(differences))
    if len(sizes) == 0:
        return 1.0
    if len(sizes) == 1:
        gains = int(np.count_nonzero(differences > 0))
        return float(_scipy_stats().binomtest(gains, len(differences)).pvalue)

    def size_of_the_sum(signed: Floats, axis: int) -> Floats:
        return abs(signed.sum(axis))

    def with_random_signs(size: tuple[int, ...]) -> Floats:
        return (1 - 2 * rng.integers(2, size=size, dtype=np.int8)) * differences

    rng = np.random.default_rng(seed)
    options = {
        "n_resamples": RESAMPLES,
        "batch": _resamples_at_once(len(differences)),
        "alternative": "greater",
    }
    if 2 ** len(differences) <= RESAMPLES:  # so every pattern of signs is tried
        test = _scipy_stats().permutation_test(
            (differences,), size_of_the_sum, permutation_type="samples", **options
        )
    else:
        test = _scipy_stats().monte_carlo_test(
            differences, with_random_signs, size_of_the_sum, **options
        )
    return float(test.pvalue)


class GroupTest(NamedTuple):
    """Arrays of [groups, columns]. Of two groups, only the first has a row."""

    means: Floats
    means_of_the_rest: Floats
    statistics: Floats
    p_values: Floats

    def strongest_first(self) -> list[tuple[int, int]]:
        order = np.argsort(-self.statistics, axis=None, kind="stable")
        return [divmod(place, self.statistics.shape[1]) for place in order.tolist()]


def compare_with_the_rest(values: Floats, groups: Integers, seed: int) -> GroupTest:
    """Test each group's mean against the others', in every column of `values`, ignoring NaN.

    The p-values come from the largest statistic of each permutation of the groups, which corrects
    them over all groups and columns (Westfall and Young 1993). A difference is scaled by the larger
    of Welch's error and the pooled one, so that neither a small nor a noisy group inflates it.
    """
    is_known = np.isfinite(values)
    centre = mean_of_defined(list(values))
    centred = np.where(is_known, values - centre, 0)
    centred[:, abs(centred).max(0) <= _ROUNDING * abs(centre)] = 0
    moments = np.stack([is_known, centred, centred**2])
    totals = moments.sum(1, keepdims=True)
    tested = np.arange(1 if groups.max() == 1 else groups.max() + 1)

    def compare(labellings: Integers) -> tuple[Floats, Floats, Floats]:
        is_member = (labellings[:, None] == tested[:, None]).reshape(-1, len(groups))
        inside = is_member.astype(np.float64) @ moments
        counts, sums, squares = np.stack([inside, totals - inside], axis=1)
        with np.errstate(all="ignore"):
            means = sums / counts
            welch = ((squares / counts - means**2) / (counts - 1)).sum(0)
            pooled = totals[2] / (totals[0] - 1) * (1 / counts).sum(0)
            welch[(counts < 2).any(0)] = 0
            statistics = abs(means[0] - means[1]) / np.sqrt(np.maximum(welch, pooled))
        return means[0], means[1], np.nan_to_num(statistics, posinf=0)

    own, rest, observed = compare(groups[None])
    rng = np.random.default_rng(seed)
    largest = []
    for part in slices(RESAMPLES, _resamples_at_once(len(tested) * sum(values.shape))):
        shuffled = rng.permuted(np.tile(groups, (part.stop - part.start, 1)), axis=1)
        largest.append(compare(shuffled)[2].reshape(len(shuffled), -1).max(1))
    smaller = np.searchsorted(np.sort(np.concatenate(largest)), observed * (1 - _TIE))
    p_values = np.where(np.isnan(own - rest), np.nan, 1 - smaller / (RESAMPLES + 1))
    return GroupTest(own + centre, rest + centre, observed, p_values)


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
    ranks, low, high : float arrays, shape [blocks]
        Each block's rank, and its 95% interval.
    spearman : float or None
        The mean correlation between the rankings of two disjoint halves of the samples.
    lowest_kept, kept_by_chance : float
        The share of one half's lowest quarter of blocks that is in the other's, and its value for
        unrelated rankings.
    """

    ranks: Floats
    low: Floats
    high: Floats
    spearman: float | None
    lowest_kept: float
    kept_by_chance: float


def rank_stability(influences: list[Floats], seed: int) -> Stability | None:
    """Rank the blocks by their mean influence, and compare the rankings of random halves."""
    samples = np.array([each for each in influences if np.isfinite(each).all()])
    if len(samples) < 2:
        return None
    blocks = samples.shape[1]
    count = max(round(LOWEST_SHARE * blocks), 1)
    rng = np.random.default_rng(seed)
    means = np.empty((2, _SPLITS_INTO_HALVES, blocks))
    for split in range(_SPLITS_INTO_HALVES):
        halves = np.array_split(rng.permutation(samples), 2)
        means[:, split] = [half.mean(0) for half in halves]
    # Ties are broken at random, or both halves would agree on them.
    is_lowest = np.lexsort((rng.random(means.shape), means)).argsort() < count
    kept = float(is_lowest.all(0).sum(1).mean()) / count
    spearman = _mean_correlation(*_scipy_stats().rankdata(means, axis=-1))
    ranks = _scipy_stats().rankdata(samples.mean(0))
    return Stability(ranks, *_rank_intervals(samples), spearman, kept, count / blocks)


def _rank_intervals(samples: Floats) -> tuple[Floats, Floats]:
    """Bound each rank by the blocks that paired t tests put below and above it (Bonferroni)."""
    count, blocks = samples.shape
    covariance = np.atleast_2d(np.cov(samples.T))
    variances = covariance.diagonal()
    errors = np.sqrt((variances[:, None] + variances - 2 * covariance).clip(min=0) / count)
    margins = _t_quantile(1 - _TAIL / max(blocks - 1, 1), count - 1) * errors
    mean = samples.mean(0)
    is_above = mean[:, None] - mean > margins
    return 1.0 + is_above.sum(1), float(blocks) - is_above.sum(0)


def _mean_correlation(first: Floats, second: Floats) -> float | None:
    """Average the correlations of the pairs of rows in which both vary."""
    first = first - first.mean(1, keepdims=True)
    second = second - second.mean(1, keepdims=True)
    lengths = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    varies = lengths > 0
    products = (first * second).sum(1)
    return float((products[varies] / lengths[varies]).mean()) if varies.any() else None
