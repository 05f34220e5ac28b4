"""Whole analyses, against the bare forward pass that makes their states."""

import numpy as np
import pytest
import torch

import structlens_fast as sl
from structlens_fast.models.forward import run_stack
from tests.layers.test_similarity import EQUATIONS

pytestmark = pytest.mark.filterwarnings("ignore::structlens_fast.feedback.Notice")

BATCH_SIZE = 8
LONGEST_WINDOW = 4000


@pytest.mark.parametrize("who", ["ours", "ours, adjacent pairs", "forward pass"])
@pytest.mark.parametrize(("texts", "n"), [(1, 1400), (64, 128)])
def test_analyze(measure, loaded, ids, who, texts, n):
    case = f"analyze, {texts} x {n} tokens, five metrics"
    rows = [ids[start : start + n] for start in range(0, texts * n, n)]

    @torch.no_grad()
    def forward():
        starts = range(0, texts, BATCH_SIZE)
        return [run_stack(loaded.model, rows[at : at + BATCH_SIZE]).shape[1] for at in starts]

    if who == "forward pass":
        assert set(measure(case, who, forward)) == {n}
        return
    options = {"tokenizer": loaded.tokenizer, "pairs": "all" if who == "ours" else "adjacent"}
    sample = measure(case, who, lambda: sl.analyze(loaded.model, rows, **options)).samples[0]
    distance = sl.tree_edit_distance(*sample.heads[7:9])
    assert sample.similarity["tree-edit"][7, 8] == pytest.approx(1 - distance / (2 * (n - 1)))


@pytest.mark.parametrize("n", [1000, 4000, 16_000])
def test_each_metric(measure, loaded, ids, n):
    """The model's context is shorter than the longest sample, which is therefore of windows."""
    case = f"each part of an analysis, {n} tokens"
    states = np.empty((loaded.reader.depth + 1, n, loaded.model.config.hidden_size), np.float32)
    states.fill(0)

    @torch.no_grad()
    def forward():
        for start in range(0, n, LONGEST_WINDOW):
            window = slice(start, min(start + LONGEST_WINDOW, n))

            def keep(layer, batch, window=window):
                states[layer, window] = batch[0]

            loaded.reader.stream([ids[window]], keep)

    measure(case, "forward pass", forward)
    heads = measure(case, "trees", lambda: sl.forward_trees(states))
    for metric in sl.METRICS:
        given = {} if metric in ("cka", "cos-base") else {"heads": heads}

        def all_pairs(metric=metric, given=given):
            return sl.layer_similarity(states, metric, **given)

        found = measure(case, metric, all_pairs)
        if n == 1000 and metric != "tree-edit":  # which test_tree_edit.py checks against x-ted
            expected = EQUATIONS[metric](*states[[7, 20]].astype(np.float64))
            assert found[7, 20] == pytest.approx(expected, abs=1e-6)
        if metric == "tree-edit":
            influence = measure(
                case,
                "tree-edit, adjacent pairs",
                lambda: sl.layer_influence(states, "tree-edit", heads=heads),
            )
            assert influence == pytest.approx(1 - found.diagonal(1))
