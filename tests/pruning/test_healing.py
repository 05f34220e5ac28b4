"""Healing, and several counts in one run."""

import copy
import json
import weakref

import pytest
import torch
from transformers import AutoModelForCausalLM

import structlens_fast as sl
from structlens_fast.lenses import schedule as training
from structlens_fast.models import batches
from structlens_fast.pruning import repair
from structlens_fast.pruning.healing import Adapters, Healer
from structlens_fast.pruning.verdict import PruningEvaluator
from tests import built, tiny
from tests.pruning.test_search import divergence
from tests.test_distributed import (
    loopback,  # noqa: F401
    torchrun,
)

TEXTS = built.passages(48)
SMALL = {"max_tokens": 64, "samples": 8}
HEALED = {"blocks": [1, 2, 4, 5], "heal_tokens": 2000, **SMALL}

pytestmark = pytest.mark.filterwarnings("ignore::structlens_fast.Notice")


def prune(model, **options):
    return sl.prune(model, TEXTS, tokenizer=built.TOKENIZER, **(HEALED | options))


def stop_at(stage, step):
    def progress(now, done, total):
        if (now, done) == (stage, step):
            raise KeyboardInterrupt

    return progress


@pytest.fixture(scope="module")
def healed():
    pruned = prune(built.trained())
    assert pruned.record["healing"]["kept_step"] > 0
    return pruned


@pytest.fixture
def seen(monkeypatch):
    found = {}
    heal, verdict = Healer.heal, PruningEvaluator.verdict

    def note_lessons(healer, lessons, *others, **options):
        found["lessons"] = lessons
        return heal(healer, lessons, *others, **options)

    def note_verdict(judge):
        found["verdict"] = judge.windows
        return verdict(judge)

    monkeypatch.setattr(Healer, "heal", note_lessons)
    monkeypatch.setattr(PruningEvaluator, "verdict", note_verdict)
    return found


def test_the_merged_model_is_the_best_state_against_the_dense_model(seen):
    dense = built.trained()
    # A repair on few windows leaves something for so short a healing to gain.
    repaired = prune(built.trained(), samples=2, heal_tokens=0)
    pruned = prune(built.trained(), samples=2)
    assert pruned.record["pooled_blocks"]
    lessons, record = seen["lessons"], pruned.record["healing"]

    def cost(model):
        text, probes = lessons.held_out_text, lessons.held_out_probes
        return divergence(dense, model, text)[0] + 0.15 * divergence(dense, model, probes)[0]

    costs = record["held_out_cost"]
    assert costs["0"] == pytest.approx(cost(repaired.model), rel=1e-3)
    assert min(costs.values()) == pytest.approx(cost(pruned.model), rel=1e-3)
    assert 2000 <= record["tokens"] < 2400

    def runs(rows):
        return {tuple(row[at : at + 16]) for row in rows for at in range(len(row) - 15)}

    learnt = [item for step in lessons.steps for item in step]
    learnt_text = [item.ids for item in learnt if item.scored[0] == 1]
    assert not runs(learnt_text) & runs(seen["verdict"])
    assert not [x for x in learnt if x in lessons.held_out_text + lessons.held_out_probes]


def test_healing_lowers_the_divergence_on_unseen_text_over_several_seeds():
    def total_kl(**options):
        runs = [prune(built.trained(), samples=2, seed=seed, **options) for seed in (42, 1, 2)]
        return sum(run.record["verdict"]["pruned"]["KL"][0] for run in runs)

    assert total_kl() < 0.9 * total_kl(heal_tokens=0)


@pytest.mark.parametrize(("spoilt_from", "kept"), [(0, {0}), (7, range(1, 8))])
def test_a_run_that_goes_wrong_keeps_its_best_state(monkeypatch, spoilt_from, kept):
    monkeypatch.setattr(
        training.Schedule, "learning_rate", lambda _, n: 1 if n >= spoilt_from else 1e-3
    )
    pruned = prune(built.trained(), repair=False)
    assert pruned.record["healing"]["kept_step"] in kept
    without = prune(built.trained(), repair=False, heal_tokens=0).record["verdict"]["pruned"]["KL"][
        0
    ]
    assert pruned.record["verdict"]["pruned"]["KL"][0] <= without


@pytest.mark.parametrize("family", ["gpt2", "gemma2", "mixtral", "mamba"])
def test_the_result_is_a_plain_model_and_its_checkpoint_is_the_same(family, tmp_path):
    folder = tiny.saved(tmp_path / "dense", family)
    pruned = prune(folder, blocks=[1, 3], heal_tokens=1000, repair=False, out=tmp_path / "out")
    assert pruned.record["healing"]["kept_step"] > 0
    assert not [x for x in pruned.model.modules() if "peft" in type(x).__module__]
    assert all(x.requires_grad and x.grad is None for x in pruned.model.parameters())
    reloaded = AutoModelForCausalLM.from_pretrained(tmp_path / "out")
    torch.testing.assert_close(reloaded.state_dict(), pruned.model.state_dict())


def test_merging_frees_the_weights_of_a_model_that_we_loaded(tmp_path, monkeypatch):
    replaced, merge = [], Adapters.merge

    def watched(adapters, edits, after_each):
        old = [weakref.ref(layer.base_layer.weight) for layer in adapters._layers]
        merge(adapters, edits, after_each)
        replaced.extend(weight() is None for weight in old)

    monkeypatch.setattr(Adapters, "merge", watched)
    prune(built.saved(tmp_path, built.trained()), heal_tokens=500, repair=False)
    assert replaced == [True] * 2 * 7


def test_saving_memory_on_an_accelerator_heals_alike(monkeypatch):
    monkeypatch.setattr(repair, "find_mlp", lambda *_: None)  # batching can change a pool's ranks
    wanted = prune(built.trained()).record
    monkeypatch.setattr(batches, "NOT_ACCELERATORS", ())
    found = prune(built.trained()).record
    assert found["repaired_blocks"]
    costs = wanted["healing"]["held_out_cost"]
    assert found["healing"]["held_out_cost"] == pytest.approx(costs, rel=1e-2)


def test_a_killed_run_leaves_the_model_whole_and_resumes(healed, tmp_path, monkeypatch):
    monkeypatch.setattr(training, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    model = built.trained()
    with pytest.raises(KeyboardInterrupt):
        prune(model, out=tmp_path, progress=stop_at("healing", 6))
    torch.testing.assert_close(model.state_dict(), built.trained().state_dict(), atol=0, rtol=0)
    resumed = prune(model, out=tmp_path, progress=stop_at("healing", 5))
    assert resumed.record == healed.record
    torch.testing.assert_close(resumed.model.state_dict(), healed.model.state_dict())
    assert not list(tmp_path.glob("*.partial"))


def test_two_processes_heal_as_one_does(healed, tmp_path):
    script = f"""
import os, sys, structlens_fast as sl
if os.environ["RANK"] == "1":  # without healing, nothing waits for the other rank
    sl.prune(sys.argv[1], {TEXTS[:2]}, blocks=[1], repair=False)
sl.prune(sys.argv[1], {TEXTS}, out="out", **{HEALED})
"""
    run = torchrun(script, built.saved(tmp_path / "dense", built.trained()), tmp_path)
    assert run.returncode == 0, run.stderr
    shared = AutoModelForCausalLM.from_pretrained(tmp_path / "out").state_dict()
    torch.testing.assert_close(shared, healed.model.state_dict(), atol=2e-4, rtol=0)


def test_a_series_gives_what_each_count_gives_alone_and_resumes(tmp_path):
    options = {"blocks": None, "heal_tokens": 0}
    model = built.trained()
    with pytest.raises(KeyboardInterrupt):
        prune(model, count=[3, 1], out=tmp_path, progress=stop_at("search", 2), **options)
    assert (tmp_path / "without-1/pruning.json").exists()
    pruned = prune(model, count=[3, 1], out=tmp_path, **options)
    assert len(model.model.layers) == 3
    for count, record in zip([1, 3], copy.deepcopy(pruned.series), strict=True):
        alone = prune(built.trained(), count=count, **options)
        del record["tokens_per_second"]
        assert record == alone.record
        saved = AutoModelForCausalLM.from_pretrained(tmp_path / f"without-{count}")
        torch.testing.assert_close(saved.state_dict(), alone.model.state_dict())


def test_the_command_plots_a_series_and_spares_a_figure_that_is_not_ours(cli, tmp_path):
    folder = built.saved(tmp_path / "dense", built.trained())
    (tmp_path / "c.txt").write_text(" ".join(TEXTS))
    command = ["prune", folder, "--calibration", "c.txt", "--count", "1-2", "--out", "p"]
    command += ["--metric", "cka", "--samples", 4, "--max-tokens", 32]
    out, _ = cli(*command, "--json")
    assert [len(record["removed"]) for record in json.loads(out)["series"]] == [1, 2]
    assert "already exists" in cli(*command, status=2)[1]
    assert "Quality against size" in cli(*command, "--overwrite")[0]
    (tmp_path / "p/quality.png").write_text("mine")
    assert "quality.png is in the way" in cli(*command, "--overwrite", status=2)[1]
