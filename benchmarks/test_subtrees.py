import numpy as np
import pytest
import torch

import structlens_fast as sl
from structlens_fast.models.forward import run_stack
from tests.trees.test_edit import EXPECTED, TREES


@pytest.mark.parametrize("who", ["ours", "forward pass"])
@pytest.mark.parametrize("n", [128, 512, 1400, 4096])
def test_top_and_count(measure, loaded, ids, who, n):
    name, case = f"smollm2-135m_{max(n, 1400)}.npy", f"top 1000 subtrees and the count, 31 x {n}"
    heads = np.load(TREES / name)[:, :n]
    if who == "ours":
        top, count = measure(
            case,
            who,
            lambda: (sl.frequent_subtrees(heads, top=1000), sl.count_frequent_subtrees(heads)),
        )
        assert len(top) == 1000
        assert n < 1400 or count == EXPECTED[name]["subtrees_with_support_2"]["8"]
    else:
        with torch.no_grad():
            assert measure(case, who, lambda: run_stack(loaded.model, [ids[:n]])).shape[1] == n
