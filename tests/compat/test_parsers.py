import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from structlens_fast.compat import allennlp, stanza, tensorflow_text, ufal
from tests.references.arborescence import is_forest, nested_cycles

RECORDED = json.loads((Path(__file__).parents[1] / "data/recorded/parsers.json").read_text())


def supar_heads(scores):
    torch = pytest.importorskip("torch")
    from structlens_fast.compat import supar

    words = torch.arange(len(scores)) > 0
    return supar.mst(torch.from_numpy(scores)[None], words[None])[0, 1:].tolist()


# Each takes [dependent, head] and gives the heads of nodes 1 and up.
ADAPTERS = {
    "stanza": lambda s: stanza.chuliu_edmonds(s)[1:].tolist(),
    "stanza one root": lambda s: stanza.chuliu_edmonds_one_root(s)[1:].tolist(),
    "supar": supar_heads,
    "allennlp": lambda s: allennlp.decode_mst(s.T[None], len(s))[0][1:].tolist(),
    "ufal": lambda s: ufal.chu_liu_edmonds(s)[0][1:],
}
every_adapter = pytest.mark.parametrize("solve", ADAPTERS.values(), ids=ADAPTERS)


@pytest.mark.parametrize("case", RECORDED)
def test_recorded_outputs(case):
    scores, energy, length = np.array(case["scores"]), np.array(case["energy"]), case["length"]
    assert stanza.chuliu_edmonds(scores).tolist() == case["stanza_chuliu_edmonds"]
    assert stanza.chuliu_edmonds_one_root(scores).tolist() == case["stanza_one_root"]
    assert ufal.chu_liu_edmonds(scores) == (case["ufal"][0], pytest.approx(case["ufal"][1]))
    heads, labels = allennlp.decode_mst(scores, length, has_labels=False)
    assert (heads.tolist(), labels) == (case["allennlp_unlabelled"], None)
    heads, labels = allennlp.decode_mst(energy, length)
    assert heads.tolist() == case["allennlp_labelled"][0]
    assert labels.tolist()[1:] == case["allennlp_labelled"][1][1:]
    assert (scores.tolist(), energy.tolist()) == (case["scores"], case["energy"])


@pytest.mark.parametrize("case", RECORDED)
def test_recorded_outputs_of_supar(case):
    torch = pytest.importorskip("torch")
    from structlens_fast.compat import supar

    scores = torch.tensor(case["scores"], dtype=torch.float64)
    positions = torch.arange(len(scores))[None]
    mask = (positions > 0) & (positions < case["length"])
    assert supar.chuliu_edmonds(scores).tolist() == case["supar_chuliu_edmonds"]
    assert supar.mst(scores[None], mask)[0].tolist() == case["supar_mst"]
    assert supar.mst(scores[None], mask, True)[0].tolist() == case["supar_mst_multiroot"]
    assert scores.tolist() == case["scores"]


@every_adapter
def test_deep_chains_and_nested_cycles(solve):
    assert solve(np.eye(1100, k=-1)) == list(range(1099))
    assert solve(nested_cycles(1100).T) == list(range(1099))


@every_adapter
def test_ties_and_tiny_graphs(solve):
    assert is_forest([0, *solve(np.zeros((5, 5)))])
    assert solve(np.zeros((1, 1))) == []


def test_one_child_of_the_root():
    assert stanza.chuliu_edmonds_one_root([[1, 1, 1], [5, 1, 2], [5, 3, 1]]).tolist() == [0, 0, 1]


@every_adapter
def test_a_node_without_edges_is_named(solve):
    scores = np.zeros((4, 4))
    scores[2] = -np.inf
    with pytest.raises(ValueError, match="node 2 has no incoming edge"):
        solve(scores)


@pytest.mark.parametrize("name", ["allennlp", "ufal"])
def test_nan_is_no_edge(name):
    assert ADAPTERS[name](np.array([[0, 0, 0], [np.nan, 0, -5], [1, 9, 0]])) == [2, 0]


def test_tensorflow_text():
    scores = np.array(
        [[[1, np.inf, 0], [7, 2, 0], [0, 0, 0]], [[3, 1, 0], [np.nan, 4, 0], [0] * 3]]
    )
    result = tensorflow_text.max_spanning_tree([2, 2], scores.astype("f4"))
    assert result.argmax_sources.tolist() == [[0, 0, -1], [1, 1, -1]]
    assert (result.max_scores.tolist(), result.max_scores.dtype) == ([8, 5], np.float32)
    assert tensorflow_text.max_spanning_tree([2, 2], scores, forest=True)[0].tolist() == [8, 7]
    odd = np.array([[[2**24 + 1, 0], [0, 2**24]]], np.int32)
    assert tensorflow_text.max_spanning_tree([2], odd)[0].tolist() == [2**24 + 1]
    scores[1, 0] = -np.inf
    with pytest.raises(ValueError, match=r"batch item 1: .* node 0 has no incoming edge"):
        tensorflow_text.max_spanning_tree([2, 2], scores)


def test_32768_nodes():
    n = 32_768
    # Every row is a window on one vector, so the matrix takes no memory.
    line = (np.arange(2 * n - 1) == n - 2).astype(np.float32)
    scores = np.lib.stride_tricks.sliding_window_view(line, n)[::-1]
    result = tensorflow_text.max_spanning_tree([n], scores[None])
    assert result.argmax_sources[0].tolist() == [0, *range(n - 1)]


def test_numpy_adapters_need_no_torch():
    code = (
        "import sys; sys.modules['torch'] = None\n"
        "from structlens_fast.compat import allennlp, stanza, structlens, tensorflow_text, ufal\n"
        "assert structlens.StructLens()([[[0.0], [1.0]]])[0].argmax_heads == [0, 0]"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
