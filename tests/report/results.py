"""Analyses of random states, with tokens that would harm a careless page."""

import numpy as np

import structlens_fast as sl

HOSTILE = [
    "</script>",
    "<img src=x onerror=alert(1)>",
    "$x^$",
    "=1+1",
    "树",
    "\t\n",
    "<!--",
    "{{7}}",
]


def analysis(*texts, layers=7, seed=0, name="<b>$x^$</b>"):
    samples = []
    for tokens in texts:
        rng = np.random.default_rng(0)
        start = rng.normal(size=(len(tokens), 4))
        states = start + 0.2 * np.random.default_rng(seed).normal(size=(layers, len(tokens), 4))
        similarity = {name: sl.layer_similarity(states, name) for name in ("cos-base", "edge-edit")}
        samples.append(sl.Sample(tokens, sl.forward_trees(states), similarity))
    return sl.Analysis(samples, {"model": name, "metrics": list(similarity), "pairs": "all"})
