"""The search, its controls and the verdict, on models whose answers are known."""

import copy
import json

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

import structlens_fast as sl
from structlens_fast.data.texts import bundled_text
from structlens_fast.evaluation.partial_forward import BlockRunner
from structlens_fast.evaluation.probes import PRACTISED, UNSEEN, ProbeItem, Probes
from structlens_fast.feedback import no_progress
from structlens_fast.models.loading import ModelChoice
from structlens_fast.pruning.candidates import CandidateScore, CandidateScorer, SearchData
from structlens_fast.pruning.journal import Journal
from structlens_fast.pruning.repair import Repairer
from structlens_fast.pruning.search import Rules, Search
from structlens_fast.pruning.stand_ins import fit_stand_ins
from structlens_fast.pruning.verdict import PruningEvaluator
from tests import built, tiny
from tests.references.models import layers_of, mean_loss, overwritten, ridge

TEXTS = built.passages(30)
# Tokens that no text has, but the probes do.
RARE = list(range(130, 190))

pytestmark = pytest.mark.filterwarnings("ignore::structlens_fast.Notice")


def prune(model, texts=TEXTS, **options):
    options = {"tokenizer": built.TOKENIZER, "max_tokens": 64, "samples": 8, **options}
    return sl.prune(model, texts, **options)


@torch.no_grad()
def divergence(dense, model, items):
    """The mean KL over the items' scored tokens, and the share with the same top token."""
    wanted, found = (
        torch.cat([m(torch.tensor([x.ids])).logits[0, np.array(x.scored) - 1] for x in items])
        for m in (dense, model)
    )
    kl = (wanted.softmax(-1) * (wanted.log_softmax(-1) - found.log_softmax(-1))).sum(-1)
    return float(kl.mean()), float((wanted.argmax(-1) == found.argmax(-1)).float().mean())


@torch.no_grad()
def recall_items(dense, items):
    """Keep the places where the dense model is sure of a token that is neither common nor seen."""
    found = []
    for ids, scored in items:
        probabilities, tokens = dense(torch.tensor([ids])).logits[0].softmax(-1).max(-1)
        sure = [at for at in scored if probabilities[at - 1] > 0.25]
        rare = [at for at in sure if tokens[at - 1] >= 0.02 * dense.config.vocab_size]
        found.append(ProbeItem(ids, [at for at in rare if tokens[at - 1] not in ids[:at]]))
    return [item for item in found if item.scored]


def sharp():
    """The trained model, made sure enough of its answers to have recall tokens."""
    model = built.trained()
    with torch.no_grad():
        model.model.norm.weight.mul_(3)
    return model


@torch.no_grad()
def test_a_score_is_the_kl_without_the_blocks():
    dense, loaded = sharp(), ModelChoice(sharp(), built.TOKENIZER).open()
    ids = [built.TOKENIZER(text).input_ids for text in TEXTS]
    texts = [ProbeItem.of_text(ids[4]), ProbeItem.of_text(ids[5][:30])]
    data = SearchData(texts[:1], texts[1:], [ProbeItem(ids[6], [9, 20])])

    def double_the_logits(removed, edits):
        edits.set_weight(loaded.model.model.norm, "weight", 2 * dense.model.norm.weight)

    scorer = CandidateScorer(BlockRunner(loaded.reader), loaded.predictor, data, double_the_logits)

    def expected(removed, scale=1):
        model = overwritten(dense, removed)
        model.model.norm.weight *= scale
        groups = (texts, data.probes, recall_items(dense, texts))
        kls = [divergence(dense, model, items)[0] for items in groups]
        return pytest.approx((mean_loss(model, TEXTS[4:5]), *kls), rel=2e-3)

    for removed in ([0, 2, 3], [1, 5]):
        assert scorer.repaired_score(removed) == expected(removed, scale=2)
    assert scorer.with_one_more([], range(6), no_progress) == [expected([x]) for x in range(6)]
    assert scorer.with_one_more([1], [3, 5], no_progress) == [expected([1, 3]), expected([1, 5])]


@torch.no_grad()
def test_with_stand_ins_a_score_is_the_kl_with_each_blocks_best_linear_map():
    dense, loaded = built.trained(), ModelChoice(built.trained(), built.TOKENIZER).open()
    runner = BlockRunner(loaded.reader)
    ids = [built.TOKENIZER(text).input_ids for text in TEXTS]
    data = SearchData([ProbeItem.of_text(ids[9])], [], [])
    stand_ins = fit_stand_ins(runner, ids[:8], no_progress)
    scorer = CandidateScorer(runner, loaded.predictor, data, None, stand_ins)
    layers = layers_of(dense, TEXTS[:8])

    def with_ones(states):
        return torch.cat([states, torch.ones_like(states[..., :1])], -1)

    def expected(removed):
        model = copy.deepcopy(dense)
        for index in removed:
            weights = ridge(with_ones(layers[index]), layers[index], layers[index + 1], 0.5)
            model.model.layers[index].register_forward_hook(
                lambda _, given, output, w=weights: given[0] + with_ones(given[0]) @ w
            )
        return divergence(dense, model, data.text)[0]

    found = [score.kl for score in scorer.with_one_more([1, 4], [0, 2, 5], no_progress)]
    assert found == pytest.approx([expected([1, 4, block]) for block in (0, 2, 5)], rel=2e-3)


class Table:
    """Stands in for the scorer. Each block has a cost, and some sets cost the probes something.

    The repair takes away the cost of the sets in `restored`.
    """

    def __init__(self, costs, probe_costs=(), restored=()):
        self.costs, self.probe_costs, self.restored = costs, dict(probe_costs), restored

    def score(self, removed, restored=()):
        lost = [x for x in self.probe_costs if set(x) <= set(removed) and x not in restored]
        kl = sum(self.costs[block] for block in removed)
        return CandidateScore(0, kl, sum(self.probe_costs[x] for x in lost), 0)

    def repaired_score(self, removed):
        return self.score(removed, self.restored)

    def with_one_more(self, removed, blocks, progress):
        return [self.score([*removed, block]) for block in blocks]


def searched(table, count, is_possible=bool, keeps_pattern=bool, max_kl=None):
    rules = Rules(list(range(len(table.costs))), is_possible, keeps_pattern)
    search = Search(table, rules, Journal(), no_progress)
    return search.choose(search.rounds(count, max_kl), max_kl)


def test_the_search_on_known_costs():
    costs = [0.1, 0.2, 0.21, 0.5, 0.22, 0.9]
    assert searched(Table(costs), 3) == (0, 1, 2)
    assert searched(Table(costs), 5, max_kl=0.6) == (0, 1, 2)
    # Block 1 is cheap on text, but the probes need it.
    assert searched(Table(costs, {(1,): 0.3}), 4) == (0, 2, 3, 4)
    assert searched(Table(costs, {(1,): 0.28}), 4) == (0, 1, 2, 4)
    assert searched(Table(costs, {(1,): 0.3}), 6) == tuple(range(6))
    # They need one of two blocks, unless the repair makes up for both.
    assert searched(Table(costs, {(0, 1): 5}), 3) == (0, 2, 4)
    assert searched(Table(costs, {(0, 1): 5}, restored=[(0, 1)]), 3) == (0, 1, 2)
    assert searched(Table(costs), 2, is_possible=lambda x: x[0] > 0) == (1, 2)
    # The pattern is worth a little, but not a lot.
    assert searched(Table([0.2, 0.9, 0.2, 0.22]), 2, keeps_pattern=lambda x: 0 not in x) == (2, 3)
    assert searched(Table([0.2, 0.9, 0.2, 0.5]), 2, keeps_pattern=lambda x: 0 not in x) == (0, 2)


def test_the_shortlist_ranks_blocks_by_the_cost_that_they_add():
    costs = [0.1 + 0.01 * block for block in range(30)]
    assert searched(Table(costs), 7) == tuple(range(7))


def with_a_rarely_used_block():
    """Blocks 1 and 4 do little. Block 2 does nothing on text, and much after a rare token."""
    model = built.silence(built.trained(), [2])
    with torch.no_grad():
        for index in (1, 4):
            model.model.layers[index].mlp.down_proj.weight.mul_(0.02)
            model.model.layers[index].self_attn.o_proj.weight.mul_(0.02)
        # Channel 0 now says nothing but whether a token is rare.
        for block in model.model.layers:
            block.mlp.down_proj.weight[0] = 0
            block.self_attn.o_proj.weight[0] = 0
        model.model.embed_tokens.weight[:, 0] = 0
        model.model.embed_tokens.weight[RARE, 0] = 1
        mlp = model.model.layers[2].mlp
        mlp.gate_proj.weight.zero_()[0, 0] = 5
        mlp.up_proj.weight[0, 0] = 5
        mlp.down_proj.weight[1:, 0] = torch.linspace(-1, 1, 31)
    return model


def test_idle_blocks_go_and_one_that_only_the_probes_need_stays():
    options = {"count": 2, "repair": False, "own_text": False}
    assert 2 in prune(with_a_rarely_used_block(), metric="cos-base", **options).removed
    record = prune(with_a_rarely_used_block(), **options).record
    assert record["removed"] == record["candidates"][0]["blocks"] == [1, 4]
    assert record["influence"]["kl"][2] == 0


@torch.no_grad()
def with_one_fact():
    """Block 2 alone knows that Z follows q. Block 4 shifts every prediction a little."""
    model = built.silence(tiny.model(tie_word_embeddings=False), range(tiny.DEPTH))
    embedding, head = model.model.embed_tokens.weight, model.lm_head.weight
    embedding.zero_()[:, 0] = 1
    embedding[built.token("q"), 1] = 1
    head.zero_()[built.token("Z"), 2] = 1
    head[::2, 3] = 0.5
    for block, reads, writes, strength in [(2, 1, 2, 1.0), (4, 0, 3, 0.02)]:
        mlp = model.model.layers[block].mlp
        mlp.gate_proj.weight.zero_()[0, reads] = 1
        mlp.up_proj.weight.zero_()[0, reads] = 1
        mlp.down_proj.weight[writes, 0] = strength
    return model


@pytest.mark.parametrize("repair", [False, True])
def test_the_block_that_knows_a_fact_stays(repair):
    texts = [f"{text[:30]}q{text[30:]}" for text in (x.replace("q", "") for x in TEXTS)]
    options = {"count": 1, "keep": [0, 1, 3, 5], "own_text": False, "repair": repair}
    pruned = prune(with_one_fact(), texts, **options)
    on_all_tokens = pruned.record["influence"]["kl"]
    assert on_all_tokens[2] < on_all_tokens[4]
    assert pruned.removed == [4]
    assert pruned.model(built.ids_of("a q")).logits[0, -1].argmax() == built.token("Z")


@pytest.mark.parametrize("block", [2, 4])
def test_the_verdict_and_the_card_show_a_lost_fact(tmp_path, block):
    dense = with_one_fact()
    texts = [text.replace("q", "") for text in TEXTS]
    pruned = prune(with_one_fact(), texts, blocks=[block], repair=False, out=tmp_path)
    measures = pruned.record["verdict"]["pruned"]
    rows = built.ids_of(bundled_text("facts"))[0, : 8 * 128].view(8, 128).tolist()
    recalled = recall_items(dense, [ProbeItem.of_text(ids) for ids in rows])
    on_facts = measures["KL on facts"][0]
    assert on_facts == pytest.approx(divergence(dense, pruned.model, recalled)[0], rel=1e-2)
    assert (on_facts > 1) == (block == 2)
    assert block == 4 or measures["KL"][0] < 0.1  # which hides the loss
    card = (tmp_path / "README.md").read_text()
    assert f"| KL on facts | - | {on_facts:.3f}" in card
    assert "shows lost knowledge" in card


def test_blocks_keep_and_max_kl():
    def idle():
        return built.silence(built.trained(), [1, 3, 4])

    assert prune(idle(), max_kl=1e-5).removed == [1, 3, 4]
    for metric in ("auto", "cos-base"):
        assert prune(idle(), count=2, keep=[3], metric=metric).removed == [1, 4]
    given = prune(built.trained(), blocks=[4, 2])
    assert (given.removed, given.record["metric"]) == ([2, 4], "given")
    assert given.record["repaired_blocks"]


def test_the_long_first_round_reports_each_block():
    calls = []
    pruned = prune(built.trained(), count=1, keep=[0], progress=lambda *call: calls.append(call))
    removable = pruned.model.config.num_hidden_layers  # one was kept, and one is gone
    tried = [(done, total) for stage, done, total in calls if stage == "blocks tried"]
    assert tried[:removable] == [(done + 1, removable) for done in range(removable)]


def test_a_killed_run_resumes_to_the_same_model(tmp_path, monkeypatch):
    expected = prune(built.trained(), count=3)
    sweeps, sweep = [], CandidateScorer.with_one_more

    def killed_once(scorer, removed, blocks, progress):
        sweeps.append(len(removed))
        if sweeps == [0, 1, 2]:
            raise KeyboardInterrupt
        return sweep(scorer, removed, blocks, progress)

    monkeypatch.setattr(CandidateScorer, "with_one_more", killed_once)
    with pytest.raises(KeyboardInterrupt):
        prune(built.trained(), count=3, out=tmp_path)
    with pytest.raises(FileExistsError, match=r"other settings \(plan"):
        prune(built.trained(), count=2, out=tmp_path)
    assert prune(built.trained(), count=3, out=tmp_path).record == expected.record
    assert 0 not in sweeps[3:]
    assert sweeps[3] == 2
    assert not list(tmp_path.glob("*.partial"))
    reloaded = AutoModelForCausalLM.from_pretrained(tmp_path)
    torch.testing.assert_close(reloaded.state_dict(), expected.model.state_dict())


@pytest.fixture
def seen(monkeypatch):
    """The rows that each stage reads."""
    rows = {"search": [], "repair": [], "verdict": []}
    score = CandidateScorer.repaired_score
    repair, verdict = Repairer.repair, PruningEvaluator.verdict

    def note_search(scorer, removed):
        rows["search"] = [item.ids for item in scorer.data.items]
        return score(scorer, removed)

    def note_repair(repairer, removed, windows, *others, **options):
        rows["repair"] = windows
        return repair(repairer, removed, windows, *others, **options)

    def note_verdict(judge):
        rows["text"] = judge.windows
        rows["verdict"] = [*judge.windows, *(x.ids for each in judge._tasks.values() for x in each)]
        return verdict(judge)

    monkeypatch.setattr(CandidateScorer, "repaired_score", note_search)
    monkeypatch.setattr(Repairer, "repair", note_repair)
    monkeypatch.setattr(PruningEvaluator, "verdict", note_verdict)
    return rows


SQUARES = [" ".join(str((12 * row + at) ** 2) for at in range(12))[:60] for row in range(30, 330)]


@pytest.mark.parametrize(
    ("texts", "has_spare"),
    [(SQUARES, True), (" ".join(SQUARES), True), (" ".join(SQUARES * 3), True), (TEXTS, False)],
    ids=["texts", "one text", "repeats", "too short"],
)
def test_the_verdict_is_of_the_pruned_model_on_unseen_rows(seen, texts, has_spare):
    dense = built.trained()
    pruned = prune(copy.deepcopy(dense), texts, count=2)

    def runs(rows):
        return {tuple(row[at : at + 16]) for row in rows for at in range(len(row) - 15)}

    assert not runs(seen["text"]) & runs([*seen["search"], *seen["repair"]])
    assert not [row for row in seen["verdict"] if row in [*seen["search"], *seen["repair"]]]
    verdict = pruned.record["verdict"]
    assert ("own text" in verdict["text"]) != has_spare
    items = [ProbeItem.of_text(ids) for ids in seen["text"]]
    found = [verdict["pruned"][name][0] for name in ("KL", "same top token")]
    assert found == pytest.approx(divergence(dense, pruned.model, items), rel=1e-3)
    for name, model, blocks in [("dense", dense, 6), ("pruned", pruned.model, 4)]:
        losses = [model(x := torch.tensor([ids]), labels=x).loss.item() for ids in seen["text"]]
        loss = np.average(losses, weights=[len(item.scored) for item in items])
        assert verdict[name]["perplexity"][0] == pytest.approx(np.exp(loss), rel=1e-4)
        assert verdict[name]["parameters"] == model.num_parameters()
        # Keys and values, of two heads of width 8, in float32.
        assert verdict[name]["bytes of KV cache per token"] == blocks * 2 * 2 * 8 * 4


def test_the_verdicts_text_does_not_depend_on_the_samples(seen):
    text = " ".join(SQUARES)
    verdicts = []
    for samples in (3, 64, 200):
        options = {"blocks": [2], "own_text": False, "max_tokens": 32, "samples": samples}
        record = prune(built.trained(), text, **options).record
        verdicts.append((seen["verdict"], record["verdict"]["dense"]))
        assert record["calibration"]["windows"] == samples
        assert not [row for row in seen["text"] if row in seen["repair"]]
    assert verdicts[0] == verdicts[1] == verdicts[2]


def test_the_verdict_gives_ratios_to_the_dense_model_on_three_kinds_of_text():
    dense = built.trained()
    pruned = prune(copy.deepcopy(dense), blocks=[0], repair=False)
    before, after = (pruned.record["verdict"][name] for name in ("dense", "pruned"))
    ratio, low, high = after["perplexity ratio"]
    assert ratio == pytest.approx(after["perplexity"][0] / before["perplexity"][0])
    assert low < ratio < high
    for kind, file in {"a story": "story", "Python code": "code"}.items():
        ids = built.ids_of(bundled_text(file))[0, : 8 * 128].view(8, 128)
        excess = pruned.model(ids, labels=ids).loss - dense(ids, labels=ids).loss
        assert after[f"perplexity ratio on {kind}"][0] == pytest.approx(excess.exp().item(), 1e-4)


def test_a_much_larger_loss_on_other_text_is_named():
    """The model knows a little English, and nothing of squares, so it loses only on English."""
    options = {"blocks": [0, 1, 2, 3, 4], "repair": False}
    with pytest.warns(sl.Notice, match="loses much more on a story"):
        verdict = prune(built.trained(), SQUARES, **options).record["verdict"]
    assert "a story" in verdict["much_worse_on"]
    idle = built.silence(built.trained(), options["blocks"])
    assert prune(idle, SQUARES, **options).record["verdict"]["much_worse_on"] == []


def test_each_probe_is_answered_by_its_context_alone():
    probes = Probes.of(
        ModelChoice(tiny.model(), built.TOKENIZER).open(), [list(range(1, 40))], seed=0
    )
    for task in PRACTISED:
        for ids, scored in probes.draw(task, 3, "verdict"):
            for at in scored:
                assert ids[ids.index(ids[at - 1]) + 1] == ids[at]
                assert ids.index(ids[at - 1]) < at - 1
    ((ids, scored),) = probes.draw(UNSEEN, 1, "verdict")
    text, code = (built.TOKENIZER.decode(x) for x in (ids, [ids[at] for at in scored]))
    colour = text.split("To open the ")[1].split()[0]
    assert f"the {colour} box is {code}." in text


def test_a_chat_model_is_repaired_on_its_own_replies_too(seen):
    tokenizer = tiny.tokenizer()
    tokenizer.chat_template = "{% for m in messages %}Q: {{ m.content }}{% endfor %} reply:"
    prune(built.trained(), count=1, tokenizer=tokenizer)
    chats = [text for text in tokenizer.batch_decode(seen["repair"]) if text.startswith("Q: ")]
    assert [text[3 + 24 :].startswith(" reply:") for text in chats] == [True] * 3


@pytest.mark.parametrize("family", ["gemma2", "gpt2", "mamba", "jamba"])
def test_other_families_are_searched_and_judged(family):
    pruned = prune(tiny.model(family), count=2, samples=4)
    assert len(pruned.removed) == 2
    assert pruned.record["verdict"]["pruned"]["KL"][0] > 0


@pytest.mark.pretrained
def test_the_command_says_that_copying_collapsed(cli, tmp_path):
    (tmp_path / "c.txt").write_text(" ".join(TEXTS))
    flags = ["--blocks", "2-4", "--no-repair", "--max-tokens", 32, "--samples", 2, "--out", "p"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("structlens_fast.pruning.verdict.ITEMS_PER_TASK", 2)
        out, err = cli("prune", "distilbert/distilgpt2", "--calibration", "c.txt", *flags)
    assert "has lost an ability: copying falls" in err
    verdict = json.loads((tmp_path / "p/pruning.json").read_text())["verdict"]
    assert verdict["dense"]["copying"][0] > 0.7
    for shown in (out, (tmp_path / "p/README.md").read_text()):
        assert "collapsed: copying" in " ".join(shown.split())
