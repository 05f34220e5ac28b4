"""Pooling the neurons of removed blocks, and the regressions under it, against plain torch."""

import copy

import pytest
import torch
from transformers import AutoModelForCausalLM

import structlens_fast as sl
from structlens_fast.models.architecture import blocks_of
from structlens_fast.studies.pruning import repair
from structlens_fast.studies.pruning.pruner import Pruner
from structlens_fast.studies.pruning.regression import Regression, drop_features
from structlens_fast.studies.shared import least_squares
from tests import built, tiny
from tests.studies.pruning.test_answers import ridge

TEXTS = built.passages(12)
UNSEEN = built.ids_of(built.passages(13)[-1])

pytestmark = pytest.mark.filterwarnings("ignore::structlens_fast.Notice")


def prune(model, **options):
    options = {"tokenizer": built.TOKENIZER, "max_tokens": 64, "own_text": False, **options}
    return sl.prune(model, TEXTS, **options)


@torch.no_grad()
def logits_of(model):
    return model(UNSEEN).logits


def with_useful_neurons_only_in_block_1(family):
    """Block 0 has a dead MLP and block 1 no attention, so block 0 can do the work of both."""
    model = tiny.model(family, num_hidden_layers=3, initializer_range=0.05)
    first, second, _ = blocks_of(model)
    attention = second.attn if family == "gpt2" else second.self_attn
    idle = [*first.mlp.parameters(), *attention.parameters()]
    if family == "gpt2":
        idle.append(second.mlp.c_proj.bias)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if "norm" in name or "ln_" in name:  # each block's norm must be undone in its own way
                weight += torch.rand_like(weight)
    for weight in idle:
        weight.requires_grad_(False).zero_()
    return built.train(model, steps=30)


@pytest.mark.parametrize("family", ["llama", "phi3", "gpt2"], ids=["gated", "fused", "plain"])
def test_the_only_useful_neurons_come_back(family):
    dense = with_useful_neurons_only_in_block_1(family)
    unrepaired = prune(copy.deepcopy(dense), blocks=[1], repair=False)
    assert (logits_of(unrepaired.model) - logits_of(dense)).abs().max() > 0.1
    pruned = prune(copy.deepcopy(dense), blocks=[1])
    assert pruned.record["pooled_blocks"] == [0]
    torch.testing.assert_close(logits_of(pruned.model), logits_of(dense), atol=1e-3, rtol=0)


@pytest.mark.parametrize("family", ["llama", "phi3", "gpt2", "gpt_neox", "opt"])
def test_a_pooled_checkpoint_has_the_usual_shape_and_the_same_logits(family, tmp_path, monkeypatch):
    losses = iter([0, 1, 0, 1, 0, 1, 0])  # dense, unrepaired, each gap's two choices, repaired
    monkeypatch.setattr(Pruner, "_held_out_loss", lambda *_, **__: next(losses))
    folder = tiny.saved(tmp_path / "dense", family)
    pruned = prune(folder, blocks=[1, 2, 4], out=tmp_path / "out")
    assert pruned.record["pooled_blocks"] == [0, 3]
    reloaded = AutoModelForCausalLM.from_pretrained(tmp_path / "out")
    assert reloaded.num_parameters() == tiny.model(family, num_hidden_layers=3).num_parameters()
    torch.testing.assert_close(logits_of(reloaded), logits_of(pruned.model))


@pytest.mark.parametrize("family", ["gemma2", "mixtral"])
def test_a_block_that_cannot_pool_gets_the_plain_repair(family, monkeypatch):
    losses = iter([0, 1, 0])
    monkeypatch.setattr(Pruner, "_held_out_loss", lambda *_, **__: next(losses))
    record = prune(tiny.model(family), blocks=[2]).record
    assert (record["pooled_blocks"], record["repaired_blocks"]) == ([], [1, 3, 4, 5])


def test_where_pooling_loses_the_block_keeps_its_own_neurons_refitted(monkeypatch):
    losses = iter([0, 1, 1, 0, 0, 0, 1, 0])  # five for the first run, and three for the second
    monkeypatch.setattr(Pruner, "_held_out_loss", lambda *_, **__: next(losses))
    # The ridge draws the pool towards the guests' weights, so the two fits agree only without it.
    monkeypatch.setattr(repair, "POOL_RIDGE", 0)
    monkeypatch.setattr(repair, "GAP_RIDGE", 0)
    pruned = prune(built.trained(), blocks=[5])
    monkeypatch.setattr(repair, "find_mlp", lambda *_: None)
    found, wanted, before = (
        model.model.layers[4].mlp
        for model in (pruned.model, prune(built.trained(), blocks=[5]).model, built.trained())
    )
    assert (pruned.record["pooled_blocks"], pruned.record["repaired_blocks"]) == ([], [4])
    assert torch.equal(found.up_proj.weight, before.up_proj.weight)
    correction = (wanted.down_proj.weight - before.down_proj.weight).norm()
    assert (found.down_proj.weight - wanted.down_proj.weight).norm() < 0.01 * correction


def rows(count, features=40):
    generator = torch.Generator().manual_seed(count)
    return [torch.randn(count, width, generator=generator) for width in (features, 8, 8)]


@pytest.mark.parametrize("count", [1, 12, 39, 40, 200])
def test_the_dual_and_the_primal_system_give_the_ridge_fit(count, monkeypatch):
    monkeypatch.setattr(least_squares, "_BAND", 16)
    given = rows(count)
    regression = Regression(count, 0.5)
    for batch in zip(*(values.split(7) for values in given), strict=True):
        regression.add(*batch)
    assert bool(regression._features) == (count < 40)
    torch.testing.assert_close(regression.solution(), ridge(*given, 0.5))


def test_a_gram_matrix_that_is_summed_in_bands_is_whole(monkeypatch):
    monkeypatch.setattr(least_squares, "_BAND", 16)
    features, _, targets = rows(50)
    equations = least_squares.NormalEquations()
    equations.add(features, targets, torch.ones(50, 1))
    torch.testing.assert_close(equations.take(), (features.T @ features, features.T @ targets))


def test_dropping_features_equals_fitting_without_them():
    features, _, targets = (values.double() for values in rows(200))
    inverse = (features.T @ features).inverse()
    weights = inverse @ features.T @ targets
    drop_features(weights, inverse, torch.tensor([3, 17]))
    drop_features(weights, inverse, torch.tensor([0]), is_last=True)
    kept = [index for index in range(40) if index not in (0, 3, 17)]
    wanted = torch.zeros_like(weights)
    wanted[kept] = torch.linalg.lstsq(features[:, kept], targets).solution
    torch.testing.assert_close(weights, wanted)
