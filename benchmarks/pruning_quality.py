"""Score a pruned model beside its peers, on windows that are spread over each of some texts.

python -m benchmarks.pruning_quality MODEL FOLDER TEXT... --peer SLEB=1,6,9 --peer ShortGPT=1,3,4

A peer is the dense model without the given blocks, as `prune --no-repair` chose them.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
import transformers

import structlens_fast as sl
from structlens_fast.stats import SHARE, mean_interval

WINDOWS = 24
TOKENS = 256
COPIED = 60
FIRST_PLAIN_TOKEN = 100
COPYING = "copying"
OURS = "pruned"


def windows_of(path, tokenizer):
    ids = torch.tensor(tokenizer(path.read_text(encoding="utf-8"), verbose=False).input_ids)
    starts = np.linspace(0, len(ids) - TOKENS, WINDOWS).astype(int)
    return [ids[start : start + TOKENS] for start in starts]


def repeats_of(tokenizer):
    rng = np.random.default_rng(0)
    vocabulary = np.arange(FIRST_PLAIN_TOKEN, tokenizer.vocab_size - 1)
    draws = [rng.choice(vocabulary, COPIED, replace=False) for _ in range(WINDOWS)]
    return [torch.tensor(tokens).repeat(2) for tokens in draws]


def share_copied(model, ids):
    predicted = model(ids[None]).logits[0, COPIED:-1].argmax(-1)
    return (predicted == ids[COPIED + 1 :]).float().mean().item()


@torch.no_grad()
def measure(model, texts, repeats):
    """Return each window's loss, and each repeat's share of right tokens."""
    found = {COPYING: np.array([share_copied(model, ids) for ids in repeats])}
    for name, windows in texts.items():
        found[name] = np.array([model(ids[None], labels=ids[None]).loss.item() for ids in windows])
    return found


def with_interval(interval):
    return "{:.2f} ({:.2f} to {:.2f})".format(*interval)


def print_table(found, texts, peers):
    print("| Method |", " | ".join([*texts, COPYING]), "|")
    for method, values in found.items():
        cells = [f"{np.exp(values[name].mean()):.1f}" for name in texts]
        cells.append(with_interval(mean_interval(values[COPYING], within=SHARE)))
        print(f"| {method} |", " | ".join(cells), "|")
    for peer in peers:
        ratios = [np.exp(mean_interval(found[OURS][name] - found[peer][name])) for name in texts]
        print(f"| {OURS} / {peer} |", " | ".join(map(with_interval, ratios)), "| |")


def load(name):
    return transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("folder")
    parser.add_argument("texts", type=Path, nargs="+")
    parser.add_argument("--peer", action="append", default=[])
    arguments = parser.parse_args()

    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
    texts = {path.stem: windows_of(path, tokenizer) for path in arguments.texts}
    repeats = repeats_of(tokenizer)
    peers = dict(peer.split("=") for peer in arguments.peer)
    dense = load(arguments.model)
    found = {"dense": measure(dense, texts, repeats)}
    for peer, blocks in peers.items():
        with sl.skip_blocks(dense, [int(block) for block in blocks.split(",")]):
            found[peer] = measure(dense, texts, repeats)
    found[OURS] = measure(load(arguments.folder), texts, repeats)
    print_table(found, texts, peers)


if __name__ == "__main__":
    main()
