"""The plain torch path. It runs on CPU tensors everywhere, and on a GPU where there is one."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import structlens_fast as sl
from structlens_fast.trees import forward
from tests.gpu.batches import assert_batch_equals_the_reference, unlike_items
from tests.references.trees import forward_tree
from tests.trees.test_forward import HARD

torch = pytest.importorskip("torch")
on_device = pytest.importorskip("structlens_fast.gpu.plain")


@pytest.fixture(params=["cpu", "cuda"][: 1 + torch.cuda.is_available()])
def device(request, monkeypatch):
    monkeypatch.setattr(forward, "on_accelerator", lambda states: True)
    monkeypatch.setattr(on_device, "TILE_ENTRIES", 20_000)
    monkeypatch.setenv("STRUCTLENS_FAST_TRITON", "0")
    return request.param


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64"])
@pytest.mark.parametrize("case", HARD)
def test_hard_cases_equal_the_reference(rng, device, case, dtype):
    x = torch.tensor(HARD[case](rng)).to(getattr(torch, dtype))
    expected, distances = forward_tree(x.double().numpy())
    heads, found = sl.forward_trees(x.to(device), return_distances=True)
    assert_array_equal(heads, expected)
    assert_allclose(found, distances, rtol=1e-12)
    if case in ("offset", "ulp", "massive", "crowded", "walk"):
        assert not on_device.plain_trees(x.to(device)[None], np.array([len(x)])).unsettled.any()


@pytest.mark.parametrize("precision", ["highest", "high", "medium"])
def test_the_users_precision_settings_change_nothing(rng, device, precision):
    x = torch.tensor(rng.normal(size=(500, 256)) + rng.choice([-20, 20], (500, 1))).half()
    torch.set_float32_matmul_precision(precision)
    try:
        with torch.autocast(device, torch.bfloat16):
            heads = sl.forward_trees(x.to(device))
    finally:
        torch.set_float32_matmul_precision("highest")
    assert_array_equal(heads, forward_tree(x.numpy())[0])


@pytest.mark.parametrize("tile", [500, 20_000, 10**6])
def test_a_batch_of_unlike_items(rng, device, tile, monkeypatch):
    monkeypatch.setattr(on_device, "TILE_ENTRIES", tile)
    x, lengths = unlike_items(rng, 60)
    heads, distances = sl.forward_trees(
        torch.tensor(x, device=device), lengths=lengths, return_distances=True
    )
    assert_batch_equals_the_reference(x, lengths, heads, distances)


def test_padding_repeats_and_bad_values(device):
    x = torch.ones(3, 4, 2, device=device)
    x[2, 3, 1] = torch.nan
    heads = sl.forward_trees(x, lengths=[0, 1, 3])
    assert heads.tolist() == [[-1] * 4, [0, -1, -1, -1], [0, 0, 1, -1]]
    with pytest.raises(ValueError, match="layer 2, token 3"):
        sl.forward_trees(x)


@pytest.mark.parametrize("metric", sl.METRICS)
def test_similarity_equals_the_cpus(rng, device, metric, monkeypatch):
    x = rng.normal(size=(3, 50, 8)).astype(np.float32)
    found = sl.layer_similarity(torch.tensor(x, device=device), metric)
    monkeypatch.undo()
    tolerance = 1e-7 if metric == "cka" else 1e-10  # its products are in float32
    assert_allclose(found, sl.layer_similarity(x, metric), atol=tolerance)
