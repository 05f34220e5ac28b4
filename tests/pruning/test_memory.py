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
from structlens_fast.evaluation import generation, probes
from structlens_fast.evaluation.probes import ProbeItem
from structlens_fast.lenses import trainer as groups
from structlens_fast.lenses import training
from structlens_fast.models import batches
from structlens_fast.models.edits import Edits
from structlens_fast.models.loading import ModelChoice
from structlens_fast.models.options import PromptOptions
from structlens_fast.pruning import candidates, healing, pooling, pruner, verdict
from structlens_fast.pruning import memory as estimate
from structlens_fast.pruning.activation_cache import ActivationCache
from structlens_fast.pruning.calibration import Calibration, CalibrationText
from structlens_fast.pruning.journal import Journal
from structlens_fast.pruning.plan import AUTO, Plan
from structlens_fast.pruning.repair import Repairer
from structlens_fast.storage.run import Run
from tests import built, tiny

SCALE = 32
GIGABYTE = 1e9 / SCALE**2
DEPTH = 32
WINDOW = 512 // SCALE
SIZES = {
    batches: ["MAX_BATCH_TOKENS"],
    candidates: ["SEARCH_TOKENS"],
    estimate: ["MAX_BATCH_TOKENS"],
    generation: ["LOGIT_ROWS"],
    groups: ["LOGIT_ROWS", "MAX_BATCH_TOKENS"],
    healing: ["ROW_TOKENS", "RANK"],
    pooling: ["MOST_IN_A_POOL"],
    probes: ["FAR_LENGTH"],
    pruner: ["SEARCH_TOKENS"],
    training: ["LOGIT_ROWS"],
    verdict: ["OTHER_TEXT_TOKENS"],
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
        self.peaks[stage] = max(self.peaks.get(stage, 0), self.peak / GIGABYTE)
        self.peak = self.now


@pytest.fixture
def model(monkeypatch):
    monkeypatch.setattr(batches, "NOT_ACCELERATORS", ())
    monkeypatch.setattr(groups, "MOST_BYTES_OF_A_GROUP", groups.MOST_BYTES_OF_A_GROUP / SCALE**2)
    monkeypatch.setattr(probes, "COPIED", 2)
    monkeypatch.setattr(probes, "LOOKUP_LENGTH", 6)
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
@torch.no_grad()
def test_each_stage_of_pruning_fits_in_22_gb_as_estimated(model, live, monkeypatch):
    """Each stage runs once, on eight gaps, which is the worst case."""
    monkeypatch.setattr(verdict, "VERDICT_WINDOWS", 1)
    monkeypatch.setattr(healing, "LEARNING_RATE", 1e-2)  # so that three steps show in bfloat16
    removed = list(range(DEPTH // 2 + 1, DEPTH, 2))
    plan = Plan(None, len(removed), AUTO, True, True, None, (), None, heal_tokens=2 * WINDOW)
    loaded = ModelChoice(model, built.TOKENIZER).open()
    source = CalibrationText(built.passages(100, WINDOW), None, PromptOptions(max_tokens=WINDOW), 0)
    calibration = Calibration.draw(loaded, source, plan.default_samples)
    stages = pruner.Pruner(loaded, calibration, Run(progress=live.progress))
    needs = {x.work: x.size for x in estimate.memory_needs(loaded, stages, calibration, plan)}
    repairer = Repairer(stages.runner, calibration.fit[0])
    probe_items = stages.probes.practice(pruner.PROBES_IN_THE_REPAIR, "repair")
    item = ProbeItem.of_text(calibration.fit[0])
    journal = Journal()
    favours_pooling = built.loss_that_favours_pooling(model)

    def loss(without):
        if without == removed:  # the real loss is computed once, for its memory
            ActivationCache.at_start(stages.runner, calibration.held_out).mean_loss(
                loaded.predictor, without
            )
        return favours_pooling()

    with live, Edits() as edits:
        own_text = stages.own_text(plan, journal)
        stages.scorer(plan, journal).with_one_more(removed[:-1], removed[-1:], live.progress)
        verdict.PruningEvaluator(loaded, calibration.fit[:1], "", stages.probes, live.progress)
        windows = [*calibration.fit, *own_text, *(each.ids for each in probe_items)]
        found = repairer.repair(removed, windows, edits, loss_without=loss, progress=live.progress)
        # It is checked on the text that it learns, so that it gains and is merged.
        data = healing.DistillationData([[item]] * 3, [item], [])
        healed = stages.healer(removed, edits).heal(data, journal, live.progress, for_good=False)
        live.progress("merging", 1, 1)
    assert found.pooled == [block - 1 for block in removed]
    assert healed.kept_step > 0
    print(live.peaks)  # which docs/scaling.md quotes
    assert max(live.peaks.values()) < 22
    for stage, work in {"repair": "the repair", "healing": "healing"}.items():
        counted = live.peaks[stage] - live.weights / GIGABYTE
        assert needs[work] / GIGABYTE == pytest.approx(counted, rel=0.25)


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
