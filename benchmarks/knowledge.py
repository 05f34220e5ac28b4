"""Test whether the verdict's KL on facts follows accuracy, on models without random blocks.

python -m benchmarks.knowledge MODEL --text wiki.train.raw --questions arc_easy.jsonl
"""

import argparse
from pathlib import Path

import numpy as np
import scipy.stats
import transformers

from benchmarks.pruning_quality import ACCURACY, facts_known_to, load, measure, windows_of
from structlens_fast.pruning.record import FACTS_KL

COUNTS = (1, 2, 3, 4, 5, 6, 7) * 2
# Without one of the first or last blocks, a model answers at chance.
KEPT_AT_EACH_END = 3
LOSS = "loss on the text"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--text", type=Path, required=True)
    parser.add_argument("--questions", type=Path, nargs="+", required=True)
    arguments = parser.parse_args()

    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
    dense = load(arguments.model)
    texts = {LOSS: windows_of(arguments.text, tokenizer)}
    data = (tokenizer, texts, arguments.questions, facts_known_to(dense, tokenizer))
    inner = range(KEPT_AT_EACH_END, dense.config.num_hidden_layers - KEPT_AT_EACH_END)
    rng = np.random.default_rng(0)
    columns = {ACCURACY: [], FACTS_KL: [], LOSS: []}
    print("| Blocks removed |", " | ".join(columns), "|")
    for count in COUNTS:
        without = sorted(rng.choice(inner, count, replace=False).tolist())
        found = measure(load(arguments.model, without), *data)
        for name, values in columns.items():
            values.append(np.mean(found[name]))
        cells = [f"{values[-1]:.3f}" for values in columns.values()]
        print(f"| {without} |", " | ".join(cells), "|", flush=True)
    for name in (FACTS_KL, LOSS):
        correlation = scipy.stats.spearmanr(columns[ACCURACY], columns[name]).statistic
        print(f"The rank correlation of accuracy with the {name} is {correlation:.2f}.")


if __name__ == "__main__":
    main()
