"""Only files that we recorded are replaced, and no run is lost at its last step."""

import csv
import io
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import structlens_fast as sl
from structlens_fast.about import LISTING
from structlens_fast.cli import main
from structlens_fast.report.tables import Table, table_csv
from tests import tiny

STORED = Path(__file__).parents[1] / "data" / "stored" / "v1"


@pytest.mark.parametrize("name", ["report.html", "tables/scores.csv"])
def test_a_users_file_with_one_of_our_names_stays(tmp_path, name):
    result = sl.load(STORED / "evaluation")
    result.save(tmp_path)
    (tmp_path / "tables").mkdir()
    (tmp_path / name).write_text("mine")
    result.save(tmp_path, overwrite=True)
    with pytest.raises(FileExistsError, match="did not write it"):
        sl.build_report(result).save(tmp_path, overwrite=True)
    assert (tmp_path / name).read_text() == "mine"


@pytest.mark.parametrize("has_listing", [True, False])
def test_our_own_report_is_replaced(tmp_path, has_listing):
    folder = shutil.copytree(STORED / "evaluation", tmp_path / "results")
    result = sl.load(folder)
    for replace in (sl.build_report(result).save, result.save):
        sl.build_report(result).save(folder, overwrite=True)
        if not has_listing:  # as the releases wrote it
            (folder / LISTING).unlink()
            (folder / "tables" / "differences.csv").unlink()
        replace(folder, overwrite=True)
    assert sorted(path.name for path in folder.iterdir()) == [LISTING, "manifest.json", "samples"]


def test_a_series_resumes_after_a_stop_between_a_save_and_its_entry(tmp_path, monkeypatch):
    save = sl.Pruned.save

    def save_and_stop(*arguments, **options):
        save(*arguments, **options)
        monkeypatch.undo()
        raise KeyboardInterrupt

    def prune():
        options = {"metric": "cos-base", "repair": False, "tokenizer": tiny.tokenizer()}
        return sl.prune(tiny.model(), tiny.TEXTS, count=[1, 2], out=tmp_path, **options)

    monkeypatch.setattr(sl.Pruned, "save", save_and_stop)
    with pytest.raises(KeyboardInterrupt):
        prune()
    assert [len(record["removed"]) for record in prune().series] == [1, 2]


def test_a_full_temporary_folder_costs_only_cka(monkeypatch):
    def fail(*_):
        raise OSError("no room")

    monkeypatch.setattr(np, "save", fail)
    models = [tiny.model(), tiny.model("gpt2")]
    with pytest.warns(sl.Notice, match="CKA is left out: cannot write"):
        found = sl.diff(*models, texts=tiny.TEXTS, tokenizer=tiny.tokenizer(), controls=None)
    assert list(found.similarity) == ["tree-edit", "edge-edit"]


def test_a_read_only_working_folder_is_refused_before_any_model_loads(cli, monkeypatch):
    monkeypatch.setattr(os, "access", lambda *_: False)
    _, err = cli("diff", "./absent", "./missing", status=2)
    assert "not a writable folder" in err


def test_a_carriage_return_stays_in_its_cell():
    text = table_csv(Table("", ["id"], [["a\r=1"]]))
    assert list(csv.reader(io.StringIO(text, newline=""))) == [["id"], ["a\r=1"]]


def test_an_output_that_lacks_a_character(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding="cp1252"))
    assert main(["check", tiny.saved(tmp_path / "河")]) == 0
    sys.stdout.flush()
    assert b"\\u6cb3" in sys.stdout.buffer.getvalue()


def test_the_advice_on_memory_names_the_commands_own_flags(cli, monkeypatch):
    def fail(*_, **__):
        raise torch.OutOfMemoryError

    monkeypatch.setattr("structlens_fast.cli.output.call", fail)
    _, err = cli("diff", "a", "b", status=2)
    assert err.endswith("lower --words or --dtype\n")
