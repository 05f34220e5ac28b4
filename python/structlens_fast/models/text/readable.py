"""Tokens as text that a person can read."""

from __future__ import annotations

from structlens_fast.models.types import Ids, Tokenizer

_REPLACEMENT_CHARACTER = "\ufffd"
_MOST_BYTES_PER_CHARACTER = 4
_MOST_TOKENS_WITHOUT_A_BORDER = 32  # between characters; past that, the bytes are not text


def decode(tokenizer: Tokenizer, ids: Ids, *, skip_special: bool = False) -> str:
    return str(
        tokenizer.decode(ids, skip_special_tokens=skip_special, clean_up_tokenization_spaces=False)
    )


def _each_alone(tokenizer: Tokenizer, ids: Ids) -> list[str]:
    known = {token: decode(tokenizer, [token]) for token in set(ids)}
    return [known[token] for token in ids]


def token_texts(tokenizer: Tokenizer, ids: Ids) -> list[str]:
    """Decode each token on its own, and drop any incomplete character."""
    return [text.replace(_REPLACEMENT_CHARACTER, "") for text in _each_alone(tokenizer, ids)]


def readable_pieces(tokenizer: Tokenizer, ids: Ids) -> list[str]:
    """Decode each token of a text. A character that spans tokens goes to the first of them."""
    pieces = _each_alone(tokenizer, ids)
    start = 0
    while start < len(ids):
        stop = start
        while stop < len(ids) and _REPLACEMENT_CHARACTER in pieces[stop]:
            stop += 1
        if stop > start:
            pieces[start:stop] = _share_characters(tokenizer, ids[start:stop])
        start = stop + 1
    return pieces


def _share_characters(tokenizer: Tokenizer, ids: Ids) -> list[str]:
    """Decode a run of tokens that each hold only a part of a character."""
    pieces = []
    start = 0  # of the tokens since the last border between characters
    shown = 0
    for index in range(len(ids)):
        so_far = decode(tokenizer, ids[start : index + 1])
        whole = so_far.rstrip(_REPLACEMENT_CHARACTER)
        begun = len(whole) if whole == so_far else len(whole) + 1
        # The next few tokens complete the character that this one begins.
        ahead = range(index + 1, index + _MOST_BYTES_PER_CHARACTER + 1)
        completed = (decode(tokenizer, ids[start:stop])[shown:begun] for stop in ahead)
        pieces.append(next((text for text in completed if _REPLACEMENT_CHARACTER not in text), ""))
        shown = max(shown, begun)
        if whole == so_far:
            start = index + 1
            shown = 0
    return pieces


def running_pieces(tokenizer: Tokenizer, ids: Ids) -> list[str]:
    """Return the text that each token adds to the decoded text, spaces included.

    A character that is split goes to the last of its tokens.
    """
    pieces = []
    context = 0  # the tokens from here to `done` make the next ones decode as they do in the text
    done = 0
    for stop in range(1, len(ids) + 1):
        text = decode(tokenizer, ids[context:stop])
        may_go_on = stop < len(ids) and stop - done < _MOST_TOKENS_WITHOUT_A_BORDER
        if text.endswith(_REPLACEMENT_CHARACTER) and may_go_on:
            pieces.append("")
            continue
        pieces.append(text[len(decode(tokenizer, ids[context:done])) :])
        context = done
        done = stop
    return pieces
