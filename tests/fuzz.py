"""Feeds the kernels and `load` random, mostly broken input: python -m tests.fuzz [SECONDS [SEED]].

Each call must return a sound answer or raise one of the documented errors.
"""

import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

import structlens_fast as sl
from structlens_fast.trees.arborescence import best_edges
from structlens_fast.trees.labels import Preparer
from structlens_fast.trees.sparse import Edges
from tests import similar_trees
from tests.references import arborescence, trees, undirected

STORED = sorted(path.parent for path in Path(__file__).parent.glob("data/stored/*/*/manifest.json"))
ODD = [0.0, -0.0, 1e-45, 5e-324, 3e38, -3e38, 1.7e308, -1.7e308, -np.inf, -np.inf, np.inf, np.nan]


def floats(rng, shape):
    x = rng.normal(size=shape).round(rng.integers(3)) * 10.0 ** rng.choice([0, 0, 30, -40, 300])
    odd = rng.choice(ODD[: rng.integers(1, 13)], shape)
    x = np.where(rng.random(shape) < rng.choice([0, 0.01, 0.5]), odd, x)
    x = x.astype(rng.choice(["f2", "f4", "f4", "f8"]), order=rng.choice(["C", "F"]))
    return np.flip(x, rng.integers(x.ndim)) if rng.random() < 0.3 else x


def heads(rng, n):
    tree = trees.random_tree(rng, n, rng.random() < 0.5)
    if rng.random() < 0.2:
        tree[rng.integers(n)] = rng.choice([-2, -1, 0, n - 1, n, 2**31, 2**40])
    return tree


def forward(rng):
    x = floats(rng, (rng.integers(0, 200), rng.integers(0, 80)))
    found = sl.forward_trees(x, threads=rng.integers(1, 4))
    if x.dtype != np.float64:  # whose squares the plain reference does not rescale
        assert (found == trees.forward_tree(x)[0]).all()


def spanning_tree(rng):
    n = rng.choice([rng.integers(0, 6), rng.integers(6, 80)])
    scores, flag = floats(rng, (n, n)), bool(rng.integers(2))
    mode = (
        {"forest": flag} if rng.random() < 0.5 else {"root": rng.integers(3), "single_child": flag}
    )
    found, _ = sl.max_arborescence(scores, **mode)
    assert arborescence.is_forest(found)
    assert arborescence.allowed(found, **mode)
    assert all(np.isfinite(scores[h, j]) for j, h in enumerate(found) if j != mode.get("root"))


def undirected_tree(rng):
    weights = floats(rng, (rng.integers(0, 50),) * 2)
    if rng.random() < 0.9:
        weights = np.minimum(weights, weights.T)
    found, _ = sl.minimum_spanning_tree(weights)
    if (weights == weights.T).all():
        assert found.tolist() == undirected.kruskal(weights)
        a, b = np.nonzero(weights < np.inf)
        edges = Edges(a.astype("i4"), b.astype("i4"), weights[a, b].astype(float), len(weights))
        assert sl._core.sparse_spanning_forest(*edges, False)[0].tolist() == found.tolist()


def euclidean_tree(rng):
    x = floats(rng, (rng.integers(0, 200), rng.integers(0, 80)))
    x = x[:, : rng.choice([3, 80])]
    metric, k = rng.choice(["euclidean", "cosine"]), int(rng.choice([1, 1, 2, 30]))
    found, _ = sl.euclidean_mst(x, metric=metric, min_samples=k, threads=rng.integers(1, 4))
    assert sl.single_linkage(x, metric=metric, min_samples=k).shape == (len(x) - 1, 4)
    if x.dtype != np.float64:
        squares = undirected.squared_distances(
            undirected.directions(x) if metric == "cosine" else x
        )
        assert found.tolist() == undirected.kruskal(undirected.reachability(squares, k))


def dendrogram(rng):
    n = rng.integers(1, 40)
    given = np.abs(floats(rng, (n, n)))
    condensed = given[np.triu_indices(n, 1)]
    square = np.triu(given, 1) + np.triu(given, 1).T
    options = {"metric": "precomputed", "min_samples": int(rng.integers(1, 5))}
    assert (sl.single_linkage(condensed, **options) == sl.single_linkage(square, **options)).all()


def compressed_rows(rng):
    """Arrays of a CSR matrix, which its owner may have written anything to."""
    n, count = rng.integers(1, 30), rng.integers(60)
    starts = np.sort(rng.integers(count + 1, size=n + 1))
    starts[[0, -1]] = 0, count
    columns = np.sort(rng.integers(n, size=count))
    for array in (starts, columns):
        if len(array) and rng.random() < 0.3:
            array[rng.integers(len(array))] = rng.choice([-1, n, 10**9])
    forest = sl._core.csr_spanning_forest(floats(rng, (count,)).astype(float), columns, starts)
    assert forest is None or len(forest[0]) < n


def projective_tree(rng):
    scores = floats(rng, (rng.integers(0, 40),) * 2)
    flag = bool(rng.integers(2))
    mode = rng.choice([{"forest": flag}, {"root": rng.integers(3), "single_child": flag}])
    found, _ = sl.max_arborescence(scores, projective=True, **mode)
    assert arborescence.is_forest(found)
    assert arborescence.allowed(found, **mode)
    assert undirected.is_projective(found)


def edit(rng):
    a, b = (heads(rng, rng.integers(1, rng.choice([10, 900]))) for _ in range(2))
    x, y = (rng.integers(rng.integers(1, 30), size=len(tree)) for tree in (a, b))
    exact = sl.tree_edit_distance(a, b, labels_a=x, labels_b=y)
    assert exact == sl.tree_edit_distance(b, a, labels_a=y, labels_b=x)
    assert exact <= sl.tree_edit_distance(a, b, labels_a=x, labels_b=y, method="top-down")
    assert sl.edge_edit_distance(a, b) == sum(map(len, sl.edge_diff(a, b)))


def similar_edit(rng):
    shape = rng.choice(similar_trees.SHAPES)
    a = similar_trees.shaped(rng, shape, rng.integers(1, 130), rng.choice([1, 2, 50]))
    b = similar_trees.edited(rng, a, rng.integers(9), moves=rng.integers(2))
    pair = Preparer([]).each([a, b], "trees")
    wanted = sl._core.table_distance(*pair, False, sl._core.NO_CUTOFF)
    assert sl._core.table_distance(*pair, True, wanted) == wanted
    by_function = sl.EditCosts(rename=lambda x, y: x != y)
    distance, pairs = sl.tree_edit_mapping(a, b, costs=by_function)
    assert distance == wanted == similar_trees.unit_cost(a, b, pairs)
    distance, pairs = sl.tree_edit_mapping(a, b)
    assert distance == wanted == similar_trees.unit_cost(a, b, pairs)
    assert trees.is_mapping(a.heads, b.heads, pairs)
    cutoff = int(rng.integers(-1, 12))
    for costs in (None, sl.EditCosts()):
        assert sl.tree_edit_distance(a, b, costs=costs, cutoff=cutoff) == min(wanted, cutoff + 1)
    assert sl.tree_edit_join([a, b], cutoff=cutoff)[2].tolist() == [wanted][: int(wanted <= cutoff)]
    assert sl.tree_edit_nearest([a], [b, a], k=2)[1].tolist() == [[0, wanted]]


def weighted_edit(rng):
    a, b = (heads(rng, rng.integers(1, rng.choice([8, 80]))) for _ in range(2))
    shapes = [(len(a),), (len(b),), (len(a), len(b))]
    costs = [np.abs(floats(rng, shape)).astype(float) for shape in shapes]
    distance, pairs = sl.tree_edit_mapping(a, b, costs=sl.EditCosts(*costs))
    a, b = a[a >= 0], b[b >= 0]
    assert trees.is_mapping(a, b, pairs)
    cost = trees.mapping_cost(pairs, costs[0][: len(a)], costs[1][: len(b)], costs[2])
    assert np.isclose(cost, distance, rtol=1e-9, atol=0)
    distance, pairs = sl.tree_edit_mapping(a, b)
    assert trees.is_mapping(a, b, pairs)
    assert distance == len(a) + len(b) - 2 * len(pairs) + np.count_nonzero(np.diff(pairs))


def tables(rng):
    def table():
        pieces = ["<td>", "<td colspan=2>", "<tr>", "<b>", "a", "b" * 70, "\U0001f600"]
        return f"<table><tr>{''.join(rng.choice(pieces, rng.integers(60)))}</table>"

    a, b = table(), table()
    assert np.isclose(sl.teds(a, b), sl.teds(b, a))
    assert sl.teds(a, b) <= sl.teds(a, b, structure_only=True) + 1e-12


def vector_metric(rng):
    x = floats(
        rng, (rng.integers(1, 15), rng.choice([rng.integers(1, 30), 530]), rng.integers(1, 40))
    )
    found = sl.layer_similarity(x, rng.choice(["cka", "cos-base", "cos-struct"]))
    assert np.isfinite(found).all()


def sparse_tree(rng):
    n, single = int(rng.integers(1, rng.choice([6, 200]))), bool(rng.integers(2))
    ends = rng.integers(n, size=(2, rng.integers(1, 12 * n)), dtype=np.int32)
    edges = Edges(*ends, np.ascontiguousarray(floats(rng, ends.shape[1:]), float), n)
    root = int(rng.choice([-1, n - 1]))
    chosen, _ = best_edges(edges, root, single=single)
    others = np.arange(n) != root
    assert (edges.dependents[chosen] == np.arange(n))[others].all()
    assert np.isfinite(edges.scores[chosen[others]]).all()
    assert arborescence.is_forest(np.where(others, edges.heads[chosen], root))


def brackets(rng):
    tree = sl.Tree.from_brackets("".join(rng.choice(list("{{}}a \\"), rng.integers(12))))
    assert sl.tree_edit_distance(tree, tree) == 0


def mine(rng):
    n, size, support = rng.integers(1, 25), rng.integers(0, 7), rng.integers(0, 4)
    layers = [heads(rng, n) for _ in range(rng.integers(1, 8))]
    found = sl.frequent_subtrees(
        layers, size, support, 50, order=rng.choice(["support", "absence"])
    )
    assert len(found) == min(50, sl.count_frequent_subtrees(layers, size, support))


def load(rng):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(shutil.copytree(rng.choice(STORED), Path(scratch, "r")))
        file = rng.choice([folder / "manifest.json", *folder.glob("samples/*")])
        data = bytearray(file.read_bytes())
        at = rng.integers(len(data))
        data[at : at + rng.choice([0, 1, 4, 10**6])] = rng.choice(
            [b"-", b"9", b"x", b'"', b"\xff", b""]
        )
        file.write_bytes(data)
        result = sl.load(folder)
        try:
            repr(result), getattr(result, "influence", None), getattr(result, "sets", None)
        except ValueError as error:
            raise AssertionError("load accepted what cannot be used") from error


def run(seconds=180, seed=0):
    outcomes, end = Counter(), time.monotonic() + seconds
    targets = [forward, spanning_tree, edit, weighted_edit, sparse_tree, brackets, mine, load]
    targets += [
        undirected_tree,
        euclidean_tree,
        projective_tree,
        similar_edit,
        tables,
        vector_metric,
    ]
    targets += [dendrogram, compressed_rows]
    isas = sl.build_info()["available_isas"]
    while time.monotonic() < end:
        target, rng = targets[seed % len(targets)], np.random.default_rng(seed)
        sl._core.use_isa(rng.choice(isas))
        try:
            with np.errstate(all="ignore"):
                target(rng)
            outcomes[target.__name__, "answered"] += 1
        except ValueError:
            outcomes[target.__name__, "refused"] += 1
        except Exception:
            print(f"{target.__name__} failed at seed {seed}")
            raise
        seed += 1
    print(dict(outcomes))


if __name__ == "__main__":
    run(*map(int, sys.argv[1:]))
