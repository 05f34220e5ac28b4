import pytest

from structlens_fast.studies.shared.pipeline import ComparisonOptions
from tests import tiny

TOKENS = 8192
TREES = 8 * TOKENS * 32 + 4 * 7 * TOKENS  # one layer's working copy, and every layer's heads


def cost(metric, adjacent=False, threads=1):
    method = ComparisonOptions((metric,), adjacent, threads=threads)
    return method.estimator(tiny.model()).cost(TOKENS, TOKENS)


@pytest.mark.parametrize(
    ("options", "added_bytes"),
    [
        (["edge-edit"], 0),
        (["cos-base"], 7 * TOKENS * 32 * 4),
        (["cka", True], 2 * TOKENS * 32 * 4),
        (["tree-edit", False, 3], 3 * 1.4 * TOKENS**2),
        (["tree-edit", True, 100], 6 * 1.4 * TOKENS**2),  # no more tables than pairs
    ],
)
def test_memory_is_what_the_metric_keeps(options, added_bytes):
    assert cost(*options).gigabytes * 1e9 == pytest.approx(TREES + added_bytes)


def test_the_time_of_tree_edit_follows_the_pairs_of_layers_and_the_threads():
    forward = cost("edge-edit").minutes
    all_pairs = cost("tree-edit").minutes - forward
    assert (cost("tree-edit", adjacent=True).minutes - forward) / all_pairs == pytest.approx(6 / 21)
    assert cost("tree-edit", threads=2).minutes == pytest.approx((forward + all_pairs) / 2)
