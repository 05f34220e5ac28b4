"""The beginnings from which a model writes text of many kinds, for its own repair."""

from __future__ import annotations

from structlens_fast.models.text.tokenizer import PromptTokenizer
from structlens_fast.models.types import Windows

OPENING_TOKENS = 6
# The search takes only the first few, so those differ most.
_OPENINGS = (
    '"I never said so," replied the old man',
    "import os\nimport sys\n\n\ndef",
    "LONDON (Reuters) - The government",
    "It was late in the evening when she",
    "class Node:\n    def __init__(self",
    "My dear friend,\n\nI have",
    "Theorem 1. Let $f$ be",
    "Police said on Tuesday that a man",
    "#include <stdio.h>\n\nint",
    "Abstract\n\nWe present a new method",
    "So I have been trying to fix my",
    "CHAPTER IV.\n\nThe next morning",
    "Ingredients:\n- 2 cups",
    "def parse(text, strict=False):",
    "In the spring of 1848, the",
    "Q: What is the difference between",
    "function update(state, action) {",
    "The patient was a 54-year-old",
    '"Why not?" she asked, and',
    "Section 2. The parties agree that",
    "A train leaves the station at 3",
    "# Installation\n\nTo install the",
    "I bought this for my daughter and",
    "Shares of the company fell sharply after",
    "La ville est connue pour son",
    "SELECT name, COUNT(*) FROM",
    "Die Geschichte der Stadt beginnt im",
    "When I was a child, my mother",
    "El gobierno anunció este lunes que",
    "近年来\uff0c随着科学技术的发展",
)


def opening_ids(prompt_tokenizer: PromptTokenizer) -> Windows:
    """Return the first tokens of each opening that the tokenizer can spell and the limit holds."""
    encoded = [prompt_tokenizer.encode_plain(text)[:OPENING_TOKENS] for text in _OPENINGS]
    whole = [prompt_tokenizer.prefix + ids for ids in encoded if len(ids) == OPENING_TOKENS]
    return [ids for ids in whole if 2 * len(ids) <= (prompt_tokenizer.limit or 0)]
