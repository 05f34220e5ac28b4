"""The quiz that a model writes for its repair, on a model whose answers are known."""

import pytest
from tokenizers import processors

import structlens_fast as sl
from structlens_fast.feedback import no_progress
from structlens_fast.models.loading import ModelChoice
from structlens_fast.models.options import PromptOptions
from structlens_fast.models.text.tokenizer import PromptTokenizer
from structlens_fast.pruning.candidates import CandidateScorer
from structlens_fast.pruning.healing import Healer
from structlens_fast.pruning.quiz import quiz_rows
from structlens_fast.pruning.repair import Repairer
from tests import built, tiny

# The tokenizer has a token for each byte. The longest opening has 40, and the model writes 26 more.
LONGEST = 66
ANSWER = "z" * 26
QUESTIONS = [
    f"A quiz on biology.\nQuestion: What{ANSWER}",
    f"A quiz on history.\nQuestion: Which{ANSWER}",
    f"A quiz on physics.\nQuestion: Why{ANSWER}",
]


def written(tokens, row_tokens, limit=200, tokenizer=built.TOKENIZER):
    model = built.always_says("z")
    model.lm_head.weight.data *= 100
    loaded = ModelChoice(model, tokenizer).open()
    rows = quiz_rows(
        loaded.predictor,
        PromptTokenizer.of(loaded, PromptOptions(max_tokens=limit)),
        tokens=tokens,
        row_tokens=row_tokens,
        seed=0,
        progress=no_progress,
    )
    return [tokenizer.decode(ids) for ids in rows]


def test_questions_are_joined_into_rows():
    assert written(3 * LONGEST, 2 * LONGEST) == ["".join(QUESTIONS[:2]), QUESTIONS[2]]
    assert written(3 * LONGEST, 10) == QUESTIONS
    assert written(LONGEST - 1, 10) == []


def test_no_opening_comes_twice_before_all_have_come():
    assert len(set(written(150 * LONGEST, 10))) == 16 * 9


def test_a_row_has_the_first_special_token_once():
    tokenizer = tiny.tokenizer()
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(
        single="<eos> $A", special_tokens=[("<eos>", 0)]
    )
    assert written(140, 140, tokenizer=tokenizer) == ["<eos>" + "".join(QUESTIONS[:2])]


def test_no_question_passes_the_limit():
    assert max(len(row) for row in written(1000, 10, limit=58)) == 58
    assert written(1000, 10, limit=40) == []


@pytest.mark.filterwarnings("ignore::structlens_fast.Notice")
def test_the_search_the_repair_and_healing_each_read_a_quiz(monkeypatch):
    read = {}

    def note(owner, name, rows_of):
        method = getattr(owner, name)

        def noted(*given, **options):
            texts = built.TOKENIZER.batch_decode(rows_of(*given))
            read[name] = {text for text in texts if text.startswith("A quiz on")}
            return method(*given, **options)

        monkeypatch.setattr(owner, name, noted)

    note(CandidateScorer, "with_one_more", lambda scorer, *_: [x.ids for x in scorer.data.items])
    note(Repairer, "repair", lambda _, removed, windows, edits: windows)
    note(Healer, "heal", lambda _, data, *others: [x.ids for step in data.steps for x in step])
    options = {"tokenizer": built.TOKENIZER, "max_tokens": 64, "samples": 8, "heal_tokens": 2000}
    sl.prune(built.trained(), built.passages(30), count=1, **options)
    assert [name for name in read if read[name]] == ["with_one_more", "repair", "heal"]
    assert not read["heal"] & read["repair"]
