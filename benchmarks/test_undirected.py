"""Undirected, Euclidean and projective trees. Ours gets one thread wherever its peer has one."""

import networkx as nx
import numpy as np
import pytest
import torch
from scipy import sparse
from scipy.sparse import csgraph

import structlens_fast as sl
from structlens_fast.compat import networkx as our_networkx
from structlens_fast.compat import scipy as our_scipy
from structlens_fast.compat import supar


def numpy_prim(weights):
    costs = weights[0].copy()
    is_left = np.ones(len(weights), bool)
    heads = np.zeros(len(weights), int)
    node = 0
    for _ in range(len(weights) - 1):
        is_left[node] = False
        costs[node] = np.inf
        is_nearer = is_left & (weights[node] < costs)
        costs[is_nearer] = weights[node][is_nearer]
        heads[is_nearer] = node
        node = costs.argmin()
    return heads


def test_dense(measure, real_states):
    states = real_states(4000)[15].double()
    weights = torch.cdist(states, states).numpy()
    weights = (weights + weights.T) / 2
    np.fill_diagonal(weights, 0)
    case = "dense float64, 4,000 nodes"
    _, total = measure(case, "ours", lambda: sl.minimum_spanning_tree(weights, threads=1))
    heads = measure(case, "NumPy Prim", lambda: numpy_prim(weights))
    assert weights[range(4000), heads].sum() == pytest.approx(total)
    for who, module in [("SciPy", csgraph), ("our SciPy import", our_scipy)]:
        tree = measure(case, who, lambda module=module: module.minimum_spanning_tree(weights))
        assert tree.sum() == pytest.approx(total)
    assert measure(case, "limit: one pass", weights.max) > 0


def random_edges():
    rng = np.random.default_rng(0)
    return *rng.integers(100_000, size=(2, 10**6)), rng.random(10**6)


def test_sparse(measure):
    a, b, weights = random_edges()
    matrix = sparse.csr_array((weights, (a, b)))
    case = "sparse, 100,000 nodes and a million edges"
    _, total = measure(case, "ours", lambda: sl.minimum_spanning_tree(matrix))
    for who, module in [("SciPy", csgraph), ("our SciPy import", our_scipy)]:
        tree = measure(case, who, lambda module=module: module.minimum_spanning_tree(matrix))
        assert tree.sum() == pytest.approx(total)


def scipy_graphs():
    rng = np.random.default_rng(0)
    a, b, weights = random_edges()

    def drawn(nodes):
        ends = rng.integers(nodes, size=(2, 4 * nodes))
        return sparse.csr_array((rng.random(4 * nodes), ends), shape=(nodes, nodes))

    equal = sparse.csr_array((weights, (a, b)))
    equal.data[:] = 1
    return {
        "10 nodes": drawn(10),
        "10 nodes, dense": drawn(10).toarray(),
        "100 nodes": drawn(100),
        "10,000 nodes": drawn(10_000),
        "a million equal weights": equal,
        "a path of 500,000": sparse.diags_array([rng.random(499_999)], offsets=[1], format="csr"),
        "that path with equal weights": sparse.eye_array(500_000, k=1, format="csr"),
    }


@pytest.mark.parametrize("name", scipy_graphs())
def test_scipy_drop_in(measure, name):
    graph = scipy_graphs()[name]
    calls = 1000 if graph.shape[0] <= 100 else 1
    found = [
        measure(
            f"compat.scipy, {name}, {calls} calls",
            who,
            lambda module=module: [module.minimum_spanning_tree(graph) for _ in range(calls)],
        )[0]
        for who, module in [("ours", our_scipy), ("SciPy", csgraph)]
    ]
    assert (found[0] != found[1]).nnz == 0


def test_networkx(measure):
    graph = nx.Graph()
    graph.add_weighted_edges_from(zip(*(part.tolist() for part in random_edges()), strict=True))
    case = "a networkx graph of that size"
    found = measure(case, "ours", lambda: our_networkx.minimum_spanning_tree(graph))
    wanted = measure(case, "networkx", lambda: nx.minimum_spanning_tree(graph))
    assert nx.utils.graphs_equal(found, wanted)


@pytest.mark.parametrize("width", [576, 2])
def test_points(measure, real_states, width):
    quitefastmst = pytest.importorskip("quitefastmst")
    states = real_states(4096)[15, :, :width].contiguous()
    case = f"euclidean_mst, 4,096 x {width}"
    _, distances = measure(case, "ours", lambda: sl.euclidean_mst(states))
    heads = measure(case, "cdist and Prim", lambda: numpy_prim(torch.cdist(states, states).numpy()))
    total = pytest.approx(distances.sum(), rel=1e-2)  # the peers are not exact
    assert (states - states[heads]).norm(dim=1).sum() == total
    assert (
        measure(case, "quitefastmst", lambda: quitefastmst.mst_euclid(states.numpy()))[0].sum()
        == total
    )


def test_many_points(measure, real_states):
    """Eight layers' states stand in for a long text's."""
    states = real_states(4096)[12:20].reshape(-1, 576)
    case = "euclidean_mst, 32,768 x 576"
    _, distances = measure(case, "ours", lambda: sl.euclidean_mst(states))
    forward = measure(
        case, "forward_trees", lambda: sl.forward_trees(states, return_distances=True)
    )
    assert 0 < distances.sum() < forward[1].sum()


def test_eisner(measure):
    torch_struct = pytest.importorskip("torch_struct")
    scores = torch.randn(32, 41, 41, generator=torch.Generator().manual_seed(0))
    mask = (torch.arange(41) > 0).expand(32, 41)
    potentials = scores[:, 1:, 1:].transpose(1, 2).clone()
    potentials.diagonal(dim1=1, dim2=2).copy_(scores[:, 1:, 0])
    case = "Eisner, 32 sentences of 40 tokens"
    heads = measure(case, "ours", lambda: supar.eisner(scores, mask))
    potentials.requires_grad_()
    best = measure(
        case, "torch-struct", lambda: torch_struct.DependencyCRF(potentials, multiroot=False).argmax
    )
    total = scores.gather(2, heads[..., None])[:, 1:].sum()
    assert float((best * potentials).detach().sum()) == pytest.approx(float(total), rel=1e-5)
