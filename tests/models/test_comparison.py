import pytest

from structlens_fast.models.comparison import ComparisonOptions
from tests import tiny

TOKENS = 8192
LAYER = TOKENS * 32 * 4
TREES = 8 * TOKENS * 32 + 4 * 7 * TOKENS  # one layer's working copy, and every layer's heads


def peak_bytes(metric, adjacent=False, threads=1):
    method = ComparisonOptions((metric,), adjacent, threads=threads)
    return method.peak_bytes(tiny.model(), TOKENS)


@pytest.mark.parametrize(
    ("options", "added_bytes"),
    [
        (["edge-edit"], LAYER),
        (["cos-base"], 7 * LAYER),
        (["cka", True], 2 * LAYER),
        (["tree-edit", False, 3], LAYER + 3 * 1.4 * TOKENS**2),
        (["tree-edit", True, 100], LAYER + 6 * 1.4 * TOKENS**2),  # no more tables than pairs
    ],
)
def test_memory_is_what_the_metric_keeps(monkeypatch, options, added_bytes):
    monkeypatch.setattr("structlens_fast.models.comparison.MAX_WAITING_BYTES", LAYER)
    assert peak_bytes(*options) == pytest.approx(TREES + added_bytes)
