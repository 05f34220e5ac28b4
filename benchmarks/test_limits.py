"""The largest inputs, and how soon a kernel stops."""

import signal
import threading
import time

import numpy as np
import pytest
import torch

import structlens_fast as sl
from tests.trees.test_concurrency import long_jobs


@pytest.fixture(scope="module")
def long_layer(real_states):
    """Real states repeated with noise, since the model's context is shorter than this."""
    x = real_states(4096)[15].repeat(32, 1)
    return (
        x + torch.randn(x.shape, generator=torch.Generator().manual_seed(0)) * x[1:4096].std() / 2
    )


def test_131072_tokens(measure, long_layer):
    heads = measure("forward tree, 131072 x 576", "ours", lambda: sl.forward_trees(long_layer))
    assert heads[-1] == (long_layer[:-1] - long_layer[-1]).double().square().sum(1).argmin()


@pytest.mark.parametrize("who", ["ours", "ours, distinct tokens"])
def test_identical_tokens(measure, long_layer, who):
    x = long_layer[:1].repeat(32_768, 1) if who == "ours" else long_layer[:32_768]
    heads = measure("forward tree, 32768 identical tokens", who, lambda: sl.forward_trees(x))
    assert (heads[1:] == np.arange(32_767)).all() == (who == "ours")


def test_16384_nodes(measure, loaded, ids):
    layers = []
    for start in range(0, 16_384, 4096):
        batch = torch.tensor([ids[start : start + 4096]])
        with torch.no_grad(), sl.skip_blocks(loaded.model, range(4, 30)):
            hidden = loaded.model.model(batch, output_hidden_states=True).hidden_states
        layers.append(torch.cat(hidden[2:4]))
    a, b = sl.forward_trees(torch.cat(layers, dim=1))
    distance = measure(
        "tree edit, 1 pair of 16384 nodes", "ours", lambda: sl.tree_edit_distance(a, b)
    )
    assert 0 < distance <= sl.tree_edit_distance(a, b, method="top-down")


@pytest.mark.parametrize("kernel", long_jobs())
def test_ctrl_c(measure, kernel):
    job = long_jobs()[kernel]

    def interrupted():
        start = time.perf_counter()
        threading.Timer(0.5, signal.raise_signal, [signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            job()
        return time.perf_counter() - start

    assert measure(f"Ctrl-C after 500 ms, {kernel}", "ours", interrupted) < 1.5
