"""The studies' routes for an accelerator, taken on the CPU, give what the CPU's own routes give."""

import threading

import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import structlens_fast as sl
from structlens_fast.layers.similarity import LayerComparison
from tests import tiny

TOKENIZER = tiny.tokenizer()
TEXT = " ".join(f"Line {number} says {number * 7919 % 1000}." for number in range(60))


@pytest.fixture
def accelerate(monkeypatch):
    def switch_on():
        monkeypatch.setattr("structlens_fast.trees.forward.on_accelerator", lambda states: True)
        for module in ("models.batches", "analysis.job"):
            monkeypatch.setattr(f"structlens_fast.{module}.has_accelerator", lambda model: True)

    return switch_on


def watched():
    """A model, and the batch sizes of its passes over whole windows."""
    model, sizes = tiny.model(), []

    def note(module, args):
        if args[0].shape[1] >= 30:
            sizes.append(len(args[0]))

    model.get_input_embeddings().register_forward_pre_hook(note)
    return model, sizes


@pytest.mark.parametrize("pairs", ["all", "adjacent"])
@pytest.mark.parametrize("room", [1, 30_000, 2**30])
@pytest.mark.parametrize("is_accelerated", [False, True])
def test_analysis(accelerate, monkeypatch, pairs, room, is_accelerated):
    def run():
        return sl.analyze(tiny.model(), tiny.TEXTS, tokenizer=TOKENIZER, pairs=pairs, batch_size=2)

    expected = run()
    if is_accelerated:
        accelerate()
    monkeypatch.setattr("structlens_fast.models.comparison.MAX_WAITING_BYTES", room)
    monkeypatch.setattr("structlens_fast.models.comparison.MAX_WAITING_BYTES_ON_A_DEVICE", room)
    for found, wanted in zip(run().samples, expected.samples, strict=True):
        assert_array_equal(found.heads, wanted.heads)
        for metric in sl.METRICS:
            assert_allclose(found.similarity[metric], wanted.similarity[metric], atol=1e-5)


def test_edit_distances_overlap_the_next_pass_and_survive_its_failure(
    accelerate, monkeypatch, tmp_path
):
    accelerate()
    model, next_pass_began, overlaps = tiny.model(), threading.Event(), []
    similarity = LayerComparison.similarity

    def waiting(self, row):
        overlaps.append(next_pass_began.wait(60))
        return similarity(self, row)

    def fail(module, args):
        if args[0].shape[1] == 30:
            next_pass_began.set()
            raise KeyboardInterrupt

    monkeypatch.setattr(LayerComparison, "similarity", waiting)
    model.get_input_embeddings().register_forward_pre_hook(fail)
    with pytest.raises(KeyboardInterrupt):
        sl.analyze(model, [TEXT[:40], TEXT[:30]], tokenizer=TOKENIZER, batch_size=1, out=tmp_path)
    assert overlaps == [True]
    assert [file.name for file in (tmp_path / "samples").iterdir()] == ["000000.npz"]


def test_a_bad_state_is_named_by_its_layer(accelerate):
    accelerate()
    model = tiny.model()

    def spoil(module, args, output):
        if output.shape[1] == 30:
            output[0, 7] = torch.inf

    model.model.layers[2].register_forward_hook(spoil)
    with pytest.raises(ValueError, match="layer 3, token 7"):
        sl.analyze(model, TEXT[:30], tokenizer=TOKENIZER)


def perplexity(model, folder):
    result = sl.evaluate(model, sl.Corpus("text", [TEXT]), tokenizer=TOKENIZER, max_tokens=40)
    return [result.scores[0].value]


def pruning(model, folder):
    pruned = sl.prune(model, TEXT, tokenizer=TOKENIZER, count=3, max_tokens=40, own_text=False)
    assert pruned.record["repaired_blocks"]
    return [*pruned.removed, *pruned.record["held_out_loss"].values()]


def lens(model, folder):
    sl.train_lens(model, TEXT, tokenizer=TOKENIZER, max_tokens=40, steps=2, out=folder)
    return sl.Lens(model, folder)(torch.ones(1, model.config.hidden_size), 1).detach().numpy()


@pytest.mark.filterwarnings("ignore::structlens_fast.Notice")
@pytest.mark.parametrize("study", [perplexity, pruning, lens])
def test_windows_in_batches(accelerate, study, tmp_path, monkeypatch):
    monkeypatch.setattr("structlens_fast.pruning.verdict._ITEMS_AT_ONCE", 1)  # probes
    model, sizes = watched()
    expected = study(model, tmp_path / "a")
    assert set(sizes) == {1}
    accelerate()
    model, sizes = watched()
    assert_allclose(study(model, tmp_path / "b"), expected, rtol=1e-3, atol=1e-3)
    assert max(sizes) > 2
