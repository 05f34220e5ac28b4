import multiprocessing
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import structlens_fast as sl
from structlens_fast import _core
from tests.references.trees import zigzag


def every_kernel(seed):
    x = np.random.default_rng(seed).normal(size=(4, 400, 400)).astype(np.float32)
    heads = sl.forward_trees(x + 3 * x[0], threads=2)
    return (
        heads.tolist(),
        sl.tree_edit_matrix(heads, threads=2).tolist(),
        sl.max_arborescence(x, threads=2)[0].tolist(),
        sl.frequent_subtrees(heads, size=3),
    )


def test_calls_from_several_threads():
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(every_kernel, range(8))) == [every_kernel(seed) for seed in range(8)]


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_calls_after_fork():
    expected = every_kernel(0)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(every_kernel, [0]).get(120) == expected


def sparse_job(is_directed):
    rng = np.random.default_rng(0)
    heads, dependents = rng.integers(10**6, size=(2, 10**7), dtype=np.int32)
    heads[: 10**6], dependents[: 10**6] = 0, np.arange(10**6)
    if not is_directed:
        return partial(_core.sparse_spanning_forest, heads, dependents, rng.random(10**7), 10**6, 0)
    return partial(_core.max_sparse_arborescence, heads, dependents, rng.random(10**7), 10**6, 0, 1)


def long_jobs():
    """Each would run for seconds at least."""
    rng = np.random.default_rng(0)
    line = rng.random(200_000, np.float32)
    window = np.lib.stride_tricks.sliding_window_view
    star, noisy = np.zeros(100_000, int), np.zeros((60, 3000), int)
    noisy[:, 2:] = rng.random((60, 2998)) < 0.1
    unrelated = [sl.Tree(zigzag(n), rng.integers(4, size=n).tolist()) for n in (2001, 1999)]
    # The search takes these for similar, since their labels are, and tries many states.
    shapes_alone = [sl.Tree(x, "a" * 20_001) for x in (zigzag(20_001), np.arange(20_001) // 3)]
    return {
        "forward": lambda: sl.forward_trees(window(line, 256), threads=2),
        "euclidean": lambda: sl.euclidean_mst(window(line, 256), threads=2),
        "prim": lambda: sl.minimum_spanning_tree(window(line, 100_000)[:100_000]),
        "projective": lambda: sl.max_arborescence(window(line, 3000)[:3000], projective=True),
        "arborescence": lambda: sl.max_arborescence(window(line, 100_000)[:100_000]),
        "zhang-shasha": lambda: sl.tree_edit_distance(*unrelated),
        "search": lambda: sl.tree_edit_distance(*shapes_alone),
        "banded": lambda: sl.tree_edit_distance(*unrelated, costs=sl.EditCosts(), cutoff=90),
        "join": lambda: sl.tree_edit_join(unrelated, cutoff=10**6),
        "nearest": lambda: sl.tree_edit_nearest(unrelated[:1], unrelated, k=2),
        "weighted": lambda: sl.tree_edit_distance(zigzag(901), zigzag(899), costs=sl.EditCosts()),
        "mapping": lambda: sl.tree_edit_mapping(*unrelated),
        "top-down": lambda: sl.tree_edit_distance(star, star[1:], method="top-down"),
        "subtrees": lambda: sl.count_frequent_subtrees(noisy),
    }


@pytest.mark.parametrize("kernel", [*long_jobs(), "sparse", "boruvka"])
def test_ctrl_c_is_noticed_inside_the_kernel(kernel):
    """A kernel that polls runs the handler again and again; one that does not, once at its end."""
    job = long_jobs().get(kernel) or sparse_job(is_directed=kernel == "sparse")
    calls, done = [], threading.Event()

    def handler(number, frame):
        calls.append((frame.f_code, frame.f_lasti))
        if calls[-4:] == calls[-1:] * 4 and not done.is_set():
            done.set()
            raise KeyboardInterrupt

    def press():
        while not done.wait(0.02):
            signal.raise_signal(signal.SIGINT)

    before, presser = signal.signal(signal.SIGINT, handler), threading.Thread(target=press)
    presser.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            job()
    finally:
        done.set()
        presser.join()
        signal.signal(signal.SIGINT, before)
