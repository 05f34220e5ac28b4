import itertools
from pathlib import Path

import numpy as np
import pytest

import structlens_fast as sl

TREES = Path(__file__).parents[1] / "tests" / "data" / "trees"


def in_preorder(heads):
    """x-ted's input: parents and labels in preorder. It is silently wrong in any other order."""
    children = [[] for _ in heads]
    for node in range(len(heads) - 1, 0, -1):
        children[heads[node]].append(node)
    parents, labels, stack = [], [], [(0, -1)]
    while stack:
        node, parent = stack.pop()
        stack += [(child, len(labels)) for child in children[node]]
        parents.append(parent)
        labels.append(str(node))
    return parents, labels


@pytest.mark.parametrize("who", ["ours", "x-ted"])
@pytest.mark.parametrize("n", [128, 512, 1400, 4096])
def test_pairs(measure, who, n):
    heads = np.load(TREES / f"smollm2-135m_{max(n, 1400)}.npy")[:, :n]
    pairs = heads[[[0, 1], [15, 16], [2, 28]]]
    case = f"tree edit, 3 pairs of {n} nodes, 1 thread"

    def ours():
        return [sl.tree_edit_distance(a, b, threads=1) for a, b in pairs]

    if who == "ours":
        assert all(0 < distance < 2 * n for distance in measure(case, who, ours))
    else:
        xted = pytest.importorskip("xted")
        inputs = [(*in_preorder(a), *in_preorder(b)) for a, b in pairs]
        assert measure(case, who, lambda: [xted.x_ted_compute(*pair) for pair in inputs]) == ours()


@pytest.mark.parametrize("who", ["ours", "x-ted"])
def test_neighbours(measure, who):
    heads = np.load(TREES / "smollm2-135m_1400.npy")
    pairs = list(itertools.pairwise(heads))
    case = f"tree edit, {len(pairs)} pairs of neighbouring layers of 1400 nodes, 1 thread"

    def ours():
        return [sl.tree_edit_distance(a, b, threads=1) for a, b in pairs]

    if who == "ours":
        assert all(distance > 0 for distance in measure(case, who, ours))
    else:
        solve = pytest.importorskip("xted").x_ted_compute
        inputs = [(*in_preorder(a), *in_preorder(b)) for a, b in pairs]
        assert measure(case, who, lambda: [solve(*pair) for pair in inputs]) == ours()


def all_pairs(n):
    heads = np.load(TREES / "smollm2-135m_1400.npy")[::5, :n]
    return heads, list(itertools.combinations(heads, 2))


@pytest.mark.parametrize("who", ["ours", "x-ted"])
def test_matrix(measure, who):
    heads, pairs = all_pairs(1400)
    case = f"tree_edit_matrix, {len(pairs)} pairs of 1400 nodes, 1 thread"
    expected = [sl.tree_edit_distance(a, b) for a, b in pairs]
    if who == "ours":
        matrix = measure(case, who, lambda: sl.tree_edit_matrix(heads, threads=1))
        assert matrix[np.triu_indices(len(heads), 1)].tolist() == expected
    else:
        solve = pytest.importorskip("xted").x_ted_compute
        inputs = [(*in_preorder(a), *in_preorder(b)) for a, b in pairs]
        assert measure(case, who, lambda: [solve(*pair) for pair in inputs]) == expected


@pytest.mark.parametrize("who", ["ours", "ours, from x-ted's lists", "x-ted"])
def test_small_pairs(measure, who):
    xted = pytest.importorskip("xted")
    pairs = (all_pairs(20)[1] * 50)[:1000]
    inputs = [(*in_preorder(a), *in_preorder(b)) for a, b in pairs]
    lists = [([0, *a[1:]], x, [0, *b[1:]], y) for a, x, b, y in inputs]
    contenders = {
        "ours": lambda: [sl.tree_edit_distance(a, b) for a, b in pairs],
        "ours, from x-ted's lists": lambda: [
            sl.tree_edit_distance(a, b, labels_a=x, labels_b=y) for a, x, b, y in lists
        ],
        "x-ted": lambda: [xted.x_ted_compute(*pair) for pair in inputs],
    }
    found = measure("tree edit, 1000 calls on 20 nodes", who, contenders[who])
    assert found == contenders["ours" if who == "x-ted" else "x-ted"]()


@pytest.mark.parametrize("n", [128, 512, 1400, 4096])
def test_limit(measure, n):
    """Each pair of nodes needs a 16-bit score, written once and read once."""
    table, case = np.empty((n, n), np.uint16), f"tree edit, 3 pairs of {n} nodes, 1 thread"
    found = measure(
        case, "limit: one table", lambda: [table.fill(i) or table.max() for i in range(3)]
    )
    assert found == [0, 1, 2]
