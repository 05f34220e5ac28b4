"""The dry run, and the refusal of a run that cannot fit."""

import json
import os

import pytest

import structlens_fast as sl
from structlens_fast.models import memory
from tests import built

TEXT = " ".join(built.passages(40))
SMALL = {"max_tokens": 64, "samples": 8}
FLAGS = ["--calibration", "text.txt", "--max-tokens", 64, "--samples", 8]

pytestmark = pytest.mark.filterwarnings("ignore::structlens_fast.Notice")


@pytest.fixture
def folder(cli, tmp_path):
    (tmp_path / "text.txt").write_text(TEXT)
    return built.saved(tmp_path / "model", built.silence(built.trained(), [3]))


def test_a_dry_run_writes_nothing_and_measures_what_the_search_does(cli, folder):
    out, _ = cli("prune", folder, *FLAGS, "--keep", 0, "--dry-run", "--out", "new", "--json")
    assert sorted(os.listdir()) == ["model", "text.txt"]
    advice = json.loads(out)
    searched = sl.prune(folder, TEXT, count=1, keep=[0], **SMALL).record["influence"]
    influence = sl.prune(folder, TEXT, count=1, metric="cos-base", **SMALL).record["influence"]
    assert [found["block"] for found in advice["blocks"]] == [1, 2, 3, 4, 5]
    for found in advice["blocks"]:
        block = found["block"]
        cost = searched["kl"][block] + searched["recall_kl"][block]
        cost += 0.15 * searched["probe_kl"][block]
        assert found["cost"] == pytest.approx(cost, abs=1e-6)
        assert found["influence"]["cos-base"] == pytest.approx(
            influence["cos-base"][block], abs=1e-6
        )
    assert advice["counts"] == [2]
    assert "minutes" not in advice
    assert advice["gigabytes"]["weights"] == 4 * built.trained().num_parameters() / 1e9


def test_a_dry_run_prints_the_cheapest_block_first(cli, folder):
    out, _ = cli("prune", folder, *FLAGS, "--count", "1,3", "--dry-run")
    lines = [line.split() for line in out.splitlines()]
    assert lines[1][-len(sl.METRICS) :] == list(sl.METRICS)
    assert lines[3][0] == "3"
    assert ["blocks", "to", "remove", "1", "3"] in lines


def test_a_real_run_needs_a_folder(cli, folder):
    _, err = cli("prune", folder, *FLAGS, "--count", 1, status=2)
    assert "give --out" in err


@pytest.mark.pretrained
def test_a_dry_run_names_the_ability_that_a_block_carries(cli, folder):
    flags = ["--calibration", "text.txt", "--max-tokens", 32, "--samples", 2, "--keep", "1-4"]
    flags += ["--count", 1, "--no-repair", "--no-own-text", "--dry-run", "--json"]
    first, last = json.loads(cli("prune", "distilbert/distilgpt2", *flags)[0])["blocks"]
    assert "copying" in first["lost"]
    assert "copying" not in last["lost"]


def test_what_cannot_fit_is_refused_before_the_work(monkeypatch, tmp_path):
    seen = []
    options = {"tokenizer": built.TOKENIZER, "progress": lambda *call: seen.append(call)}
    monkeypatch.setattr(memory, "room_beside", lambda model: 1e6)
    with pytest.raises(ValueError, match=r"the repair needs about .* 0.001 GB; .*--no-repair"):
        sl.prune(
            built.trained(),
            " ".join(map(str, range(3000))),
            blocks=[2],
            own_text=False,
            max_tokens=64,
            **options,
        )
    monkeypatch.setattr(memory, "room_beside", lambda model: 1e3)
    with pytest.raises(ValueError, match=r"training a lens needs about .*--max-tokens"):
        sl.train_lens(built.trained(), TEXT, tmp_path / "lens", max_tokens=32, **options)
    assert not seen
    assert not list(tmp_path.iterdir())
