"""What a user waits for: the default command, and a report."""

import dataclasses
import itertools
import subprocess
import sys

import pytest

import structlens_fast as sl
from benchmarks.conftest import MODEL
from structlens_fast.data.texts import sample_text

LOAD_AND_RUN = """
import sys, torch
from transformers import AutoModel, AutoTokenizer
ids = AutoTokenizer.from_pretrained(sys.argv[1])(sys.stdin.read(), return_tensors="pt")
with torch.no_grad():
    print(AutoModel.from_pretrained(sys.argv[1], dtype=torch.float32)(**ids)[0].shape[1])
"""


def python(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


@pytest.mark.parametrize("who", ["ours", "loading and one pass"])
def test_default_command(measure, loaded, who, tmp_path):
    tokens = len(loaded.tokenizer(sample_text())["input_ids"])
    case, folders = "the default command", (tmp_path / str(run) for run in itertools.count())
    if who == "ours":
        command = ["-m", "structlens_fast", "analyze", MODEL, "--out"]
        measure(case, who, lambda: python(*command, next(folders)))
        assert sl.load(tmp_path / "0").samples[0].heads.shape == (31, tokens)
    else:
        found = measure(case, who, lambda: python("-c", LOAD_AND_RUN, MODEL, input=sample_text()))
        assert int(found) == tokens


@pytest.fixture(scope="module")
def analysis(loaded, ids):
    texts = [loaded.tokenizer.decode(ids[at : at + 64]) for at in range(0, 200 * 64, 64)]
    return sl.analyze(loaded.model, sl.Corpus("windows", texts), tokenizer=loaded.tokenizer)


@pytest.mark.parametrize(("who", "samples"), [("ours", 20), ("ours, of 200", 200)])
def test_report(measure, analysis, who, samples, tmp_path):
    part = dataclasses.replace(analysis, samples=analysis.samples[:samples])

    def write():
        report = sl.build_report(part)
        report.save(tmp_path, overwrite=True)
        return report

    report = measure("the report of 20 samples", who, write)
    assert len(report.tables["consistency"].rows) == 3 * len(sl.METRICS)
    assert len(list((tmp_path / "trees").glob("*.json"))) == samples
