"""Let a model write a quiz for its own repair. Nothing marks an answer as right or wrong.

A repair keeps what its text exercises. Running text touches few subjects and seldom asks for a
fact, so a repair on that alone loses knowledge. Many short questions touch many.
"""

from __future__ import annotations

import itertools

from structlens_fast._arrays import slices
from structlens_fast.feedback import Progress
from structlens_fast.models.predictor import Predictor
from structlens_fast.models.text.tokenizer import PromptTokenizer
from structlens_fast.models.types import Windows
from structlens_fast.pruning.own_text import sampled_continuations

# The two counts share no factor, so that cycling through both gives every pair.
_SUBJECTS = (
    "biology",
    "history",
    "physics",
    "everyday life",
    "medicine",
    "geography",
    "chemistry",
    "economics",
    "earth science",
    "law",
    "nature",
    "psychology",
    "astronomy",
    "computing",
    "literature",
    "mathematics",
)
_FIRST_WORDS = ("What", "Which", "Why", "How", "Where", "When", "Who", "In", "The")
# Enough for the rest of a question and the start of its answer.
WRITTEN_TOKENS = 26
QUIZ = "the model's own quiz"


def _openings(prompt_tokenizer: PromptTokenizer) -> Windows:
    """Return the tokens of each opening that leaves room for a question within the limit."""
    pairs = zip(_SUBJECTS * len(_FIRST_WORDS), _FIRST_WORDS * len(_SUBJECTS), strict=True)
    texts = [f"A quiz on {subject}.\nQuestion: {word}" for subject, word in pairs]
    encoded = [prompt_tokenizer.prefix + prompt_tokenizer.encode_plain(text) for text in texts]
    room = (prompt_tokenizer.limit or 0) - WRITTEN_TOKENS
    return [ids for ids in encoded if len(prompt_tokenizer.prefix) < len(ids) <= room]


def quiz_rows(
    predictor: Predictor,
    prompt_tokenizer: PromptTokenizer,
    *,
    tokens: int,
    row_tokens: int,
    seed: int,
    progress: Progress,
) -> Windows:
    """Sample up to so many `tokens` of questions, and join those that fit into `row_tokens`."""
    openings = _openings(prompt_tokenizer)
    if not openings:
        return []
    longest = max(len(ids) for ids in openings) + WRITTEN_TOKENS
    starts = list(itertools.islice(itertools.cycle(openings), tokens // longest))
    questions = sampled_continuations(predictor, starts, WRITTEN_TOKENS, seed, progress, QUIZ)
    prefix = prompt_tokenizer.prefix
    return [
        prefix + [token for ids in questions[row] for token in ids[len(prefix) :]]
        for row in slices(len(questions), max(row_tokens // longest, 1))
    ]
