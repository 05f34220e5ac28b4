import itertools

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import structlens_fast as sl
from tests.references import trees


def hsic(k, m):
    n, one = len(k), np.ones(len(k))
    k, m = k - np.diag(np.diag(k)), m - np.diag(np.diag(m))
    middle = (one @ k @ one) * (one @ m @ one) / ((n - 1) * (n - 2))
    return (np.trace(k @ m) + middle - 2 / (n - 2) * (one @ k @ m @ one)) / (n * (n - 3))


def cka(x, y):
    k, m = x @ x.T, y @ y.T
    return hsic(k, m) / np.sqrt(hsic(k, k) * hsic(m, m))


def cosine(u, v):
    return u @ v / np.linalg.norm(u) / np.linalg.norm(v)


def heads(x):
    return trees.forward_tree(x)[0]


def aggregate(x, tree):
    node, children = tree
    total = x[node] / np.linalg.norm(x[node]) + sum(aggregate(x, child) for child in children)
    return total / (len(children) + 1)


def tree_of(x):
    return trees.nested(heads(x))


def edge_edit(x, y):
    return 1 - len(trees.edges(heads(x)) ^ trees.edges(heads(y))) / (2 * (len(x) - 1))


EQUATIONS = {
    "cka": cka,
    "cos-base": lambda x, y: np.mean([cosine(u, v) for u, v in zip(x, y, strict=True)]),
    "cos-struct": lambda x, y: cosine(aggregate(x, tree_of(x)), aggregate(y, tree_of(y))),
    "tree-edit": lambda x, y: 1 - trees.tree_edit(tree_of(x), tree_of(y)) / (2 * (len(x) - 1)),
    "edge-edit": edge_edit,
}


@pytest.mark.parametrize("convert", [np.asarray, torch.tensor])
@pytest.mark.parametrize("metric", sl.METRICS)
def test_metrics_follow_their_equations(isa, rng, metric, convert):
    x = rng.normal(size=(3, 25 if metric == "tree-edit" else 300, 6)).cumsum(axis=0) + 2
    x[:, 0, 0] = 500
    expected = np.array([[EQUATIONS[metric](a, b) for b in x] for a in x])
    states = convert(x.copy())
    assert_allclose(sl.layer_similarity(states, metric), expected, atol=1e-9)
    assert_allclose(sl.layer_influence(states, metric), 1 - expected.diagonal(1), atol=1e-9)
    assert (np.asarray(states) == x).all()


@pytest.mark.parametrize("metric", sl.METRICS)
def test_scale_and_padding_do_not_count(rng, metric):
    x = rng.normal(size=(3, 20, 5))
    expected = sl.layer_similarity(x[:, :12], metric)
    for scale in (2.0**-700, 2.0**700):
        assert_allclose(sl.layer_similarity(x[:, :12] * scale, metric), expected, atol=1e-12)
    x[:, 12:] = np.nan
    padded = sl.forward_trees(x, lengths=12)
    assert_allclose(sl.layer_similarity(x, metric, heads=padded), expected)


@pytest.mark.parametrize("metric", sl.METRICS)
def test_degenerate_states_have_defined_results(rng, metric):
    for value in (0, 0.1):
        assert_allclose(sl.layer_similarity(np.full((2, 7, 3), value), metric), 1)
    mixed = np.stack([np.zeros((7, 3)), rng.normal(size=(7, 3))])
    assert 0 <= sl.layer_similarity(mixed, metric)[0, 1] < 1
    if metric != "cka":
        assert_allclose(sl.layer_influence(np.ones((2, 1, 3)), metric), [0], atol=1e-12)


def test_cka_knows_a_constant_layer_whose_mean_would_round(rng):
    constant = np.tile(rng.normal(size=5), (7, 1))
    states = np.stack([constant, 3 * constant, rng.normal(size=(7, 5))])
    assert_allclose(sl.layer_similarity(states, "cka")[0], [1, 1, 0])


def test_bad_input():
    x = np.ones((2, 3, 4))
    with pytest.raises(ValueError, match="at least 4 tokens, not 3"):
        sl.layer_similarity(x, "cka")
    with pytest.raises(ValueError, match="unknown metric 'cosine'"):
        sl.layer_similarity(x, "cosine")
    with pytest.raises(ValueError, match="shape"):
        sl.layer_similarity(x[0], "cos-base")
    with pytest.raises(ValueError, match="2 trees over the same 3 tokens"):
        sl.layer_similarity(x, "edge-edit", heads=[[0, 0], [0, 0]])
    with pytest.raises(ValueError, match="2 trees over the same 3 tokens"):
        sl.layer_similarity(x, "edge-edit", heads=[[0, 0, 1], [0, 0, -1]])
    x[1, 2, 0] = np.inf
    with pytest.raises(ValueError, match="layer 1, token 2"):
        sl.layer_influence(x, "cos-base")


def far_token(x):
    x[:, 0, 0] = 3e4


def far_and_orthogonal_tokens(x):
    """Their product is what is left when terms of 1e8 cancel."""
    turn, _ = np.linalg.qr(x[0, :24])
    x[:, :, :2] = 0
    x[:, :2] = 1e4 * np.eye(24)[:2]
    x[:, 2:] *= 1e-4
    x[:] = x @ turn


def large_offset(x):
    x += 1e5


@pytest.mark.parametrize("convert", [np.asarray, torch.tensor])
@pytest.mark.parametrize("change", [far_token, far_and_orthogonal_tokens, large_offset])
def test_cka_of_long_samples_is_within_a_millionth(isa, rng, change, convert):
    x = rng.normal(size=(3, 600, 24)).cumsum(axis=0)
    change(x)
    x = x.astype(np.float32)
    exact = x.astype(np.float64) - np.median(x, axis=1, keepdims=True)
    expected = [[cka(a, b) for b in exact] for a in exact]
    assert_allclose(sl.layer_similarity(convert(x), "cka"), expected, atol=1e-6, rtol=0)
    with torch.autocast("cpu", torch.bfloat16):
        assert_allclose(sl.layer_similarity(convert(x), "cka"), expected, atol=1e-6, rtol=0)


VECTOR_METRICS = ("cka", "cos-base", "cos-struct")


def expected_of(x, metric):
    return np.array([[EQUATIONS[metric](a, b) for b in x] for a in x])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize(
    "shape", [(1, 4, 1), (13, 11, 17), (2, 241, 3), (3, 50, 800), (2, 515, 33)], ids=str
)
def test_every_type_and_every_ragged_tile(isa, rng, dtype, shape):
    states = torch.tensor(rng.normal(size=shape).cumsum(axis=0) + 1).to(dtype)
    for metric in ("cka", "cos-base"):
        expected = expected_of(states.double().numpy(), metric)
        found = sl.layer_similarity(states, metric, threads=1)
        assert_allclose(found, expected, atol=1e-6 if shape[1] > 500 else 1e-11, rtol=0)
        assert (sl.layer_similarity(states, metric, threads=3) == found).all()


@pytest.mark.parametrize("metric", VECTOR_METRICS)
def test_neighbours_among_more_layers_than_the_kernels_get_at_once(rng, metric):
    x = rng.normal(size=(100, 6, 3))
    expected = [1 - EQUATIONS[metric](a, b) for a, b in itertools.pairwise(x)]
    assert_allclose(sl.layer_influence(x, metric), expected, atol=1e-10)


def test_cka_of_a_layer_with_a_huge_constant_channel(rng):
    """Scaled by that channel, the others' squares would underflow in float32."""
    x = rng.normal(size=(2, 520, 8)).cumsum(axis=0).astype(np.float32)
    expected = expected_of(x[..., 1:].astype(np.float64), "cka")
    x[..., 0] = 1e15
    assert_allclose(sl.layer_similarity(x, "cka"), expected, atol=1e-6, rtol=0)
