import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from tests.references.trees import forward_tree


def unlike_items(rng, n):
    """Each has its own scale and length, and NaN as padding. One repeats, and one is constant."""
    x = rng.normal(size=(6, n, 9)) * np.array([1, 1e-6, 1e6, 1, 1, 0])[:, None, None]
    x[0] = x[0, rng.integers(n // 3, size=n)]
    lengths = np.array([n, n - 7, n // 2, 0, 1, 5])
    x[np.arange(n) >= lengths[:, None]] = np.nan
    return x.astype(np.float32), lengths


def assert_batch_equals_the_reference(x, lengths, heads, distances):
    for item, length in enumerate(lengths):
        assert (heads[item, length:] == -1).all()
        assert (distances[item, length:] == 0).all()
        if length:
            expected_heads, expected_distances = forward_tree(x[item, :length])
            assert_array_equal(heads[item, :length], expected_heads)
            assert_allclose(distances[item, :length], expected_distances, rtol=1e-12)
