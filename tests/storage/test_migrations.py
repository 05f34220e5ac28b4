"""Runs that a release began and did not finish. Never regenerate tests/data/stored/interrupted."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch

import structlens_fast as sl
from structlens_fast.pruning.search import Search
from tests import tiny

STORED = Path(__file__).parents[1] / "data" / "stored"
TEXT = " ".join(f"Line {n} says that {n * n} is a square." for n in range(60))
PRUNING = {"count": 1, "samples": 6, "max_tokens": 32}
LENS = {"steps": 6, "max_tokens": 32, "tokens_per_step": 64, "fit_tokens": 256}

pytestmark = pytest.mark.filterwarnings("ignore::structlens_fast.feedback.Notice")


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED / "interrupted", tmp_path / "copy"))


class Stages(list):
    def __call__(self, stage, done, total):
        self.append((stage, done))

    def steps_of(self, wanted):
        return [done for stage, done in self if stage == wanted]


def manhattan(states):
    return -(states[:, None] - states).abs().sum(-1)


@pytest.mark.parametrize("release", ["edb02a4", "a06dd4a", "3a368c4"])
def test_an_analysis_resumes(release):
    folder = Path(release, "analysis")
    stages = Stages()
    with pytest.raises(FileExistsError, match="select: all there"):  # its CKA has token 0
        sl.analyze("model", tiny.TEXTS, batch_size=1, out=folder)
    sl.analyze("model", tiny.TEXTS, select="all", batch_size=1, out=folder, progress=stages)
    assert stages.steps_of("layers").count(1) == 2  # the missing sample, and one of the stored
    fresh = sl.analyze("model", tiny.TEXTS, batch_size=1)
    for found, wanted in zip(sl.load(folder).samples, fresh.samples, strict=True):
        np.testing.assert_array_equal(found.heads, wanted.heads)


@pytest.mark.parametrize(
    "resume",
    [
        lambda: sl.analyze("model", tiny.TEXTS, select="all", batch_size=1, out="edb02a4/analysis"),
        lambda: sl.analyze("model", tiny.TEXTS, select="all", batch_size=1, out="3a368c4/analysis"),
        lambda: sl.prune("model", TEXT, out="a06dd4a/search", **PRUNING),
        lambda: sl.train_lens("model", TEXT, "a06dd4a/lens", held_out_tokens=64, **LENS),
    ],
)
def test_nothing_resumes_with_other_weights(resume):
    weights = safetensors.torch.load(Path("model/model.safetensors").read_bytes())
    weights["model.layers.0.mlp.down_proj.weight"] *= -2
    safetensors.torch.save_file(weights, "model/model.safetensors")
    with pytest.raises(FileExistsError, match=r"other settings .*the model"):
        resume()


def test_an_analysis_with_its_own_edge_scores_resumes_only_with_those():
    options = {"select": "all", "batch_size": 1, "out": "a06dd4a/edge-scores"}
    with pytest.raises(FileExistsError, match="now gives other heads"):
        sl.analyze("model", tiny.TEXTS, edge_scores=lambda x: -manhattan(x), **options)
    assert len(sl.analyze("model", tiny.TEXTS, edge_scores=manhattan, **options).samples) == 3


def test_a_search_resumes():
    stages = Stages()
    pruned = sl.prune("model", TEXT, out="a06dd4a/search", progress=stages, **PRUNING)
    assert stages.steps_of("the model's own text").count(1) == 1  # which is the verdict's
    assert pruned.record["candidates"][0]["blocks"] == pruned.removed
    assert pruned.record["own_text_tokens"] > 0
    assert not list(Path("a06dd4a/search").glob("*.partial"))


def test_healing_of_version_1_goes_on_from_its_step_and_is_measured_anew():
    stages = Stages()
    options = {"heal_tokens": 1500, **PRUNING}
    healing = sl.prune("model", TEXT, out="a06dd4a/healing", progress=stages, **options).record[
        "healing"
    ]
    assert stages.steps_of("healing")[0] == 3
    released = json.loads((STORED / "v1" / "pruning-with-verdict.json").read_text())["healing"]
    assert healing["held_out_cost"]["0"] < 0.9 * released["held_out_cost"]["0"]  # which had no pool
    assert healing["held_out_cost"][str(healing["kept_step"])] < healing["held_out_cost"]["0"]


def test_healing_goes_on_with_its_blocks_whatever_the_search_now_finds(monkeypatch):
    (healed,) = json.loads((STORED / "v1" / "pruning-with-verdict.json").read_text())["removed"]
    monkeypatch.setattr(Search, "choose", lambda *_: (int(not healed),))
    pruned = sl.prune("model", TEXT, out="a06dd4a/healing", heal_tokens=1500, **PRUNING)
    assert pruned.removed == [healed]


def test_a_series_resumes_with_the_model_that_it_had_saved():
    saved = json.loads(Path("3a368c4/series/without-1/pruning.json").read_text())
    stages = Stages()
    series = sl.prune(
        "model", TEXT, out="3a368c4/series", progress=stages, **PRUNING | {"count": [1, 2]}
    ).series
    assert stages.steps_of("the verdict") == [0, 1]
    for name in saved.keys() - {"files", "card_sha256", "written_by"}:
        assert series[0][name] == saved[name]


def test_healing_resumes_and_ends_as_it_did_in_the_release():
    stages = Stages()
    pruned = sl.prune(
        "model", TEXT, out="3a368c4/healing", heal_tokens=1500, progress=stages, **PRUNING
    )
    assert stages.steps_of("healing")[0] == 3
    released = json.loads((STORED / "v1" / "pruning-with-pooling.json").read_text())
    assert pruned.removed == released["removed"]
    costs = released["healing"]["held_out_cost"]
    assert pruned.record["healing"]["held_out_cost"] == pytest.approx(costs, rel=1e-2)
    assert pruned.record.keys() >= released.keys() - {"files", "card_sha256", "tokens_per_second"}


@pytest.mark.parametrize("release", ["a06dd4a", "3a368c4"])
def test_a_lens_resumes(release):
    stages = Stages()
    scores = sl.train_lens(
        "model", TEXT, f"{release}/lens", held_out_tokens=64, progress=stages, **LENS
    )
    assert stages.steps_of("training") == [3, 4, 5, 6]
    fresh = sl.train_lens("model", TEXT, "fresh", held_out_tokens=64, **LENS)
    assert scores["tuned lens"] == pytest.approx(fresh["tuned lens"], rel=1e-2)


@pytest.mark.parametrize("folder", ["version-2/search", "3a368c4/search"])
def test_a_search_of_version_2_resumes(folder):
    stages = Stages()
    pruned = sl.prune("model", TEXT, out=folder, progress=stages, **PRUNING)
    assert stages.steps_of("the model's own text").count(1) == 1  # which is the verdict's
    fresh = sl.prune("model", TEXT, **PRUNING)
    assert pruned.removed == fresh.removed
    assert pruned.record["held_out_loss"] == pytest.approx(fresh.record["held_out_loss"], rel=1e-3)


def test_a_lens_resumes_in_its_second_group_of_layers():
    stages = Stages()
    options = {"held_out_tokens": 64, **LENS}
    scores = sl.train_lens("model", TEXT, "version-2/lens", progress=stages, **options)
    assert stages.steps_of("layers of the lens")[0] == 2
    fresh = sl.train_lens("model", TEXT, "fresh", **options)
    assert scores["tuned lens"] == pytest.approx(fresh["tuned lens"], rel=1e-2)
