"""In-context probes: small tasks that a model can solve only by using its context."""

from __future__ import annotations

import itertools
import random
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import NamedTuple

from structlens_fast.models.architecture import text_config
from structlens_fast.models.loading import Loaded
from structlens_fast.models.options import PromptOptions
from structlens_fast.models.text.offsets import special_ids
from structlens_fast.models.text.readable import decode
from structlens_fast.models.text.tokenizer import PromptTokenizer
from structlens_fast.models.types import Ids, Windows

COPYING = "copying"
#: The tasks that the search and the repair see, and one that is kept for the verdict alone.
PRACTISED = (COPYING, "copying from afar", "looking up a key")
UNSEEN = "recalling a code"

# In tokens. A short context shortens them.
COPIED = 60
_COPIED_FROM_AFAR = 20
FAR_LENGTH = 240
LOOKUP_LENGTH = 72
_TOKENS_PER_KEY = 6  # a key, its value and a separator, each said twice
_COLOURS = ("red", "green", "blue", "black", "white")
_CODES = range(10_000, 100_000)


class ProbeItem(NamedTuple):
    """A row of tokens, and the places of those that the model is to predict."""

    ids: Ids
    scored: list[int]

    @classmethod
    def of_text(cls, ids: Ids) -> ProbeItem:
        return cls(ids, list(range(1, len(ids))))

    def scoring_only(self, rows: list[int]) -> ProbeItem:
        """Keep the scored tokens that these rows of the item's logits predict."""
        return ProbeItem(self.ids, [self.scored[row] for row in rows])


@dataclass(frozen=True)
class Probes:
    """Generates the probes' items. `filler` is text to put between tokens and their repeat."""

    prompt_tokenizer: PromptTokenizer
    vocabulary: Ids
    filler: Windows
    seed: int

    @classmethod
    def of(cls, loaded: Loaded, filler: Windows, seed: int) -> Probes:
        size = min(len(loaded.tokenizer), text_config(loaded.model).vocab_size)
        vocabulary = sorted(set(range(size)) - special_ids(loaded.tokenizer))
        return cls(PromptTokenizer.of(loaded, PromptOptions()), vocabulary, filler, seed)

    def draw(self, task: str, count: int, stage: str) -> list[ProbeItem]:
        """Draw items of a task, different for each `stage`. A short context may leave none."""
        makers: dict[str, Callable[[random.Random], ProbeItem]] = dict(
            zip(PRACTISED, (self._copying, self._copying_from_afar, self._lookup), strict=True)
        )
        make = {**makers, UNSEEN: self._recall}[task]
        rng = random.Random(f"{self.seed} {task} {stage}")
        prefix = self.prompt_tokenizer.prefix
        items = []
        for _ in range(count):
            ids, scored = make(rng)
            if scored and not self.prompt_tokenizer.excess(prefix + ids):
                items.append(ProbeItem(prefix + ids, [len(prefix) + at for at in scored]))
        return items

    def practice(self, count: int, stage: str) -> list[ProbeItem]:
        return [item for task in PRACTISED for item in self.draw(task, count, stage)]

    def _room(self, wanted: int) -> int:
        context = self.prompt_tokenizer.context
        return (
            wanted if context is None else min(wanted, context - len(self.prompt_tokenizer.prefix))
        )

    def _tokens(self, rng: random.Random, count: int, without: Collection[int] = ()) -> Ids:
        """Draw distinct tokens, so that each has only one right successor."""
        drawn = rng.sample(self.vocabulary, min(count + len(without), len(self.vocabulary)))
        return [token for token in drawn if token not in without][:count]

    def _copying(self, rng: random.Random) -> ProbeItem:
        """Repeat random tokens, and score the repeat after its first token."""
        tokens = self._tokens(rng, self._room(2 * COPIED) // 2)
        return ProbeItem(tokens + tokens, list(range(len(tokens) + 1, 2 * len(tokens))))

    def _copying_from_afar(self, rng: random.Random) -> ProbeItem:
        length = self._room(FAR_LENGTH)
        filler = rng.choice(self.filler)[len(self.prompt_tokenizer.prefix) :]
        tokens = self._tokens(rng, min(_COPIED_FROM_AFAR, length // 3), without=set(filler))
        text = itertools.cycle(filler)
        ids = [*tokens, *itertools.islice(text, length - 2 * len(tokens)), *tokens]
        return ProbeItem(ids, list(range(len(ids) - len(tokens) + 1, len(ids))))

    def _lookup(self, rng: random.Random) -> ProbeItem:
        """List pairs of a key and a value, and score the values when the pairs come again."""
        separator = self.prompt_tokenizer.encode_plain(";")[-1:]
        keys = self._room(LOOKUP_LENGTH) // _TOKENS_PER_KEY
        tokens = self._tokens(rng, 2 * keys, without=separator)
        pairs = [[key, value] for key, value in zip(tokens[::2], tokens[1::2], strict=False)]
        ids = [token for pair in pairs for token in pair + separator]
        scored = []
        for pair in rng.sample(pairs, len(pairs)):
            scored.append(len(ids) + 1)
            ids += pair + separator
        return ProbeItem(ids, scored)

    def _recall(self, rng: random.Random) -> ProbeItem:
        codes = {colour: rng.choice(_CODES) for colour in _COLOURS}
        asked = rng.choice(_COLOURS)
        facts = [f"The code of the {colour} box is {code}." for colour, code in codes.items()]
        question = f"{' '.join(facts)}\nTo open the {asked} box, enter its code, which is"
        start = self.prompt_tokenizer.encode_plain(question)
        answer = self.prompt_tokenizer.continuation(question, f" {codes[asked]}")
        # Some tokenizers give the space a token of its own, which takes no memory to predict.
        has_digits = [
            decode(self.prompt_tokenizer.tokenizer, [token]).strip() != "" for token in answer
        ]
        scored = [len(start) + at for at, counts in enumerate(has_digits) if counts]
        return ProbeItem(start + answer, scored)
