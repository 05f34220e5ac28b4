"""Spanning trees for clustering, against scikit-learn, fast_hdbscan and quitefastmst."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import sparse
from sklearn.cluster import HDBSCAN
from sklearn.metrics import adjusted_rand_score
from transformers import AutoModel, AutoTokenizer

import structlens_fast as sl

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = 8000
OPTIONS = {"metric": "cosine", "min_samples": 10}


@pytest.fixture(scope="module")
def embeddings(request):
    path = request.config.getoption("--text") or pytest.skip("needs --text")
    parts = re.split(r" \. |\n", Path(path).read_text(encoding="utf-8-sig"))
    sentences = [part for part in dict.fromkeys(parts) if len(part) > 40][:SENTENCES]
    assert len(sentences) == SENTENCES, "the text is too short"
    tokenizer = AutoTokenizer.from_pretrained(ENCODER)
    model = AutoModel.from_pretrained(ENCODER)
    found = np.empty((SENTENCES, model.config.hidden_size), np.float32)
    for rows in np.split(np.argsort([len(sentence) for sentence in sentences]), SENTENCES // 50):
        inputs = tokenizer([sentences[row] for row in rows], padding=True, return_tensors="pt")
        with torch.no_grad():
            states = model(**inputs).last_hidden_state * inputs["attention_mask"][..., None]
        found[rows] = torch.nn.functional.normalize(states.sum(1))
    return found


def our_labels(points):
    """The recipe of docs/clustering.md."""
    heads, distances = sl.euclidean_mst(points, **OPTIONS)
    edges = (distances[1:].clip(min=1e-300), (np.arange(1, len(heads)), heads[1:]))
    tree = sparse.csr_array(edges, shape=(len(heads),) * 2)
    found = HDBSCAN(min_cluster_size=10, min_samples=1, metric="precomputed", copy=False)
    return found.fit_predict(tree + tree.T)


def test_hdbscan(measure, embeddings):
    case = f"HDBSCAN of {SENTENCES:,} embeddings"
    ours = measure(case, "ours", lambda: our_labels(embeddings))
    measure(case, "our tree alone", lambda: sl.euclidean_mst(embeddings, **OPTIONS))
    brute = HDBSCAN(min_cluster_size=10, algorithm="brute", copy=False, **OPTIONS)
    wanted = measure(case, "scikit-learn, brute force", lambda: brute.fit_predict(embeddings))
    agreement = adjusted_rand_score(wanted, ours)
    print(f"{wanted.max() + 1} clusters; our ARI is {agreement:.4f}")
    assert agreement >= 0.95
    fast = pytest.importorskip("fast_hdbscan").HDBSCAN(min_cluster_size=10, **OPTIONS)
    fast.fit_predict(embeddings[:2000])  # which compiles it
    approximate = measure(case, "fast_hdbscan", lambda: fast.fit_predict(embeddings))
    print(f"that of fast_hdbscan is {adjusted_rand_score(wanted, approximate):.4f}")


def test_many_embeddings(measure, embeddings):
    """The real ones, repeated with noise of half their length."""
    rng = np.random.default_rng(0)
    points = rng.standard_normal((100_000, embeddings.shape[1]), np.float32)
    points = points / (2 * embeddings.shape[1] ** 0.5) + np.resize(embeddings, points.shape)
    case = "the tree of 100,000 embeddings"
    _, distances = measure(case, "ours", lambda: sl.euclidean_mst(points, **OPTIONS))
    unit = points / np.linalg.norm(points, axis=1, keepdims=True)
    cores = np.sort(1 - unit[1:50] @ unit.T)[:, OPTIONS["min_samples"] - 1]
    assert (distances[1:50] >= cores - 1e-6).all()
    assert np.isclose(distances[1:50], cores, atol=1e-6).any()


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("width", [2, 3, 5])
def test_few_dimensions(measure, width, threads):
    quitefastmst = pytest.importorskip("quitefastmst")
    points = np.random.default_rng(0).normal(size=(200_000, width))
    case = f"200,000 points in {width} dimensions, {threads} threads"
    _, distances = measure(case, "ours", lambda: sl.euclidean_mst(points, threads=threads))
    before = quitefastmst.omp_set_num_threads(threads)
    wanted = measure(case, "quitefastmst", lambda: quitefastmst.mst_euclid(points))[0]
    quitefastmst.omp_set_num_threads(before)
    assert np.sort(distances[1:]) == pytest.approx(wanted)


def hard_points():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(4000, 384))

    def clustered(count, apart):
        return points + apart * rng.normal(size=(count, 384))[rng.integers(count, size=4000)]

    def with_column(values):
        return points + np.outer(values, np.eye(384)[0])

    return {
        "ours": points,
        "5 tight clusters": clustered(5, 100),
        "50 very tight clusters": clustered(50, 3000),
        "a column of 0 or 86,400": with_column(86_400 * rng.integers(2, size=4000)),
        "a column from 0 to 100,000": with_column(rng.uniform(0, 1e5, 4000)),
        "a column of 0 or 1e8": with_column(1e8 * rng.integers(2, size=4000)),
    }


def test_tight_clusters(measure):
    for who, points in hard_points().items():
        _, found = measure(
            "euclidean_mst, 4,000 x 384 Gaussian points, 1 thread",
            who,
            lambda points=points: sl.euclidean_mst(points, threads=1),
        )
        _, forward = measure(
            "forward_trees, 4,000 x 384 Gaussian points, 1 thread",
            who,
            lambda points=points: sl.forward_trees(points, return_distances=True, threads=1),
        )
        assert found.sum() < forward.sum()
        assert forward[-1] == pytest.approx(np.linalg.norm(points[:-1] - points[-1], axis=1).min())
