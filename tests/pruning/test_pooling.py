"""Pooling the neurons of removed blocks, and the regressions under it, against plain torch."""

import copy
import itertools
from functools import partial

import pytest
import torch
from transformers import AutoModelForCausalLM

import structlens_fast as sl
from structlens_fast.evaluation.partial_forward import BlockRunner
from structlens_fast.lenses import least_squares
from structlens_fast.models.architecture import blocks_of
from structlens_fast.models.edits import Edits
from structlens_fast.models.layer_reader import LayerReader
from structlens_fast.models.loading import ModelChoice
from structlens_fast.pruning import repair
from structlens_fast.pruning.activation_cache import ActivationCache
from structlens_fast.pruning.neurons import find_mlp
from structlens_fast.pruning.pooling import best_neurons, strongest_guests
from structlens_fast.pruning.projections import find_projections
from structlens_fast.pruning.regression import Regression, drop_features
from structlens_fast.pruning.saving.checkpoint import save_checkpoint
from tests import built, tiny
from tests.references.models import ridge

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


@torch.no_grad()
def repaired(model, removed, loss):
    """Repairs the model for good, with `loss` deciding on pooling. The blocks are still there."""
    windows = [built.TOKENIZER(text).input_ids for text in TEXTS]
    repairer = repair.Repairer(BlockRunner(LayerReader(model)), windows[0][:16])
    with Edits() as edits:
        found = repairer.repair(removed, windows, edits, loss_without=loss)
        edits.keep()
    return found


@pytest.mark.parametrize("family", ["llama", "phi3", "gpt2", "gpt_neox", "opt"])
def test_a_pooled_checkpoint_has_the_usual_shape_and_the_same_logits(family, tmp_path):
    loaded = ModelChoice(tiny.saved(tmp_path / "dense", family)).open()
    model = loaded.model
    assert repaired(model, [1, 2, 4], built.loss_that_favours_pooling(model)).pooled == [0, 3]
    sl.remove_blocks(model, [1, 2, 4])
    (tmp_path / "out").mkdir()
    save_checkpoint(loaded, [1, 2, 4], tmp_path / "out")
    reloaded = AutoModelForCausalLM.from_pretrained(tmp_path / "out")
    assert reloaded.num_parameters() == tiny.model(family, num_hidden_layers=3).num_parameters()
    torch.testing.assert_close(logits_of(reloaded), logits_of(model))


@pytest.mark.parametrize("family", ["gemma2", "mixtral"])
def test_a_block_that_cannot_pool_gets_the_plain_repair(family):
    model = tiny.model(family)
    assert repaired(model, [2], built.loss_that_favours_pooling(model)) == ([1, 3, 4, 5], [])


def test_where_pooling_loses_the_block_keeps_its_own_neurons_refitted(monkeypatch):
    # The ridge draws the pool towards the guests' weights, so the two fits agree only without it.
    monkeypatch.setattr(repair, "POOL_RIDGE", 0)
    monkeypatch.setattr(repair, "GAP_RIDGE", 0)
    models = [built.trained() for _ in range(3)]
    favours_pooling = built.loss_that_favours_pooling(models[0])
    assert repaired(models[0], [5], lambda _: -favours_pooling()) == ([4], [])
    monkeypatch.setattr(repair, "find_mlp", lambda *_: None)
    repaired(models[1], [5], lambda _: pytest.fail("there is nothing to choose"))
    found, wanted, before = (model.model.layers[4].mlp for model in models)
    assert torch.equal(found.up_proj.weight, before.up_proj.weight)
    correction = (wanted.down_proj.weight - before.down_proj.weight).norm()
    assert (found.down_proj.weight - wanted.down_proj.weight).norm() < 0.01 * correction


@torch.no_grad()
def test_the_strongest_neurons_of_two_donors_join_the_pool():
    """The pool has room for half of them. Some are weak in what they write, and some never fire."""
    model = tiny.model()
    _, first, second = (block.mlp for block in model.model.layers[:3])
    first.down_proj.weight[:, 30:] *= 1e-3
    second.up_proj.weight[:30] *= 1e-3
    second.down_proj.weight[:, :30] *= 5
    strong = torch.cat([first.down_proj.weight.T[:30], second.down_proj.weight.T[30:]])
    runner = BlockRunner(LayerReader(model))
    ids = UNSEEN[0].tolist()
    state = runner.embed([ids])
    host, *donors = (
        find_mlp(
            runner.blocks[block],
            find_projections(runner, ids, state, block),
            partial(runner.advance, [ids], state, block, block + 1),
        )
        for block in range(3)
    )
    guests = strongest_guests(host, donors, ActivationCache.at_start(runner, [ids]))
    assert sorted(torch.cdist(guests.writes, strong).argmin(1).tolist()) == list(range(48))
    assert torch.cdist(guests.writes, strong).amin(1).max() < 1e-2


@pytest.mark.parametrize("seed", range(5))
def test_the_best_neurons_are_those_that_refitting_without_each_would_keep(seed):
    total, size = 20, 10
    generator = torch.Generator().manual_seed(seed)
    noise = partial(torch.randn, generator=generator, dtype=torch.float64)
    features = (noise(200, 4) @ noise(4, total) + 0.3 * noise(200, total)) * noise(total).exp()
    targets = features @ noise(total, 3) + noise(200, 3)

    def fit(kept):
        return torch.linalg.lstsq(features[:, kept], targets).solution

    def error(kept):
        return (features[:, kept] @ fit(kept) - targets).norm()

    wanted = list(range(total))
    while len(wanted) > size:
        wanted = list(min(itertools.combinations(wanted, len(wanted) - 1), key=error))
    weights = fit(range(total))
    kept = best_neurons(weights, (features.T @ features).inverse(), total, size)
    assert kept.tolist() == wanted
    torch.testing.assert_close(weights[kept], fit(wanted))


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
