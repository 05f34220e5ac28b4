import json

import numpy as np
import pytest
import torch
from scipy import stats

import structlens_fast as sl
from structlens_fast.data.corpus import Corpus
from structlens_fast.data.items import Question, Summary
from structlens_fast.data.prompts import few_shot_prompts
from structlens_fast.evaluation.summaries import rouge_l
from structlens_fast.stats import correlation, paired_test
from tests import tiny
from tests.built import TOKENIZER, ids_of
from tests.references.models import overwritten

ITEMS = [Question(f"Is it {i * i}?", ("yes", "no"), i % 3 % 2) for i in range(8)]
QUESTIONS = Corpus("q", ITEMS[2:], ITEMS[:2])


def test_statistics(rng):
    a, b = np.repeat([1, 1, 0, 0], [5, 1, 7, 3]), np.repeat([1, 0, 1, 0], [5, 1, 7, 3])
    assert paired_test(a, b, 0) == pytest.approx(2 * (1 + 8) / 2**8)
    assert paired_test(a, a, 0) == 1
    x, y = rng.normal(size=(2, 400))
    y += 0.1 - (y - x).mean()
    assert paired_test(x, y, 0) == pytest.approx(stats.ttest_rel(x, y).pvalue, abs=0.02)
    assert correlation([1, 2, 3], [5, 5, 5]) == (None, None)


def test_rouge_in_english_and_chinese():
    assert rouge_l("The cat sat down.", ["x", "the cat lay down here"]) == pytest.approx(2 * 3 / 9)
    assert rouge_l("我们喜欢北京。", ["我们喜欢上海"]) == pytest.approx(2 / 3)


def test_perplexity_equals_the_models_own_loss():
    model, ids = tiny.model(), ids_of(tiny.TEXTS[0])
    (score,) = sl.evaluate(
        model, Corpus("t", tiny.TEXTS[:1]), tokenizer=TOKENIZER, max_tokens=22
    ).scores
    windows = ids.reshape(2, 22)
    assert score.value == pytest.approx(model(windows, labels=windows).loss.exp().item(), rel=1e-5)


@pytest.mark.parametrize("family", ["llama", "gemma2", "gpt2", "mamba", "jamba"])
@torch.no_grad()
def test_a_cached_prefix_gives_the_uncached_scores(family):
    model, letter_a = tiny.model(family), TOKENIZER(" A").input_ids[0]
    favour_a = 30 * (torch.arange(tiny.VOCABULARY) == letter_a)
    model.lm_head.register_forward_hook(lambda _, __, logits: logits + favour_a)
    (record,) = sl.evaluate(model, QUESTIONS, tokenizer=TOKENIZER, shots=2).records
    assert record["accuracy"].tolist() == [question.answer == 0 for question in ITEMS[2:]]
    for prompt, loss in zip(few_shot_prompts(QUESTIONS, 2, None, 42), record["loss"], strict=True):
        ids, start = (
            ids_of(f"{prompt.text} {'AB'[prompt.question.answer]}"),
            ids_of(prompt.prefix).shape[1],
        )
        losses = torch.nn.functional.cross_entropy(
            model(ids).logits[0, :-1], ids[0, 1:], reduction="none"
        )
        assert loss == pytest.approx(losses[start - 1 :].sum().item(), rel=1e-4)


def test_a_summary_is_the_greedy_one():
    model, item = tiny.model(), Summary("News.", ("?",))
    prompt = ids_of(sl.prompts_of(Corpus("s", [item]))[0])
    written = TOKENIZER.decode(model.generate(prompt, max_new_tokens=30)[0, prompt.shape[1] :])
    corpus = Corpus("s", [Summary("News.", (written,))])
    assert sl.evaluate(model, corpus, tokenizer=TOKENIZER, max_new_tokens=30).scores[0].value == 1


@pytest.mark.parametrize("new_tokens", [1, 4])
@pytest.mark.parametrize(
    "family", ["llama", "gemma2", "gpt2", "bloom", "mamba", "gemma3n_text", "gemma4_text"]
)
@torch.no_grad()
def test_confidence_equals_generating_without_each_block(family, new_tokens):
    model = tiny.model(family, **({"num_kv_shared_layers": 2} if family == "gemma4_text" else {}))

    def confidence(blocks):
        options = {
            "output_logits": True,
            "return_dict_in_generate": True,
            "max_new_tokens": new_tokens,
        }
        logits = overwritten(model, blocks).generate(ids_of(tiny.TEXTS[0]), **options).logits
        return torch.cat(logits).softmax(-1).amax(-1).mean().item()

    result = sl.confidence(model, tiny.TEXTS[0], tokenizer=TOKENIZER, max_new_tokens=new_tokens)
    expected = [confidence([]) - confidence([block]) for block in range(tiny.DEPTH)]
    np.testing.assert_allclose(result.degradation[0], expected, atol=1e-5)
    pearson = stats.pearsonr(result.influence["cos-base"], result.degradation[0])
    assert result.correlations()["cos-base"].pearson == pytest.approx(pearson.statistic)


def test_confidence_does_not_repeat_earlier_blocks():
    model, prompt_passes = tiny.model(), []
    for index, block in enumerate(model.model.layers):
        block.mlp.register_forward_hook(
            lambda _, x, __, i=index: prompt_passes.extend([i] * (x[0].shape[1] == 44))
        )
    sl.confidence(model, tiny.TEXTS[0], tokenizer=TOKENIZER, max_new_tokens=3)
    assert np.bincount(prompt_passes).tolist() == [1, 2, 3, 4, 5, 6]


def test_the_commands(cli, model_folder, tmp_path):
    (tmp_path / "t.txt").write_text(" ".join(tiny.TEXTS * 9))
    (tmp_path / "q.csv").write_text("".join(f"Is it {i}?,yes,no,A\n" for i in range(4)))
    (tmp_path / "s.jsonl").write_text('{"document": "Long news.", "summary": "News."}')
    data = ["--data", "t.txt", "q.csv", "s.jsonl", "--max-new-tokens", 3, "--shots", 0]
    scores = json.loads(
        cli("evaluate", model_folder, model_folder, *data, "--json", "--out", "e")[0]
    )["scores"]
    assert [score["p"] for score in scores] == [None] * 5 + [1, 1, 1, None, None]
    assert [score.value for score in sl.load("e").scores] == [score["value"] for score in scores]
    out, _ = cli("compare", model_folder, "--calibration", "t.txt", "--ratio", 0.34, *data)
    scores, differences = out.split("Differences from the baseline")
    assert scores.count("33.3%") == 10
    assert differences.count("33.3%") == 4 * 3  # the other metrics, on what has enough items
    assert "ROUGE-L F1" in out
    assert "Spearman" in cli("confidence", model_folder, "--data", "q.csv", "--out", "c")[0]
    assert sl.load("c").degradation.shape == (4, 6)
