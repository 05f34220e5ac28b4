"""The kernels on CPUs that this machine is not: x86 before AVX, and AArch64.

`make emulate` builds the drivers, and runs this.
"""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.layers.test_similarity import cka
from tests.references import arborescence, trees, undirected
from tests.trees.test_edit import EXPECTED, TREES
from tests.trees.test_forward import CLUSTERED, HARD

ROOT = Path(__file__).parents[2]
BUILDS = {"x86_64": "build/wheels/linux-64", "aarch64": "build/aarch64"}


def jobs(rng):
    """Each job's line, and a check of its answer."""

    def line(name, size, n, m, values):
        return f"{name} {size} {n} {m} {' '.join(map(repr, np.ravel(values).tolist()))}"

    for dtype in ("f4", "f8"):
        for make in HARD.values():
            x = make(rng)[:330].astype(dtype)
            expected = trees.forward_tree(x)[0].tolist()
            yield line("forward", x.itemsize, *x.shape, x), expected.__eq__
        for n in (2, 3, 7, 33, 70):
            s = rng.normal(size=(n, n)).astype(dtype)
            best = pytest.approx(arborescence.chu_liu_edmonds(s))

            def optimal(heads, s=s, best=best):
                return arborescence.is_forest(heads) and arborescence.total(s, heads, 0) == best

            yield line("by-head", s.itemsize, n, n, s), optimal
            yield line("by-dependent", s.itemsize, n, n, s.T), optimal
    for width in (3, 24):  # in a kd-tree, and through the filter
        x = CLUSTERED["tight"](rng)[:300, :width]
        costs = undirected.reachability(undirected.squared_distances(x), 3)
        yield line("reachability", 8, *x.shape, x), undirected.kruskal(costs).__eq__
    for tokens in (50, 520):  # in float64, and in float32
        x = rng.normal(size=(2, tokens, 20)).cumsum(axis=0)
        billionths = pytest.approx([1e9 * cka(*x)], abs=1000)
        yield line("cka", 8, 2 * tokens, 20, x), billionths.__eq__
    for pair in EXPECTED["gpt2_1024.npy"]["pairs"]:
        heads = np.load(TREES / "gpt2_1024.npy")[pair["layers"]]
        yield line("edit", 4, 1024, 1024, heads), [pair["zhang_shasha"]].__eq__


@pytest.mark.parametrize(
    ("architecture", "cpu", "isa"),
    [
        ("x86_64", "core2duo", "baseline"),
        ("aarch64", "cortex-a53", "neon"),
        ("aarch64", "max", "neon-dotprod"),
    ],
)
def test_an_emulated_cpu_equals_the_references(rng, architecture, cpu, isa):
    lines, checks = zip(*jobs(rng), strict=True)
    command = [f"qemu-{architecture}", "-cpu", cpu, ROOT / BUILDS[architecture] / "driver"]
    environment = {**os.environ, "STRUCTLENS_FAST_ISA": ""}
    output = subprocess.check_output(command, input="\n".join(lines), text=True, env=environment)
    chosen, *answers = output.splitlines()
    assert chosen == isa
    for job, check, answer in zip(lines, checks, answers, strict=True):
        assert check([int(number) for number in answer.split()]), job[:40]
