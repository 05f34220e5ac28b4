"""The vector metrics' route for an accelerator. Without a GPU, it is taken on the CPU."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.profiler import ProfilerActivity, profile

import structlens_fast as sl
from structlens_fast.gpu import vector_metrics
from structlens_fast.layers.similarity import LayerComparison
from structlens_fast.trees import forward
from tests import tiny
from tests.gpu.waits import counting_waits
from tests.layers.test_similarity import VECTOR_METRICS, expected_of

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
LENGTHS = [40, 23, 3]
VIEWS = {"slice", "select", "view", "unsqueeze", "transpose", "permute", "detach", "diagonal", "mT"}


@pytest.fixture(autouse=True)
def accelerated(monkeypatch):
    def trees_in_the_kernel(states, lengths, threads):
        rows = states.float().numpy(force=True)
        return sl.forward_trees(rows, lengths=lengths, return_distances=True)

    def bmm_with_wide_sums(a, b, out_dtype=None):
        return bmm(a, b) if out_dtype is None else bmm(a.to(out_dtype), b.to(out_dtype))

    bmm = torch.bmm
    monkeypatch.setattr(forward, "on_accelerator", torch.is_tensor)
    monkeypatch.setattr(forward, "_device_trees", trees_in_the_kernel)
    if DEVICE == "cpu":
        monkeypatch.setattr(torch, "bmm", bmm_with_wide_sums)


def batch_of(rng, dtype, offset=1.0, scale=1.0):
    x = (rng.normal(size=(3, len(LENGTHS), max(LENGTHS), 24)).cumsum(axis=0) + offset) * scale
    for row, length in enumerate(LENGTHS):
        x[:, row, length:] = [np.nan, np.inf, 1e4][row]
    x[:, 1, -1] = np.nan
    return torch.tensor(x).to(dtype)


def compared(states, contents=()):
    """Return the comparison of a batch, and how often it waited for the device."""
    comparison = LayerComparison(
        VECTOR_METRICS, len(states), LENGTHS, adjacent=False, threads=1, contents=contents
    )
    comparison.add_trees(0, sl.forward_trees(states.double().numpy(), lengths=LENGTHS))
    with counting_waits() as waits:
        comparison.add_states(0, states.to(DEVICE))
    return comparison, len(waits)


def check(comparison, states):
    for row, length in enumerate(LENGTHS):
        x = states[:, row, :length].double().numpy()
        for metric, found in comparison.similarity(row).items():
            if metric == "cka" and length < 4:
                assert np.isnan(found).all()
            else:
                centre = np.median(x, axis=1, keepdims=True) if metric == "cka" else 0
                assert_allclose(found, expected_of(x - centre, metric), atol=1e-5, rtol=0)


@pytest.mark.parametrize("entries", [2**26, 700], ids=["one tile", "many tiles"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_a_padded_batch_follows_the_equations_after_one_wait(rng, monkeypatch, dtype, entries):
    monkeypatch.setattr(vector_metrics, "MOST_ENTRIES", entries)
    states = batch_of(rng, dtype)
    given = states.clone()
    with torch.autocast(DEVICE, torch.bfloat16):
        comparison, waits = compared(states)
    check(comparison, states)
    assert waits == 1
    torch.testing.assert_close(states, given, equal_nan=True, atol=0, rtol=0)


@pytest.mark.parametrize(
    ("dtype", "change"),
    [
        (torch.float16, {"offset": 500.0}),
        (torch.bfloat16, {"scale": 2.0**70}),
        (torch.bfloat16, {"scale": 2.0**-70}),
        (torch.float32, {"scale": 2.0**-100}),
    ],
    ids=["cancellation", "overflow", "underflow", "underflow in float32"],
)
def test_states_that_the_fast_type_gets_wrong_are_measured_again(rng, dtype, change):
    states = batch_of(rng, dtype, **change)
    comparison, waits = compared(states)
    check(comparison, states)
    assert waits > 1


def test_products_with_less_precision_than_float32_are_noticed(rng, monkeypatch):
    def coarse(a, b, out_dtype=None):
        if a.dtype == torch.float32:
            return a.bfloat16().float() @ b.bfloat16().float()
        return a @ b

    monkeypatch.setattr(torch, "bmm", coarse)
    states = batch_of(rng, torch.float32)
    check(compared(states)[0], states)


def test_cka_covers_only_the_content(rng):
    states = batch_of(rng, torch.bfloat16)
    states[:, 0, 0] = 3e4
    content = np.arange(LENGTHS[0]) % 5 > 0
    comparison, waits = compared(states, [content, None, None])
    expected = expected_of(states[:, 0, content].double().numpy(), "cka")
    assert_allclose(comparison.similarity(0)["cka"], expected, atol=1e-5, rtol=0)
    assert waits == 1


@pytest.mark.parametrize("metric", VECTOR_METRICS)
def test_zero_and_constant_layers_are_as_on_the_cpu(rng, metric):
    x = rng.normal(size=(4, 9, 5)).astype(np.float32)
    x[0] = 0
    x[1] = x[1, 0]
    x[2, 3] = 0
    found = sl.layer_similarity(torch.tensor(x, device=DEVICE), metric)
    assert_allclose(found, sl.layer_similarity(x, metric), atol=1e-5, rtol=0)


def operations(call):
    """Count the torch operations that `call` starts. A view launches nothing on a device."""
    with torch.no_grad(), profile(activities=[ProfilerActivity.CPU]) as profiled:
        call()
    names = [event.name for event in profiled.events() if event.cpu_parent is None]
    return sum(name.removeprefix("aten::") not in VIEWS for name in names)


@pytest.mark.parametrize("pairs", ["all", "adjacent"])
def test_a_batch_adds_few_operations_to_the_models_however_large_it_is(rng, pairs):
    model = tiny.model(num_hidden_layers=32).model.to(DEVICE, torch.bfloat16)
    ids = rng.integers(3, 99, (16, 32))

    def of_one_more_batch(size):
        def analyse(count):
            sl.analyze(model, ids[: count * size].tolist(), pairs=pairs, batch_size=size)

        return operations(lambda: analyse(2)) - operations(lambda: analyse(1))

    own = operations(lambda: model(torch.tensor(ids[:8], device=DEVICE), use_cache=False))
    ours = of_one_more_batch(8)
    assert own < ours <= 1.3 * own
    assert ours <= of_one_more_batch(2)
