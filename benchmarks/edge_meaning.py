"""Measure what a tree's edges show: python -m benchmarks.edge_meaning MODEL TEXT

Each block is barred from attending from a token to one earlier token, in all blocks at once, and
the loss is measured. If an edge were a path of information, barring a token's head would cost more
than barring a token that is chosen without looking at its states.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import torch
import transformers

import structlens_fast as sl
from structlens_fast.stats import mean_interval

WINDOWS = 24
TOKENS = 128
NEAR_TIE = 1.05
OWN = "its head"
ANOTHER = "its head in another sample's tree"


def windows_of(text, tokenizer):
    ids = torch.tensor(tokenizer(text, verbose=False).input_ids)
    starts = np.linspace(0, len(ids) - TOKENS, WINDOWS).astype(int)
    return torch.stack([ids[start : start + TOKENS] for start in starts])


def nearest_two(states):
    """Return the distances and places of each token's two nearest earlier tokens."""
    distances = torch.cdist(states.double(), states.double())
    is_earlier = torch.ones(TOKENS, TOKENS, dtype=torch.bool).tril(-1)
    return distances.masked_fill(~is_earlier, torch.inf).topk(2, largest=False)


def bar_attention(barred, block, args, kwargs):
    """Give a block a causal mask without `barred` [tokens]. Token 0, the sink, is never barred."""
    is_open = torch.ones(TOKENS, TOKENS, dtype=torch.bool).tril()
    is_open[torch.arange(TOKENS), barred] = False
    is_open[:, 0] = True
    mask = torch.where(is_open, 0, torch.finfo(torch.float32).min)[None, None]
    return args, {**kwargs, "attention_mask": mask}


def loss_without(model, ids, barred):
    attentions = [x for x in model.modules() if type(x).__name__.endswith("Attention")]
    hooks = [
        attention.register_forward_pre_hook(
            partial(bar_attention, torch.as_tensor(row).long()), with_kwargs=True
        )
        for attention, row in zip(attentions, barred, strict=True)
    ]
    loss = float(model(ids[None], labels=ids[None]).loss)
    for hook in hooks:
        hook.remove()
    return loss


def interval(values):
    mean, low, high = mean_interval(np.array(values))
    return f"{mean:.3f} ({low:.3f} to {high:.3f})"


@torch.no_grad()
def main(name, text):
    model = transformers.AutoModelForCausalLM.from_pretrained(
        name, dtype=torch.float32, attn_implementation="eager"
    )
    windows = windows_of(text, transformers.AutoTokenizer.from_pretrained(name))
    # Block i reads layer i.
    trees = [sample.heads[:-1] for sample in sl.analyze(model, windows, metrics="cos-base").samples]
    rng = np.random.default_rng(0)
    costs = {}
    ties = {"real": [], "shuffled": []}
    for index, ids in enumerate(windows):
        dense = model(
            ids[None], labels=ids[None], output_hidden_states=True, output_attentions=True
        )
        shuffled = model(ids[rng.permutation(TOKENS)][None], output_hidden_states=True)
        for run, output in (("real", dense), ("shuffled", shuffled)):
            distances = nearest_two(torch.cat(output.hidden_states[:-1])).values[:, 2:]
            ties[run].append((distances[..., 1] <= NEAR_TIE * distances[..., 0]).double().mean())
        attention = torch.cat(dense.attentions).mean(1).tril(-1)
        attention[..., 0] = 0
        second = nearest_two(torch.cat(dense.hidden_states[:-1])).indices[..., 1]
        second[:, :2] = 0
        choices = {
            "nothing": np.zeros_like(trees[index]),
            OWN: trees[index],
            ANOTHER: trees[index - 1],
            "its second-nearest token": second,
            "a random earlier token": rng.random(trees[index].shape) * np.arange(TOKENS),
            "the token that it attends to most": attention.argmax(-1),
        }
        for choice, barred in choices.items():
            costs.setdefault(choice, []).append(
                loss_without(model, ids, barred) - dense.loss.item()
            )
    for choice, values in costs.items():
        print(f"Barring {choice}: {interval(values)} nats")
    print(f"Own minus another's: {interval(np.subtract(costs[OWN], costs[ANOTHER]))} nats")
    for run, shares in ties.items():
        print(f"Second-nearest within 5%, on {run} text: {interval(shares)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("text", type=Path)
    arguments = parser.parse_args()
    main(arguments.model, arguments.text.read_text(encoding="utf-8"))
