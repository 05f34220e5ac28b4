"""Score pruned models beside their peers, on some texts and some files of questions.

python -m benchmarks.pruning_quality MODEL --pruned smaller --peer SLEB=1,6,9 --peer ShortGPT=1,3,4
    --texts wiki.train.raw novel.txt --questions arc_easy.jsonl

A peer is the dense model without the given blocks, as `prune --no-repair` chose them. Each model
runs in the precision in which it is stored.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
import transformers

import structlens_fast as sl
from structlens_fast.models.loading import ModelChoice
from structlens_fast.models.predictor import Predictor
from structlens_fast.pruning.record import FACTS_KL
from structlens_fast.pruning.verdict import KnownFacts
from structlens_fast.stats import mean_interval

WINDOWS = 24
TOKENS = 256
COPIED = 60
FIRST_PLAIN_TOKEN = 100
ACCURACY = "accuracy"
COPYING = "copying"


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
def measure(model, tokenizer, texts, questions, facts):
    """Return each question's score, each repeat's share of right tokens and each window's loss."""
    answers = sl.evaluate(model, questions, tokenizer=tokenizer, scoring="likelihood", samples=None)
    found = {
        ACCURACY: answers.to_pandas().accuracy.to_numpy(float),
        FACTS_KL: facts.estimates(Predictor(model))[FACTS_KL][0],
        COPYING: np.array([share_copied(model, ids) for ids in repeats_of(tokenizer)]),
    }
    for name, windows in texts.items():
        found[name] = np.array([model(ids[None], labels=ids[None]).loss.item() for ids in windows])
    return found


def print_table(found, texts, peers):
    print("| Method | Accuracy |", " | ".join(texts), f"| Copying | {FACTS_KL} |")
    for method, values in found.items():
        cells = [f"{100 * values[ACCURACY].mean():.1f}"]
        cells += [f"{np.exp(values[name].mean()):.1f}" for name in texts]
        cells += [f"{values[COPYING].mean():.2f}", f"{values[FACTS_KL]:.2f}"]
        print(f"| {method} |", " | ".join(cells), "|")
        if method in ("dense", *peers):
            continue
        for peer in peers:
            points = mean_interval(100 * (values[ACCURACY] - found[peer][ACCURACY]))
            cells = ["{:+.1f} ({:+.1f} to {:+.1f})".format(*points)]
            for name in texts:
                ratio = np.exp(mean_interval(values[name] - found[peer][name]))
                cells.append("{:.2f} ({:.2f} to {:.2f})".format(*ratio))
            print(f"| against {peer} |", " | ".join(cells), "| | |")


def load(name, without=()):
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype="auto")
    if without:
        sl.remove_blocks(model, without)
    return model


@torch.no_grad()
def facts_known_to(dense, tokenizer):
    return KnownFacts(ModelChoice(dense, tokenizer).open())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--pruned", nargs="+", required=True)
    parser.add_argument("--texts", type=Path, nargs="+", required=True)
    parser.add_argument("--questions", type=Path, nargs="+", required=True)
    parser.add_argument("--peer", action="append", default=[])
    arguments = parser.parse_args()

    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
    texts = {path.stem: windows_of(path, tokenizer) for path in arguments.texts}
    dense = load(arguments.model)
    data = (tokenizer, texts, arguments.questions, facts_known_to(dense, tokenizer))
    peers = dict(peer.split("=") for peer in arguments.peer)
    found = {"dense": measure(dense, *data)}
    for peer, blocks in peers.items():
        without = [int(block) for block in blocks.split(",")]
        found[peer] = measure(load(arguments.model, without), *data)
    for folder in arguments.pruned:
        found[folder] = measure(load(folder), *data)
    print_table(found, texts, peers)


if __name__ == "__main__":
    main()
