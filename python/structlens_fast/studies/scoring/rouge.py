"""ROUGE-L over the words of any script."""

from __future__ import annotations

import unicodedata
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

from structlens_fast.about import needs_extra
from structlens_fast.data.items import is_chinese

# Scripts that put no spaces between words are counted by the character.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
_LETTER = r"[\p{L}\p{M}\p{N}]"
_WORD = rf"(?={_LETTER}){_UNSPACED}\p{{M}}*|(?:(?!{_UNSPACED}){_LETTER})+"


def words(text: str) -> list[str]:
    """On ASCII, these are the words of rouge-score's own tokenizer, which drops all else."""
    with needs_extra("eval"):
        import regex

    return regex.findall(_WORD, unicodedata.normalize("NFC", text).lower())


def _chinese_words(text: str) -> list[str]:
    with needs_extra("eval"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        import jieba
    jieba.setLogLevel("WARNING")
    return [word.lower() for word in jieba.cut(text) if any(map(str.isalnum, word))]


@dataclass(frozen=True)
class _Tokenizer:
    for_chinese: bool

    def tokenize(self, text: str) -> list[str]:
        return _chinese_words(text) if self.for_chinese else words(text)


def rouge_l(text: str, references: Sequence[str]) -> float:
    """ROUGE-L F1 against the closest reference."""
    with needs_extra("eval"):
        from rouge_score import rouge_scorer

    scorer = rouge_scorer.RougeScorer(["rougeL"], tokenizer=_Tokenizer(is_chinese(references[0])))
    return max(scorer.score(reference, text)["rougeL"].fmeasure for reference in references)
