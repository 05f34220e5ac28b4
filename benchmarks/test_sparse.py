"""A large sparse graph. networkx's own solver is far too slow, so the yardstick is a copy."""

import networkx as nx
import numpy as np
import pytest
from scipy import sparse

import structlens_fast as sl
from structlens_fast.compat import networkx as ours

NODES, EDGES = 100_000, 500_000


@pytest.fixture(scope="module")
def matrix():
    """Node 0 reaches all others. The weights are whole, so that totals compare exactly."""
    rng = np.random.default_rng(0)
    later = np.arange(1, NODES)
    heads = np.concatenate([rng.integers(later), rng.integers(NODES, size=EDGES - len(later))])
    dependents = np.concatenate([later, rng.integers(1, NODES, EDGES - len(later))])
    weights = rng.integers(1, 10**6, EDGES) / 1
    return sparse.csr_array((weights, (heads, dependents)), shape=(NODES, NODES))


@pytest.mark.parametrize("who", ["ours", "ours, as a matrix", "G.copy()"])
def test_a_large_graph(measure, matrix, who):
    graph = nx.from_scipy_sparse_array(matrix, create_using=nx.DiGraph)
    case = f"{NODES:,} nodes and {EDGES:,} edges"
    if who == "G.copy()":
        assert measure(case, who, graph.copy).size() == matrix.nnz
        return
    runs = {
        "ours": lambda: ours.maximum_spanning_arborescence(graph),
        "ours, as a matrix": lambda: sl.max_arborescence(matrix, root=0),
    }
    measure(case, who, runs[who])
    tree = runs["ours"]()
    assert nx.is_arborescence(tree)
    assert tree.size("weight") == runs["ours, as a matrix"]()[1]
