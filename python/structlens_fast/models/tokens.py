"""Text to token ids, ids to batches, and tokens back to readable pieces."""

from __future__ import annotations

import hashlib
import itertools
import json
from collections.abc import Sequence
from typing import Any

import torch

from structlens_fast.feedback import notice
from structlens_fast.models.anatomy import context_length
from structlens_fast.trees.inputs import as_count

# A batch is closed before its padded size passes this, so long texts run alone.
BATCH_TOKENS = 4096


def in_chat(tokenizer: Any, text: str, reply: str = "") -> str:
    """`text` as a user's turn, followed by the start of the assistant's `reply`."""
    if not getattr(tokenizer, "chat_template", None):
        raise ValueError("this model's tokenizer has no chat template")
    turn = [{"role": "user", "content": text}]
    return tokenizer.apply_chat_template(turn, tokenize=False, add_generation_prompt=True) + reply


def token_ids(tokenizer: Any, text: str, *, special: bool = True) -> list[int]:
    return list(tokenizer(text, add_special_tokens=special, verbose=False)["input_ids"])


def token_limit(model: Any, max_tokens: int | None) -> int | None:
    """The lower of `max_tokens` and the model's context."""
    asked = None if max_tokens is None else as_count(max_tokens, "max_tokens")
    return min(filter(None, [asked, context_length(model)]), default=None)


def encode(
    model: Any, tokenizer: Any, texts: Sequence[str], max_tokens: int | None, chat: bool
) -> tuple[list[list[int]], list[list[str]]]:
    """Each text's ids and readable pieces, cut to the limit with a notice."""
    limit, all_ids, all_pieces, cut = token_limit(model, max_tokens), [], [], 0
    for index, text in enumerate(texts):
        text = in_chat(tokenizer, text) if chat else text
        if limit is not None:
            text = text[: 100 * limit + 1000]  # no need to tokenise a whole book
        encoded = tokenizer(
            text,
            add_special_tokens=not chat,
            return_offsets_mapping=tokenizer.is_fast,
            verbose=False,
        )
        ids = list(encoded["input_ids"])
        if not ids:
            raise ValueError(f"text {index} gives no tokens")
        cut += limit is not None and len(ids) > limit
        all_ids.append(ids[:limit])
        all_pieces.append(_pieces(tokenizer, ids[:limit], text, encoded.get("offset_mapping")))
    if cut:
        reason = "the limit asked for" if limit == max_tokens else "the model's context"
        notice(f"{cut} of {len(texts)} texts were cut to {limit:,} tokens, {reason}")
    return all_ids, all_pieces


def _pieces(tokenizer: Any, ids: list[int], text: str, offsets: Any) -> list[str]:
    """A character that is split over tokens goes to the first; the others are empty."""
    pieces, shown = token_texts(tokenizer, ids), 0
    for index, (start, end) in enumerate((offsets or [])[: len(ids)]):
        if "\ufffd" in pieces[index]:
            pieces[index] = text[max(start, shown) : end]
        shown = max(shown, end)
    return pieces


def token_texts(tokenizer: Any, ids: Sequence[int]) -> list[str]:
    known = {i: tokenizer.decode([i], clean_up_tokenization_spaces=False) for i in set(ids)}
    return [known[i] for i in ids]


def digest(content: Any) -> str:
    """A short fingerprint of a run's inputs."""
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16]


def plan_batches(lengths: Sequence[int], batch_size: int) -> list[list[int]]:
    """Batches of similar length.

    Batching changes rounding, so they depend on nothing but the lengths: not on which samples are
    already done, nor on how many processes share them.
    """
    as_count(batch_size, "batch_size")
    batches: list[list[int]] = []
    for index in sorted(range(len(lengths)), key=lambda i: -lengths[i]):
        if batches and len(last := batches[-1]) < batch_size:
            longest = lengths[last[0]]
            if (len(last) + 1) * longest <= BATCH_TOKENS and lengths[index] + 16 >= 0.8 * longest:
                last.append(index)
                continue
        batches.append([index])
    return batches


def padded(model: Any, batch: Sequence[Sequence[int]]) -> dict[str, torch.Tensor]:
    """Ids and mask. Padding goes on the right, where it shifts no model's positions."""
    embeddings = model.get_input_embeddings()
    ids = torch.zeros(len(batch), max(map(len, batch)), dtype=torch.long)
    mask = torch.zeros_like(ids)
    for row, sample in enumerate(batch):
        ids[row, : len(sample)] = torch.as_tensor(sample)
        mask[row, : len(sample)] = 1
    if ids.max() >= getattr(embeddings, "num_embeddings", torch.inf):
        raise ValueError(
            f"the tokenizer gives id {int(ids.max())}, but the model has only "
            f"{embeddings.num_embeddings} tokens: they do not belong together"
        )
    device = "cpu" if model.device.type == "meta" else model.device
    return {"input_ids": ids.to(device), "attention_mask": mask.to(device)}


def encode_ends(
    model: Any, tokenizer: Any, prompts: Sequence[str], max_tokens: int | None, chat: bool
) -> list[list[int]]:
    """Ids of prompts that the model is to continue, so a long one loses its start."""
    limit = token_limit(model, max_tokens)
    texts = [in_chat(tokenizer, prompt) if chat else prompt for prompt in prompts]
    ids = [token_ids(tokenizer, text[-100 * (limit or 0) :], special=not chat) for text in texts]
    if limit is not None and (cut := sum(len(sample) > limit for sample in ids)):
        notice(f"{cut} of {len(ids)} prompts lost their start to fit {limit:,} tokens")
    return [sample[-(limit or 0) :] for sample in ids]


def readable_tail(tokenizer: Any, ids: list[int], count: int) -> list[str]:
    """The last `count` tokens as text. A split character goes to the token that completes it."""
    start = max(len(ids) - count, 0)
    texts = [
        tokenizer.decode(ids[max(start - 4, 0) : end]).rstrip("\ufffd")
        for end in range(start, len(ids) + 1)
    ]
    return [longer[len(shorter) :] for shorter, longer in itertools.pairwise(texts)]


def label_ids(tokenizer: Any, ending: str, labels: Sequence[str]) -> list[int]:
    """Each label's token after a prompt with this `ending`, which decides how it is spelled."""
    before, found = token_ids(tokenizer, ending, special=False), []
    for label in labels:
        *start, last = token_ids(tokenizer, ending + label, special=False) or [-1]
        if start != before or last in (-1, tokenizer.unk_token_id):
            place = f" after {ending!r}" if ending else ""
            raise ValueError(f"the label {label!r} is not one token{place} for this tokenizer")
        found.append(last)
    return found
