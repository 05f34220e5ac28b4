"""`evaluate` and `compare` on models whose scores, and so whose p-values, are known."""

import json
import math

import pytest
import torch

import structlens_fast as sl
from structlens_fast.data.items import Question, Summary
from structlens_fast.evaluation.probes import ProbeItem, Probes
from structlens_fast.pruning.repair import Repairer
from tests import built, tiny
from tests.references.models import mean_loss, overwritten, permutation_p, summed_loss

ANSWERS = [0] * 9 + [1] + [2] * 4
QUESTIONS = sl.Corpus(
    "q", [Question(f"Is it {i}?", tuple("xyz"), a) for i, a in enumerate(ANSWERS)]
)
TEXTS = [text[: 20 + 3 * index] for index, text in enumerate(built.passages(12))]


def evaluate(models, data, **options):
    return sl.evaluate(models, data, tokenizer=built.TOKENIZER, **options)


def mcnemar(gained, lost):
    tail = sum(math.comb(gained + lost, k) for k in range(min(gained, lost) + 1))
    return 2 * tail / 2 ** (gained + lost)


def perplexity_p(baseline, model):
    losses = [[summed_loss(each, text) for text in TEXTS] for each in (baseline, model)]
    return permutation_p(*losses)


def test_each_models_accuracy_is_tested_against_the_first_models():
    result = evaluate([built.always_says(f" {label}") for label in "ABC"], QUESTIONS, shots=0)
    scores = [score for score in result.scores if score.measure == "accuracy"]
    assert [(s.model["row"], s.data, s.items) for s in scores] == [(i, "q", 14) for i in range(3)]
    assert [score.value for score in scores] == pytest.approx([9 / 14, 1 / 14, 4 / 14])
    assert scores[0].p_value is None
    assert [s.p_value for s in scores[1:]] == pytest.approx([mcnemar(1, 9), mcnemar(4, 9)])
    rows = sl.build_report(result).tables["results"].rows
    assert [row[1] for row in rows] == ["0.6429", "0.0714*", "0.2857"]


def test_a_label_without_its_space_is_still_the_answer():
    assert evaluate(built.always_says("C"), QUESTIONS, shots=0).scores[0].value == 4 / 14


def test_perplexity_is_per_token_and_tested_against_the_first_models():
    dense = built.trained()
    models = [overwritten(dense, [3]), overwritten(dense, [0]), overwritten(dense, [4])]
    scores = evaluate(models, sl.Corpus("t", TEXTS)).scores
    expected = [math.exp(mean_loss(model, TEXTS)) for model in models]
    assert [score.value for score in scores] == pytest.approx(expected, rel=1e-5)
    p_values = [perplexity_p(models[0], model) for model in models[1:]]
    assert [score.p_value for score in scores[1:]] == pytest.approx(p_values, abs=0.02)


@pytest.mark.parametrize(
    ("items", "models", "is_cautioned"),
    [(2, 2, True), (5, 2, True), (6, 2, False), (2, 1, False)],
)
def test_a_test_over_few_items_comes_with_a_caution(items, models, is_cautioned):
    corpus = sl.Corpus("t", [f"Text number {number}." for number in range(items)])
    result = evaluate([built.always_says(f" {label}") for label in "AB"[:models]], corpus)
    tables = sl.build_report(result).tables
    for name in ("results", "scores"):
        assert ("fewer than 6 items" in tables[name].note) == is_cautioned


def test_rouge_is_the_mean_over_documents_and_tested_in_pairs():
    references = ["a a", "a b", "a c c c", "b", "b b", "a"]
    corpus = sl.Corpus("s", [Summary("News.", (text,)) for text in references])
    result = evaluate([built.always_says(" A"), built.always_says(" B")], corpus, max_new_tokens=2)
    first, second = [1, 1 / 2, 1 / 3, 0, 0, 2 / 3], [0, 1 / 2, 0, 2 / 3, 1, 0]
    scores = [score for score in result.scores if score.measure == "rouge_l"]
    assert [score.value for score in scores] == pytest.approx([sum(first) / 6, sum(second) / 6])
    assert scores[1].p_value == pytest.approx(permutation_p(first, second), abs=0.02)


def test_a_long_document_loses_its_middle_and_the_reference_is_what_is_scored():
    model = built.trained()
    corpus = sl.Corpus("s", [Summary("long news " * 30, ("the gist of it all",))])
    with pytest.warns(sl.Notice, match="1 of 1 documents lost their middle to fit 50 tokens"):
        (record,) = evaluate(model, corpus, max_tokens=50, max_new_tokens=10).records
    (prompt,) = sl.prompts_of(corpus)
    read = prompt[:20] + prompt[-20:]
    expected = summed_loss(model, read + " the gist ") - summed_loss(model, read)
    assert (record["tokens"][0], record["loss"][0]) == (10, pytest.approx(expected, rel=1e-4))


def test_a_long_prompt_loses_its_start():
    model = built.trained()
    corpus = sl.Corpus("q", [Question("is it so or is it not?", ("x", "y"), 1)])
    with pytest.warns(sl.Notice, match="1 of 1 prompts lost their start to fit 30 tokens"):
        (record,) = evaluate(model, corpus, shots=0, max_tokens=30).records
    (prompt,) = sl.prompts_of(corpus, shots=0)
    expected = summed_loss(model, prompt[-29:] + " B")
    assert (record["tokens"][0], record["loss"][0]) == (29, pytest.approx(expected, rel=1e-4))


def test_samples_bounds_every_kind_of_data():
    summaries = sl.Corpus("s", [Summary(text, ("a",)) for text in TEXTS])
    data = [sl.Corpus("t", TEXTS), QUESTIONS, summaries]
    scores = evaluate(built.trained(), data, samples=3, shots=0, max_new_tokens=1).scores
    assert [(score.data, score.items) for score in scores] == [(name, 3) for name in "tqqss"]


def test_compare_scores_each_pruning_against_the_first_of_its_ratio(cli, tmp_path):
    dense = built.trained()
    (tmp_path / "t.json").write_text(json.dumps(TEXTS))
    data = ["--calibration", "t.json", "--calibration-samples", 12, "--data", "t.json"]
    plans = ["--ratio", "0.2,0.5", "--metric", "cos-base,cka,edge-edit", "--repair"]
    output, _ = cli("compare", built.saved("dense", dense), *data, *plans, "--json")
    dense_row, *rows = json.loads(output)["scores"]
    _, *cells = json.loads(output)["results"]
    assert dense_row["value"] == pytest.approx(math.exp(mean_loss(dense, TEXTS)), rel=1e-5)

    stars = []
    for count in (1, 3):
        baseline = None
        for repair in (False, True):
            for metric in ("cos-base", "cka", "edge-edit"):
                options = {"count": count, "metric": metric, "repair": repair, "samples": 12}
                pruned = sl.prune(built.trained(), TEXTS, tokenizer=built.TOKENIZER, **options)
                row = rows.pop(0)
                cell = cells.pop(0)
                was_repaired = bool(pruned.record["repaired_blocks"])
                assert row["model"] == (f"{metric} + repair" if was_repaired else metric)
                assert row["removed"] == " ".join(map(str, pruned.removed))
                assert cell["ratio"] == f"{count / 6:.1%}"
                perplexity = math.exp(mean_loss(pruned.model, TEXTS))
                assert row["value"] == pytest.approx(perplexity, rel=1e-4)
                if baseline is None:
                    baseline = pruned.model
                    assert row["p"] is None
                    continue
                assert row["p"] == pytest.approx(perplexity_p(baseline, pruned.model), abs=0.02)
                stars.append(cell["t.json perplexity"].endswith("*"))
                assert stars[-1] == (row["p"] < 0.05)
    assert set(stars) == {True, False}


@torch.no_grad()
def test_kl_and_agreement_are_from_the_first_model(tmp_path):
    first, second = built.trained(), built.silence(built.trained(), [1, 2])
    texts = built.passages(3)
    ids = torch.cat([built.ids_of(text) for text in texts])
    p, q = (model(ids).logits[:, :-1].log_softmax(-1) for model in (first, second))
    options = {"tokenizer": built.TOKENIZER, "kl": True, "out": tmp_path}
    sl.evaluate([first, second], sl.Corpus("c", texts), **options)
    found = {(x.model["row"], x.measure): x.value for x in sl.load(tmp_path).scores}
    assert (found[0, "kl"], found[0, "agreement"]) == (0, 1)
    assert found[1, "kl"] == pytest.approx(float((p.exp() * (p - q)).sum(-1).mean()), rel=1e-4)
    assert found[1, "agreement"] == pytest.approx((p.argmax(-1) == q.argmax(-1)).double().mean())
    assert found[1, "perplexity"] == pytest.approx(
        second(ids, labels=ids).loss.exp().item(), rel=1e-4
    )
    with pytest.raises(ValueError, match="KL needs one vocabulary"):
        sl.evaluate(
            [first, tiny.model(vocab_size=300)], sl.Corpus("c", texts), **options | {"out": None}
        )


def test_a_probe_scores_the_share_of_tokens_right(monkeypatch):
    seven, other = built.token("7"), built.token("x")
    items = [
        ProbeItem([other, seven, seven], [1, 2]),
        ProbeItem([seven, other, seven, other], [1, 2, 3]),
    ]
    monkeypatch.setattr(Probes, "draw", lambda *_: items)
    models = [built.always_says("7"), built.always_says("x")]
    result = sl.evaluate(models, sl.Corpus("c", ["abc"]), tokenizer=built.TOKENIZER, probes=True)
    found = [(x.measure, x.value) for x in result.scores if x.data == "copying"]
    assert found == [("tokens_right", 3 / 5), ("tokens_right", 2 / 5)]
    assert "recalling a code (share right)" in sl.build_report(result).tables["results"].columns


def test_compare_does_not_repair_unasked(cli, tmp_path):
    (tmp_path / "t.json").write_text(json.dumps(TEXTS))
    data = ["--calibration", "t.json", "--calibration-samples", 12, "--data", "t.json"]
    plan = ["--ratio", "0.5", "--metric", "cos-base"]
    output, _ = cli("compare", built.saved("dense", built.trained()), *data, *plan, "--json")
    _, row = json.loads(output)["scores"]
    plain = overwritten(built.trained(), [int(block) for block in row["removed"].split()])
    assert row["model"] == "cos-base"
    assert row["value"] == pytest.approx(math.exp(mean_loss(plain, TEXTS)), rel=1e-4)


def test_a_wrong_answers_tokens_count_as_a_right_ones_do():
    corpus = sl.Corpus("q", [Question("Is it?", ("x", "y"), 1)])
    models = [built.always_says(" A"), built.always_says(" B")]
    wrong, right = evaluate(models, corpus, shots=0).records
    assert (wrong["accuracy"][0], right["accuracy"][0]) == (0, 1)
    assert wrong["tokens"][0] == right["tokens"][0]


def test_kl_is_for_texts_and_leaves_questions_as_they_are():
    models = [built.always_says(" A"), built.always_says(" B")]
    scores = evaluate(models, [sl.Corpus("t", TEXTS), QUESTIONS], shots=0, kl=True).scores
    assert {score.data for score in scores if score.measure == "kl"} == {"t"}
    assert [s.value for s in scores if s.measure == "accuracy"] == pytest.approx([9 / 14, 1 / 14])


def test_questions_on_one_passage_are_tested_together():
    questions = [
        Question(f"Number {number}?", ("x", "y"), 0, context=f"Passage {number % 2}.")
        for number in range(12)
    ]
    models = [built.always_says(" A"), built.always_says(" B")]
    scores = evaluate(models, sl.Corpus("q", questions), shots=0).scores
    assert [score.p_value for score in scores if score.measure == "accuracy"] == [None, 0.5]


def test_compare_scores_an_equal_set_of_blocks_once(cli, tmp_path):
    model = built.trained()
    built.silence(model, [2])
    (tmp_path / "t.json").write_text(json.dumps(TEXTS))
    data = ["--calibration", "t.json", "--data", "t.json", "--out", "compared"]
    plans = ["--ratio", "0.2", "--metric", "cos-base,edge-edit"]
    output, _ = cli("compare", built.saved("dense", model), *data, *plans, "--json")
    assert [row["removed"] for row in json.loads(output)["scores"][1:]] == ["2", "2"]
    assert sorted(path.name for path in (tmp_path / "compared/parts").iterdir()) == ["0-0", "1-0"]


def test_compare_repairs_an_equal_set_of_blocks_once(cli, tmp_path, monkeypatch):
    repaired, repair = [], Repairer.repair

    def noted(repairer, removed, *others, **options):
        repaired.append(removed)
        return repair(repairer, removed, *others, **options)

    monkeypatch.setattr(Repairer, "repair", noted)
    monkeypatch.setattr("structlens_fast.pruning.search.least_influential", lambda *_: [1])
    (tmp_path / "t.json").write_text(json.dumps(built.passages(12)))
    data = ["--calibration", "t.json", "--data", "t.json", "--out", "compared"]
    plans = ["--ratio", "0.2", "--metric", "cos-base,edge-edit", "--repair"]
    output, _ = cli("compare", built.saved("dense", built.trained()), *data, *plans, "--json")
    assert repaired == [[1]]
    names = [row["model"] for row in json.loads(output)["scores"]]
    assert names[3:] == ["cos-base + repair", "edge-edit + repair"]
