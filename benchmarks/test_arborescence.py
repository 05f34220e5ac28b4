"""Every contender gets one thread, its own orientation, and the same graph."""

import importlib.util
import runpy
import sys
from functools import cache
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch

import structlens_fast as sl
from structlens_fast.compat import allennlp, structlens, supar
from tests.references.arborescence import chu_liu_edmonds, nested_cycles


@cache
def tensorflow_text(threads=1):
    tensorflow = pytest.importorskip("tensorflow")
    tensorflow.config.threading.set_intra_op_parallelism_threads(threads)
    tensorflow.config.threading.set_inter_op_parallelism_threads(threads)
    return tensorflow.constant, pytest.importorskip("tensorflow_text").max_spanning_tree


def scores_of(kind, n, real_states):
    if kind == "random":
        return np.random.default_rng(0).random((n, n), dtype=np.float32)
    x = real_states(n)[15].double()
    return (-torch.cdist(x, x)).float().numpy()


def total(scores, heads, first=0):
    """Of a [dependent, head] matrix."""
    nodes = np.arange(first, len(scores))
    return scores[nodes, np.asarray(heads)[first:]].sum(dtype=np.float64)


both_kinds = pytest.mark.parametrize("kind", ["random", "real distances"])


@pytest.mark.parametrize(
    "who", ["ours", "ours, rows are heads", "tensorflow-text", "limit: one pass"]
)
@both_kinds
@pytest.mark.parametrize("n", [128, 512, 1024, 4096])
def test_free_root(measure, real_states, who, kind, n):
    scores, case = scores_of(kind, n, real_states), f"arborescence, {n} nodes, {kind}"
    best = sl.max_arborescence(scores.T)[1]
    if who == "limit: one pass":
        assert measure(case, who, scores.max) * n >= best
        return
    if who == "tensorflow-text":
        constant, solve = tensorflow_text()
        arguments = constant([n]), constant(scores[None])
        heads = measure(case, who, lambda: solve(*arguments))[1][0]
    else:
        matrix = scores.T if who == "ours" else scores.T.copy()
        heads = measure(case, who, lambda: sl.max_arborescence(matrix, threads=1))[0]
    assert total(scores, heads) == pytest.approx(best, rel=1e-6)


PARSERS = {
    "ours": ("structlens_fast.compat.stanza", "chuliu_edmonds"),
    "stanza": ("stanza.models.common.chuliu_edmonds", "chuliu_edmonds"),
    "ufal": ("ufal.chu_liu_edmonds", "chu_liu_edmonds"),
}


@pytest.mark.parametrize("who", PARSERS)
@both_kinds
def test_fixed_root(measure, real_states, who, kind):
    sys.setrecursionlimit(10_000)  # for stanza
    scores = scores_of(kind, 1024, real_states).astype(np.float64)
    solve = getattr(pytest.importorskip(PARSERS[who][0]), PARSERS[who][1])
    fresh = np.copy if who == "stanza" else np.asarray  # stanza writes to its input
    found = measure(f"fixed root, 1024 nodes, {kind}", who, lambda: solve(fresh(scores)))
    heads = found[0] if who == "ufal" else found
    assert total(scores, heads, 1) == pytest.approx(sl.max_arborescence(scores.T, root=0)[1])


def single_file(package, path, unused_imports):
    """One module of a package that no longer imports as a whole beside current torch."""
    found = importlib.util.find_spec(package) or pytest.skip(f"{package} is not installed")
    with pytest.MonkeyPatch.context() as patch:
        for name in unused_imports:
            patch.setitem(sys.modules, name, Mock())
        return runpy.run_path(str(Path(found.origin).parent / path))


@pytest.mark.parametrize("who", ["ours", "supar"])
def test_supar(measure, real_states, who):
    scores = scores_of("real distances", 256, real_states)
    solve = supar.chuliu_edmonds
    if who == "supar":
        module = single_file("supar", "structs/fn.py", ["supar.utils.common", "supar.utils.fn"])
        solve = module["chuliu_edmonds"]
        solve.__globals__["MIN"] = -1e32
    heads = measure("supar, 256 nodes, real distances", who, lambda: solve(torch.tensor(scores)))
    assert total(scores, heads, 1) == pytest.approx(sl.max_arborescence(scores.T, root=0)[1])


@pytest.mark.parametrize("who", ["ours", "allennlp"])
def test_allennlp(measure, real_states, who):
    scores = scores_of("real distances", 256, real_states).astype(np.float64)
    solve = allennlp.decode_mst
    if who == "allennlp":
        module = single_file("allennlp", "nn/chu_liu_edmonds.py", ["allennlp.common.checks"])
        solve = module["decode_mst"]
    case = "AllenNLP, 256 nodes, real distances"
    heads = measure(case, who, lambda: solve(scores.T.copy(), 256, has_labels=False))[0]
    assert total(scores, heads, 1) == pytest.approx(sl.max_arborescence(scores.T, root=0)[1])


@pytest.mark.parametrize("who", ["ours", "tensorflow-text"])
def test_sentences(measure, who):
    rng, case = np.random.default_rng(0), "1000 sentences of 10 to 60 tokens, 1 thread"
    scores, lengths = rng.random((1000, 60, 60), np.float32), rng.integers(10, 61, 1000, np.int32)

    def ours():
        return sl.max_arborescence(scores.swapaxes(1, 2), lengths=lengths, threads=1)

    if who == "ours":
        assert ((measure(case, who, ours)[0] >= 0).sum(axis=1) == lengths).all()
    else:
        constant, solve = tensorflow_text()
        arguments = constant(lengths), constant(scores)
        totals = measure(case, who, lambda: solve(*arguments))[0]
        np.testing.assert_allclose(totals, ours()[1], rtol=1e-5)


@pytest.mark.parametrize("who", ["ours", "ufal"])
def test_one_sentence_at_a_time(measure, who):
    rng = np.random.default_rng(0)
    sentences = [rng.random((words + 1, words + 1)) for words in rng.integers(8, 25, 1000)]
    name = "structlens_fast.compat.ufal" if who == "ours" else "ufal.chu_liu_edmonds"
    solve = pytest.importorskip(name).chu_liu_edmonds
    found = measure("1000 calls on 8 to 24 words", who, lambda: [solve(s) for s in sentences])
    for scores, (heads, _) in zip(sentences, found, strict=True):
        assert total(scores, heads, 1) == pytest.approx(chu_liu_edmonds(scores.T))


@pytest.mark.parametrize("who", ["ours", "networkx"])
def test_networkx(measure, who):
    networkx = pytest.importorskip("networkx")
    module = (
        importlib.import_module("structlens_fast.compat.networkx") if who == "ours" else networkx
    )
    scores = np.random.default_rng(0).random((100, 100)) * (1 - np.eye(100))
    graph = networkx.DiGraph(scores)
    tree = measure("DiGraph, 100 nodes", who, lambda: module.maximum_spanning_arborescence(graph))
    assert tree.size("weight") == pytest.approx(sl.max_arborescence(scores)[1])


@pytest.mark.parametrize("who", ["ours", "cdist, mask, tensorflow-text"])
def test_structlens(measure, real_states, who, request):
    states, threads = real_states(1400), torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(threads))
    torch.set_num_threads(1)

    def recipe():
        scores = 1 / (1 + torch.cdist(states, states)) * structlens.create_masks([1400])
        scores.diagonal(dim1=1, dim2=2).zero_()
        return tensorflow_text()[1]([1400] * len(states), scores.mT.numpy())[1].numpy()

    def ours():
        return [tree.argmax_heads for tree in structlens.StructLens()(states)]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("structlens_fast.trees.forward.thread_count", lambda _: 1)
        case = "StructLens(), 31 x 1400 x 576, 1 thread"
        heads = measure(case, who, ours if who == "ours" else recipe)
    assert (np.array(heads) == sl.forward_trees(states)).mean() > 0.99


@pytest.mark.parametrize("kind", ["random", "nested cycles"])
@pytest.mark.parametrize("n", [1000, 3000, 10_000])
def test_growth(measure, kind, n):
    scores = scores_of(kind, n, None) if kind == "random" else nested_cycles(n, np.float32)
    mode = {} if kind == "random" else {"root": 0}
    case = f"growth, {n} nodes, {kind}, rows are heads"
    score = measure(case, "ours", lambda: sl.max_arborescence(scores, **mode))[1]
    assert score == pytest.approx(sl.max_arborescence(np.asfortranarray(scores), **mode)[1])
