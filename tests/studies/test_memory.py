"""The peak memory of `prune`, healing and `train_lens`, at the shape of Llama-3-8B.

Every size but the depth is a 32nd of the real one: widths, the vocabulary, tokens and the rank. So
each matrix has a 1,024th of its real bytes. What has three or more such sizes, as attention's
scores do, is never stored on a GPU.
"""

import weakref

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import structlens_fast as sl
from structlens_fast.models import generation
from structlens_fast.runs import batches
from structlens_fast.studies.lenses import groups, training
from structlens_fast.studies.pruning import (
    candidates,
    estimate,
    healing,
    pooling,
    pruner,
    search,
    verdict,
)
from structlens_fast.studies.scoring import probes, task
from tests import built, tiny

SCALE = 32
GIGABYTE = 1e9 / SCALE**2
DEPTH = 32
WINDOW = 512 // SCALE
SIZES = {
    batches: ["MAX_BATCH_TOKENS"],
    candidates: ["SEARCH_TOKENS"],
    estimate: ["MAX_BATCH_TOKENS"],
    generation: ["_LOSS_ROWS"],
    groups: ["LOGIT_ROWS", "MAX_BATCH_TOKENS"],
    healing: ["ROW_TOKENS", "RANK"],
    pooling: ["MOST_IN_A_POOL"],
    probes: ["_FAR_LENGTH"],
    pruner: ["SEARCH_TOKENS"],
    task: ["_ROWS_AT_ONCE"],
    training: ["LOGIT_ROWS"],
    verdict: ["_OTHER_TEXT_TOKENS"],
}


class LiveBytes(TorchDispatchMode):
    """Counts the storage of a model, and of each new tensor that is not a copy made by `cpu`."""

    def __init__(self, model):
        super().__init__()
        self.sizes = {}
        self.now = self.peak = 0
        self.peaks = {}
        for weight in model.parameters():
            self.count(weight, weight.nbytes)
        self.weights = self.now

    def count(self, tensor, size):
        storage = tensor.untyped_storage()
        if id(storage) not in self.sizes:
            self.sizes[id(storage)] = size
            self.now += size
            weakref.finalize(storage, self.forget, id(storage))

    def forget(self, key):
        self.now -= self.sizes.pop(key)

    def to_the_host(self, tensor):
        with torch.utils._python_dispatch._disable_current_modes():
            copy = tensor.clone()
        self.count(copy, 0)
        return copy

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        for each in result if isinstance(result, tuple | list) else [result]:
            if isinstance(each, torch.Tensor) and each.is_floating_point() and not each.is_meta:
                self.count(each, each.untyped_storage().nbytes())
        self.peak = max(self.peak, self.now)
        return result

    def progress(self, stage, done, total):
        if stage != "the whole run":
            self.peaks[stage] = max(self.peaks.get(stage, 0), self.peak / GIGABYTE)
            self.peak = self.now


@pytest.fixture
def model(monkeypatch):
    monkeypatch.setattr(batches, "_NOT_ACCELERATORS", ())
    monkeypatch.setattr(groups, "MOST_BYTES_OF_A_GROUP", groups.MOST_BYTES_OF_A_GROUP / SCALE**2)
    monkeypatch.setattr(probes, "_COPIED", 2)
    monkeypatch.setattr(probes, "_LOOKUP_LENGTH", probes._TOKENS_PER_KEY)
    for module, names in SIZES.items():
        for name in names:
            monkeypatch.setattr(module, name, getattr(module, name) // SCALE)
    sizes = {"hidden_size": 4096, "intermediate_size": 14_336, "vocab_size": 128_256}
    return tiny.model(
        **{name: size // SCALE for name, size in sizes.items()},
        num_hidden_layers=DEPTH,
        num_attention_heads=4,
        num_key_value_heads=1,
        head_dim=32,
        max_position_embeddings=2 * WINDOW,
        tie_word_embeddings=False,
    ).to(torch.bfloat16)


@pytest.fixture
def live(model, monkeypatch):
    counter = LiveBytes(model)
    monkeypatch.setattr(torch.Tensor, "cpu", lambda tensor: counter.to_the_host(tensor))
    assert counter.weights / GIGABYTE == pytest.approx(16.1, abs=0.1)
    return counter


@pytest.mark.filterwarnings("ignore::structlens_fast.Notice")
def test_pruning_and_healing_fit_in_22_gb_as_estimated(model, live, monkeypatch):
    needs = {}
    monkeypatch.setattr(
        estimate, "check_room", lambda _, work, size, __: needs.update({work: size})
    )
    # Fewer repeats of the same steps save time, and need the same memory.
    monkeypatch.setattr(verdict, "_ITEMS_PER_TASK", 1)
    monkeypatch.setattr(verdict, "VERDICT_WINDOWS", 1)
    monkeypatch.setattr(verdict, "_TIMED_STEPS", 1)
    monkeypatch.setattr(search, "_SHORTLIST", 1)
    monkeypatch.setattr(pruner, "PAPER_SAMPLES", 8)
    monkeypatch.setattr(healing, "_CHECKS", 1)
    # A random model may gain nothing from pooling and healing, so make it seem to.
    monkeypatch.setattr(pruner.Pruner, "_held_out_loss", pooling_wins(pruner.Pruner._held_out_loss))
    monkeypatch.setattr(healing.Healer, "_held_out_cost", lambda *_, costs=[0, 1]: costs.pop())
    apart = range(DEPTH // 2 + 1, DEPTH, 2)  # eight gaps, which is the worst case
    with live:
        pruned = sl.prune(
            model,
            built.passages(100, WINDOW),
            tokenizer=built.TOKENIZER,
            ratio=0.25,
            keep=set(range(DEPTH)) - set(apart),
            max_tokens=WINDOW,
            heal_tokens=2 * WINDOW,
            progress=live.progress,
        )
    assert pruned.record["pooled_blocks"] == [block - 1 for block in apart]
    assert max(live.peaks.values()) < 22
    for stage, work in {"repair": "the repair", "healing": "healing"}.items():
        counted = live.peaks[stage] - live.weights / GIGABYTE
        assert needs[work] / GIGABYTE == pytest.approx(counted, rel=0.25)


def pooling_wins(loss):
    calls = []

    def falling_then_rising(self, without, tokens=None):
        if len(calls) < 4:  # enough to count its memory
            loss(self, without, tokens)
        calls.append(tokens)
        return len(calls) if tokens else -len(calls)

    return falling_then_rising


@pytest.mark.filterwarnings("ignore::structlens_fast.Notice")
def test_training_a_lens_fits_in_22_gb(model, live, tmp_path):
    with live:
        sl.train_lens(
            model,
            built.passages(40, WINDOW),
            tmp_path / "lens",
            tokenizer=built.TOKENIZER,
            steps=1,
            max_tokens=WINDOW,
            tokens_per_step=WINDOW,
            fit_tokens=8 * WINDOW,
            held_out_tokens=8 * WINDOW,
            progress=live.progress,
        )
    assert max(live.peaks.values()) < 22
