"""`prune` against plain torch: which text is held out, each loss, and the repaired weights."""

import copy

import pytest
import torch

import structlens_fast as sl
from structlens_fast.pruning import repair
from structlens_fast.pruning import search as selection
from tests import built, tiny
from tests.references.models import layers_of, mean_loss, overwritten, ridge, seen_by

TEXTS = built.passages(5)  # one window each: one is held out, and four are fitted on


def prune(model, texts=TEXTS, **options):
    return sl.prune(model, texts, tokenizer=built.TOKENIZER, max_tokens=64, **options)


def split(record, dense, texts=TEXTS):
    """The held-out text, known by the dense model's loss on it, and the others."""
    loss = pytest.approx(record["held_out_loss"]["dense"], rel=1e-5)
    (held_out,) = [text for text in texts if mean_loss(dense, [text]) == loss]
    return [held_out], [text for text in texts if text != held_out]


@pytest.fixture(scope="module")
def held_out_and_fit():
    record = prune(built.trained(), count=1, metric="cka", own_text=False).record
    return split(record, built.trained())


@torch.no_grad()
def repaired(dense, removed, texts, with_attention=True):
    model = overwritten(dense, removed)
    dense_layers = layers_of(dense, texts)
    # In the squared error, each text's first token counts as a quarter of its 60.
    importance = torch.tensor([15, *[1] * 59] * len(texts))[:, None].sqrt()
    kept = [block for block in range(tiny.DEPTH) if block not in removed]
    for index, following in zip(kept, [*kept[1:], tiny.DEPTH], strict=True):
        block = model.model.layers[index]
        if with_attention and index > min(removed):
            heads, _ = seen_by(model, block.self_attn.o_proj, texts)
            states, _ = seen_by(model, block.post_attention_layernorm, texts)
            targets, _ = seen_by(dense, dense.model.layers[index].post_attention_layernorm, texts)
            block.self_attn.o_proj.weight += ridge(heads, states, targets, 2.0, importance).T
        if following > index + 1:
            inner, _ = seen_by(model, block.mlp.down_proj, texts)
            _, states = seen_by(model, block, texts)
            targets = dense_layers[following]
            block.mlp.down_proj.weight += ridge(inner, states, targets, 0.5, importance).T
    return model


@pytest.mark.parametrize("removed", [[1, 3], [0, 2, 3], [2, 5]])
def test_the_repair_is_the_ridge_fit_on_all_but_the_held_out_text(monkeypatch, removed):
    monkeypatch.setattr(selection, "least_influential", lambda *_: removed)
    monkeypatch.setattr(repair, "find_mlp", lambda *_: None)  # as for a model that cannot pool
    dense = built.trained()
    pruned = prune(built.trained(), count=len(removed), metric="cos-base", own_text=False)
    held_out, fit = split(pruned.record, dense)
    expected = repaired(dense, pruned.removed, fit)

    kept = [block for block in range(tiny.DEPTH) if block not in pruned.removed]
    changed = []
    for index, block in zip(kept, pruned.model.model.layers, strict=True):
        before = dense.model.layers[index].state_dict()
        wanted = expected.model.layers[index].state_dict()
        for name, weight in block.state_dict().items():
            correction = (wanted[name] - before[name]).norm()
            assert (weight - wanted[name]).norm() <= 0.01 * correction, (index, name)
        if not all(torch.equal(wanted[name], before[name]) for name in wanted):
            changed.append(index)
    assert pruned.record["repaired_blocks"] == changed != []
    assert pruned.record["held_out_loss"] == pytest.approx(
        {
            "dense": mean_loss(dense, held_out),
            "without_repair": mean_loss(overwritten(dense, pruned.removed), held_out),
            "with_repair": mean_loss(pruned.model, held_out),
        },
        rel=1e-5,
    )


def test_the_held_out_text_shapes_no_weight_even_through_the_models_own_text(held_out_and_fit):
    (held_out,), _ = held_out_and_fit
    changed = ["zq" + text[2:] if text == held_out else text for text in TEXTS]
    first = prune(built.trained(), count=2, metric="cos-base")
    second = prune(built.trained(), changed, count=2, metric="cos-base")
    assert first.record["repaired_blocks"]
    assert first.removed == second.removed
    # Two starts of two tokens and two openings of six, each with 40% of 60 more. Then one question.
    assert first.record["own_text_tokens"] == 2 * 2 + 2 * 6 + 4 * 24 + (33 + 26)
    torch.testing.assert_close(first.model.state_dict(), second.model.state_dict())


def test_a_repair_that_does_not_help_is_left_out():
    dense = built.silence(built.trained(), [2])
    with pytest.warns(sl.Notice, match="did not lower the held-out loss"):
        pruned = prune(copy.deepcopy(dense), count=1, metric="cos-base")
    assert (pruned.removed, pruned.record["repaired_blocks"]) == ([2], [])
    assert mean_loss(pruned.model, TEXTS) == mean_loss(dense, TEXTS)


def test_sleb_removes_by_the_loss_of_each_round(held_out_and_fit):
    dense, (_, fit), removed = built.trained(), held_out_and_fit, []
    for _ in range(3):
        others = [block for block in range(tiny.DEPTH) if block not in removed]
        removed.append(min(others, key=lambda b: mean_loss(overwritten(dense, [*removed, b]), fit)))
    assert prune(dense, count=3, metric="sleb", repair=False).removed == sorted(removed)


@pytest.mark.parametrize("metric", ["auto", *sl.METRICS])
def test_blocks_that_do_nothing_are_found(metric):
    model = built.silence(built.trained(), [1, 4])
    assert prune(model, count=2, metric=metric, repair=False).removed == [1, 4]


def test_the_record_says_what_was_read():
    corpus = sl.Corpus("my passages", built.passages(70, 20))
    for options, windows in [({"metric": "cka"}, 10), ({}, 64), ({"samples": 3}, 3)]:
        record = prune(built.trained(), corpus, ratio=0.3, repair=False, seed=7, **options).record
        assert (record["format_version"], record["blocks"], len(record["removed"])) == (1, 6, 2)
        assert record["metric"] == options.get("metric", "auto")
        assert record["calibration"] == {
            "source": "my passages",
            "windows": windows,
            "tokens": 20 * windows,
            "seed": 7,
        }
