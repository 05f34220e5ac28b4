"""Plain torch for what the studies measure on a Llama, one text at a time."""

import copy
import itertools

import numpy as np
import torch

from structlens_fast.models.architecture import blocks_of
from tests.built import ids_of


def overwritten(model, dropped):
    """A copy of the model, with the dropped blocks' outputs replaced by their inputs."""

    def restore(block, args, output):
        return (args[0], *output[1:]) if isinstance(output, tuple) else args[0]

    model = copy.deepcopy(model)
    for index in dropped:
        blocks_of(model)[index].register_forward_hook(restore)
    return model


@torch.no_grad()
def summed_loss(model, text):
    ids = ids_of(text)
    logits = model(ids).logits[0, :-1]
    return torch.nn.functional.cross_entropy(logits, ids[0, 1:], reduction="sum").item()


def mean_loss(model, texts):
    total = sum(summed_loss(model, text) for text in texts)
    return total / sum(ids_of(text).shape[1] - 1 for text in texts)


@torch.no_grad()
def seen_by(model, module, texts):
    """The module's inputs and outputs, with all the texts' tokens as rows."""
    inputs, outputs = [], []

    def record(module, args, output):
        inputs.append(args[0][0])
        outputs.append(output[0])

    with module.register_forward_hook(record):
        for text in texts:
            model(ids_of(text))
    return torch.cat(inputs), torch.cat(outputs)


def layers_of(model, texts):
    """[layers, tokens, width]: the first block's input, then every block's output."""
    passes = [seen_by(model, block, texts) for block in model.model.layers]
    return torch.stack([passes[0][0], *(output for _, output in passes)])


def ridge(features, states, targets, strength, importance=1):
    """The least-squares map from features to what the states lack, on relative errors."""
    weights = importance / targets.double().norm(dim=1, keepdim=True)
    x = features.double() * weights
    y = (targets - states).double() * weights
    energy = x.square().sum(0)
    penalty = (energy + energy.median()) * (strength * x.shape[1] / len(x) + 1e-3)
    return torch.linalg.solve(x.T @ x + penalty.diag(), x.T @ y).float()


def unembed(model, states):
    return model.lm_head(model.model.norm(states))


def permutation_p(a, b):
    """How often the difference is as large once any of the items swap their two values."""
    difference = np.subtract(a, b)
    signs = np.array(list(itertools.product([1, -1], repeat=len(difference))))
    return np.mean(abs(signs @ difference) >= abs(difference.sum()) - 1e-9)
