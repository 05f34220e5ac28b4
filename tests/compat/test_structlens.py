import json
from pathlib import Path

import numpy as np
import pytest

from structlens_fast.compat import structlens
from structlens_fast.compat.structlens import core, metrics
from structlens_fast.compat.structlens.utils.logging_config import get_logger

torch = pytest.importorskip("torch")

FILE = Path(__file__).parents[1] / "data/recorded/structlens-0.1.1.json"
RECORDED = json.loads(FILE.read_text())


def tensor(values):
    return torch.tensor(np.array(values, dtype=np.float32)).nan_to_num(-np.inf)


def assert_trees(trees, expected):
    assert [tree.to_dict() for tree in trees] == [
        {**tree, "max_score": pytest.approx(tree["max_score"], abs=1e-5)} for tree in expected
    ]


@pytest.mark.parametrize("case", RECORDED["mst"])
def test_mst(case):
    trees = structlens.mst(tensor(case["scores"]), case["num_nodes"], case["is_forest"])
    assert_trees(trees, case["result"])


@pytest.mark.parametrize("case", RECORDED["call"])
def test_call_by_both_paths(case):
    lens, states, before = (
        structlens.StructLens(),
        tensor(case["representations"]),
        torch.get_rng_state(),
    )
    assert_trees(lens(states), case["result"])
    assert_trees(lens(states, lambda x: structlens.l2_distance(x)), case["result"])
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize("case", RECORDED["compute_scores"])
def test_compute_scores(case):
    mask = structlens.create_masks(case["num_nodes_per_layer"], "cpu")
    assert torch.equal(mask, tensor(case["mask"]))
    states, roots = tensor(case["representations"]), tensor(case["root_selection_scores"])
    scores = structlens.StructLens().compute_scores(states, mask, roots, structlens.l2_distance)
    torch.testing.assert_close(scores, tensor(case["result"]))


@pytest.mark.parametrize("case", RECORDED["trees"])
def test_trees(case):
    a, b = structlens.SpanningTree(0.0, case["a"]), structlens.SpanningTree(0.0, case["b"])
    distance = structlens.StructLensDistance(get_logger("test"))
    assert distance.ted(a, b, case["labels_a"], case["labels_b"]) == case["ted"]
    assert distance.edge_edit(a, b) == case["edge_edit"]
    assert a.degrees() == case["degrees_a"]
    assert a.n_node_chunks(3) == (set(case["chunks_3_a"][0]), case["chunks_3_a"][1])
    assert len({a, structlens.SpanningTree(0.0, list(case["a"]))}) == 1


def test_helpers():
    assert metrics.convert_tree_format([1, 1, 1, 2]) == (1, [[], [0, 2], [3], []], [1, 4, 2, 1])
    assert metrics.parent_array_to_tree([1, 0]) == (None, [[1], [0]])
    assert isinstance(structlens.l2_distance, structlens.SimilarityFunction)
    core.set_seed(3)
    assert torch.initial_seed() == 3
    with pytest.raises(ValueError, match="same length"):
        metrics.edge_edit([0], [0, 0])
    with pytest.raises(ValueError, match="3-D"):
        structlens.l2_distance(torch.zeros(2, 2))


def test_heads_serve_as_a_list_and_as_an_array_without_gradients():
    states = torch.tensor([[[0.0], [1.0], [-2.0], [1.5]]], requires_grad=True)
    grad_modes = []

    def distance(x):
        grad_modes.append(torch.is_grad_enabled())
        return structlens.l2_distance(x)

    (tree,) = structlens.StructLens()(states, distance)
    assert grad_modes == [False]
    assert tree.argmax_heads == tree.argmax_heads.tolist() == [0, 0, 0, 1]
    assert tree.argmax_heads.dtype == tree.degrees().dtype == np.int32
    assert json.loads(json.dumps(tree.argmax_heads)) == [0, 0, 0, 1]
