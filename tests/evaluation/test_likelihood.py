"""Accuracy by likelihood, against one whole forward pass for each option."""

import json
import random

import numpy as np
import pytest
import torch

import structlens_fast as sl
from structlens_fast.stats import mean_interval
from tests import built, tiny

pytestmark = pytest.mark.filterwarnings("ignore::structlens_fast.Notice")


def rows(count=24):
    rng = random.Random(0)

    def word():
        return "".join(rng.choices("abcdé", k=rng.randint(1, 6)))

    return [
        {
            "question": f"{word()} {number}?",
            "choices": [f"{word()}{option}" for option in range(rng.randint(2, 5))],
            "answer": number % 2,
        }
        for number in range(count)
    ]


@pytest.fixture
def questions(tmp_path):
    path = tmp_path / "questions.jsonl"
    path.write_text("".join(json.dumps(row) + "\n" for row in rows()))
    return path


@torch.no_grad()
def plain(model, row):
    """Return the option that is picked, and the loss of the right one."""
    start = built.TOKENIZER(f"Question: {row['question']}\nAnswer:").input_ids
    losses = []
    for option in row["choices"]:
        ids = built.TOKENIZER(f" {option}").input_ids
        logits = model(torch.tensor([start + ids])).logits[0, len(start) - 1 : -1]
        losses.append(-logits.log_softmax(-1)[range(len(ids)), ids].sum().item())
    per_character = [loss / len(x) for loss, x in zip(losses, row["choices"], strict=True)]
    return np.argmin(per_character), losses[row["answer"]]


@pytest.mark.parametrize("family", ["llama", "gemma2", "gpt2", "mamba", "jamba"])
def test_the_likeliest_option_per_character_is_picked(family, questions):
    model = tiny.model(family)
    found = sl.evaluate(model, questions, tokenizer=built.TOKENIZER, scoring="likelihood")
    table = found.to_pandas()
    picked, losses = zip(*(plain(model, row) for row in rows()), strict=True)
    assert table.picked.tolist() == list(picked)
    assert table.accuracy.tolist() == [x == number % 2 for number, x in enumerate(picked)]
    np.testing.assert_allclose(table.loss, losses, rtol=1e-4)


def test_a_question_is_read_once_for_all_its_options(questions):
    model = tiny.model()
    read = []
    model.model.embed_tokens.register_forward_pre_hook(lambda _, ids: read.extend(ids[0].tolist()))
    sl.evaluate(model, questions, tokenizer=built.TOKENIZER, scoring="likelihood")
    assert sum(row.startswith("Question:") for row in built.TOKENIZER.batch_decode(read)) == 24


def test_a_difference_has_a_paired_interval(questions):
    models = [tiny.model(), built.trained()]
    result = sl.evaluate(models, questions, tokenizer=built.TOKENIZER, scoring="likelihood")
    first, second = (x for x in result.scores if x.measure == "accuracy")
    right = [[plain(model, row)[0] == row["answer"] for row in rows()] for model in models]
    assert first.difference is None
    assert second.difference == pytest.approx(
        mean_interval(np.diff(np.array(right, float), axis=0)[0])
    )


def test_compare_scores_by_likelihood(cli, tmp_path, questions):
    (tmp_path / "text.txt").write_text(" ".join(built.passages(40)))
    model = built.saved(tmp_path / "model", built.trained())
    flags = ["--calibration", "text.txt", "--data", questions, "--ratio", 0.2]
    out, _ = cli("compare", model, *flags, "--scoring", "likelihood", "--out", "compared")
    assert "Differences from the baseline" in out
    dense = next(x for x in sl.load("compared").scores if x.measure == "accuracy")
    right = [plain(built.trained(), row)[0] == row["answer"] for row in rows()]
    assert dense.value == pytest.approx(np.mean(right))


def test_shots_and_unknown_scorings_are_refused(questions):
    options = {"tokenizer": built.TOKENIZER}
    with pytest.raises(ValueError, match="takes no shots"):
        sl.evaluate(tiny.model(), questions, scoring="likelihood", shots=2, **options)
    with pytest.raises(ValueError, match="scoring"):
        sl.evaluate(tiny.model(), questions, scoring="best", **options)
