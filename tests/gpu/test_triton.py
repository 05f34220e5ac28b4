"""The Triton kernels, on a GPU or under the interpreter, which test_without_a_gpu.py starts."""

import os

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import structlens_fast as sl
from structlens_fast.trees import forward
from tests.gpu.batches import assert_batch_equals_the_reference, unlike_items
from tests.references.trees import forward_tree
from tests.trees.test_forward import HARD

torch = pytest.importorskip("torch")
pytest.importorskip("triton")
INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
if not INTERPRETED and not torch.cuda.is_available():
    pytest.skip("needs a GPU or Triton's interpreter", allow_module_level=True)

from structlens_fast.gpu import forward as chooser  # noqa: E402
from structlens_fast.gpu import fused  # noqa: E402
from structlens_fast.models.comparison import BatchComparison, ComparisonOptions  # noqa: E402
from structlens_fast.models.layer_reader import LayerReader  # noqa: E402
from tests import tiny  # noqa: E402
from tests.gpu.waits import counting_waits  # noqa: E402

DEVICE = torch.device("cpu" if INTERPRETED else "cuda:0")
TOKENS = 135 if INTERPRETED else None  # the interpreter is slow
SETTLED = ("offset", "massive", "crowded", "walk", "zeros")
CASES = [(case, "float32") for case in HARD]
CASES += [("massive", "bfloat16"), ("walk", "float16")]


@pytest.fixture(autouse=True)
def on_device(monkeypatch):
    monkeypatch.setattr(forward, "on_accelerator", lambda states: True)


@pytest.fixture
def trusted(monkeypatch):
    """Keeps a failed trial from hiding a fault behind the torch path."""
    monkeypatch.setattr(chooser, "triton_works", lambda device, dtype: True)


@pytest.mark.parametrize(("case", "dtype"), CASES)
def test_hard_cases_equal_the_reference(rng, trusted, case, dtype, monkeypatch):
    x = torch.tensor(HARD[case](rng)[:TOKENS]).to(getattr(torch, dtype))
    if INTERPRETED and case in ("ulp", "tiny", "mixed scales", "one-hot"):
        x = x[:24]  # every key is measured
    if case in SETTLED:
        monkeypatch.delattr(chooser, "plain_trees")
    expected, distances = forward_tree(x.double().numpy())
    heads, found = sl.forward_trees(x.to(DEVICE), return_distances=True)
    assert_array_equal(heads, expected)
    assert_allclose(found, distances, rtol=1e-12)


def test_keys_that_float16_ranks_wrongly(rng, trusted, monkeypatch):
    """The last token is near a sphere's centre, and all the others lie on it."""
    monkeypatch.delattr(chooser, "plain_trees")
    sphere = rng.normal(size=(2, 24, 1100))
    x = np.float32(sphere / np.linalg.norm(sphere, axis=2, keepdims=True))
    x[:, -1] *= 1e-6
    heads = sl.forward_trees(torch.tensor(x, device=DEVICE))
    assert_array_equal(heads, [forward_tree(item)[0] for item in x])


@pytest.mark.parametrize("limit", ["MOST_ENTRIES", "MOST_BOUNDS", None])
def test_a_batch_in_bounded_memory(rng, trusted, limit, monkeypatch):
    monkeypatch.delattr(chooser, "plain_trees")
    if limit:
        monkeypatch.setattr(fused, limit, 1)
    elif INTERPRETED:  # so that few tokens take several bands and scans
        monkeypatch.setattr(fused.kernels, "BAND", fused.kernels.tl.constexpr(1))
        monkeypatch.setattr(fused.kernels, "SCAN", fused.kernels.tl.constexpr(2))
    x, lengths = unlike_items(rng, 30 if limit == "MOST_ENTRIES" else 140)
    states = torch.tensor(x, device=DEVICE).mT.contiguous().mT
    found = sl.forward_trees(states, lengths=lengths, return_distances=True)
    assert_batch_equals_the_reference(x, lengths, *found)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_bad_value_is_named(trusted, value):
    x = torch.arange(24.0, device=DEVICE).reshape(3, 4, 2)
    x[2, 3, 1] = value
    with pytest.raises(ValueError, match="layer 2, token 3"):
        sl.forward_trees(x)


@pytest.mark.parametrize("batch", [(1, 1), (4, 3)])
def test_the_host_waits_once(rng, trusted, batch, monkeypatch):
    monkeypatch.setattr(fused, "MOST_ENTRIES", 1000)
    x = torch.tensor(rng.normal(size=(*batch, 6, 4)), dtype=torch.float32, device=DEVICE)
    with counting_waits() as waits:
        sl.forward_trees(x)
    assert waits == ["numpy"]


def test_an_analysis_waits_no_more_for_a_deeper_model(trusted):
    def waits_of(depth, texts, metrics):
        model = tiny.model(num_hidden_layers=depth).to(DEVICE)
        reader = LayerReader(model)
        with torch.no_grad(), counting_waits() as waits:
            comparison = BatchComparison(ComparisonOptions(metrics), depth, [5] * texts)
            reader.stream([[1, 2, 3, 4, 5]] * texts, comparison.add)
            for row in range(texts):
                comparison.result.similarity(row)
        return len(waits)

    assert waits_of(2, 1, sl.METRICS) == waits_of(5, 3, sl.METRICS)
    assert waits_of(2, 1, ("edge-edit",)) == waits_of(5, 3, ("edge-edit",))


def test_the_kernels_pass_their_trial():
    assert chooser.triton_works(DEVICE, torch.bfloat16)


def no_margin(monkeypatch):
    monkeypatch.setattr(fused, "_FLOAT16_ERROR", -1.0)


def no_compiler(monkeypatch):
    monkeypatch.setattr(fused.kernels, "prepare", None)


@pytest.mark.parametrize(
    ("fault", "message"), [(no_margin, "gave wrong trees"), (no_compiler, "cannot run")]
)
def test_faulty_kernels_give_way_to_torch(rng, fault, message, monkeypatch):
    fault(monkeypatch)
    monkeypatch.setattr(chooser, "triton_works", chooser.triton_works.__wrapped__)
    x = rng.normal(size=(20, 4)).astype(np.float32)
    with pytest.warns(sl.Notice, match=message):
        heads = sl.forward_trees(torch.tensor(x, device=DEVICE))
    assert_array_equal(heads, forward_tree(x)[0])
