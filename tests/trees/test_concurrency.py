import multiprocessing
import signal
import subprocess
import sys
import sysconfig
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import scipy.sparse

import structlens_fast as sl
from structlens_fast import _core
from tests.references.arborescence import nested_cycles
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


def calls_on_shared_inputs():
    """The inputs are new, so that the threads race to prepare the trees."""
    rng = np.random.default_rng(0)
    states = rng.normal(size=(3, 60, 60))
    heads = sl.forward_trees(states + 3 * states[0])
    lists = heads.tolist()
    trees = [sl.Tree(lists[i % 3], rng.integers(40, size=60).tolist()) for i in range(9)]
    sparse = scipy.sparse.csr_array(states[0])
    return [
        lambda: sl.tree_edit_cdist(trees, trees, threads=2),
        lambda: sl.tree_edit_join(trees, cutoff=55),
        lambda: sl.tree_edit_nearest(trees, trees, k=2),
        lambda: sl.tree_edit_mapping(trees[0], trees[1])[1],
        lambda: sl.tree_edit_distance(trees[2], trees[3], costs=sl.EditCosts(delete=2)),
        lambda: sl.tree_edit_distance(lists[0], lists[1]),
        lambda: sl.forward_trees(states),
        lambda: sl.euclidean_mst(states)[0],
        lambda: sl.max_arborescence(states)[0],
        lambda: sl.max_arborescence(states, root=0, projective=True)[0],
        lambda: sl.max_arborescence(sparse)[0],
        lambda: sl.count_frequent_subtrees(heads, size=3),
    ]


def test_many_threads_share_their_inputs():
    threads = 8
    expected = [np.asarray(call()).tolist() for call in calls_on_shared_inputs()]
    start = threading.Barrier(threads)

    def run(calls):
        start.wait()
        return [np.asarray(call()).tolist() for call in calls]

    with ThreadPoolExecutor(threads) as pool:
        for _ in range(10):
            shared = calls_on_shared_inputs()
            assert list(pool.map(run, [shared] * threads)) == [expected] * threads


def test_a_list_may_change_while_another_thread_reads_it():
    chain = [0, *range(299)]
    heads, done = list(chain), threading.Event()

    def keep_changing():
        while not done.wait(1e-5):
            heads[:] = [0]
            heads[:] = [int(str(head)) for head in chain]

    changer = threading.Thread(target=keep_changing)
    changer.start()
    try:
        assert {sl.tree_edit_distance(heads, [0]) for _ in range(500)} <= {0, 299}
    finally:
        done.set()
        changer.join()


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="needs CPython 3.14t")
def test_importing_keeps_the_gil_off():
    code = "import sys, structlens_fast._core; sys.exit(sys._is_gil_enabled())"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_deep_trees_need_no_deep_stack():
    """Threads have 512 kB of stack on macOS, 1 MB on Windows, and 128 kB under musl."""
    chain = np.maximum(np.arange(-1, 99_999), 0)
    scores = scipy.sparse.coo_array((np.ones(len(chain)), (chain, np.arange(len(chain)))))
    scores.resize(len(chain), len(chain))

    def solve():
        assert sl.tree_edit_distance(chain, chain[:-3]) == 3
        assert sl.tree_edit_mapping(chain, chain[:-3])[0] == 3
        assert sl.tree_edit_distance(chain[:3000], chain[:2997], method="top-down") == 3
        assert sl.max_arborescence(scores, root=0)[0].tolist() == chain.tolist()
        assert sl.max_arborescence(nested_cycles(1000), root=0)[0].tolist() == chain[:1000].tolist()
        every_kernel(0)

    before = threading.stack_size(256 * 1024)
    try:
        with ThreadPoolExecutor(1) as pool:
            pool.submit(solve).result()
    finally:
        threading.stack_size(before)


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
    two_layers = np.broadcast_to(window(line, 16), (2, len(line) - 15, 16))
    star, noisy = np.zeros(100_000, int), np.zeros((60, 3000), int)
    noisy[:, 2:] = rng.random((60, 2998)) < 0.1
    unrelated = [sl.Tree(zigzag(n), rng.integers(4, size=n).tolist()) for n in (2001, 1999)]
    # The search takes these for similar, since their labels are, and tries many states.
    shapes_alone = [sl.Tree(x, "a" * 20_001) for x in (zigzag(20_001), np.arange(20_001) // 3)]
    cells = [f"<td>{'ab' * 40}{number}</td>" for number in range(4000)]
    tables = [f"<table><tr>{''.join(row)}</tr></table>" for row in (cells, cells[::2])]
    return {
        "teds": lambda: sl.teds(*tables),
        "forward": lambda: sl.forward_trees(window(line, 256), threads=2),
        "euclidean": lambda: sl.euclidean_mst(window(line, 256), threads=2),
        "cores": lambda: sl.euclidean_mst(window(line, 256), min_samples=9, threads=2),
        "kd-tree": lambda: sl.euclidean_mst(window(line, 5), min_samples=400, threads=2),
        "precomputed": lambda: _core.tree_of_distances(window(line, 10**5), 10**5, 1, 1),
        "prim": lambda: sl.minimum_spanning_tree(window(line, 100_000)[:100_000]),
        "projective": lambda: sl.max_arborescence(window(line, 3000)[:3000], projective=True),
        "arborescence": lambda: sl.max_arborescence(window(line, 100_000)[:100_000]),
        "zhang-shasha": lambda: sl.tree_edit_distance(*unrelated),
        "search": lambda: sl.tree_edit_distance(*shapes_alone),
        "banded": lambda: sl.tree_edit_distance(*unrelated, costs=sl.EditCosts(), cutoff=400),
        "join": lambda: sl.tree_edit_join(unrelated, cutoff=10**6),
        "nearest": lambda: sl.tree_edit_nearest(unrelated[:1], unrelated, k=2),
        "weighted": lambda: sl.tree_edit_distance(
            zigzag(901), zigzag(899), labels_a="x" * 901, costs=sl.EditCosts()
        ),
        "mapping": lambda: sl.tree_edit_mapping(*unrelated),
        "top-down": lambda: sl.tree_edit_distance(star, star[1:], method="top-down"),
        "cka": lambda: sl.layer_similarity(two_layers, "cka", threads=2),
        "subtrees": lambda: sl.count_frequent_subtrees(noisy),
    }


@pytest.mark.parametrize("kernel", [*long_jobs(), "sparse", "kruskal"])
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
