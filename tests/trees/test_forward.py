import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import structlens_fast as sl
from tests.references.trees import forward_tree


def check(states):
    expected, distances = forward_tree(states)
    for threads in (1, 3):
        assert_array_equal(sl.forward_trees(states, threads=threads), expected)
    heads, found = sl.forward_trees(states, return_distances=True)
    assert_array_equal(heads, expected)
    assert_array_equal(found, distances)


def one_ulp_apart(rng):
    base = rng.normal(size=(4, 70)).astype(np.float32)[rng.integers(4, size=400)]
    return np.where(rng.random(base.shape) < 0.03, np.nextafter(base, np.float32(9)), base)


def massive_channels(rng):
    x = rng.normal(size=(400, 96)) * np.where(np.arange(96) % 40, 1, 60)
    x[0, 3] = 25_000
    return x


HARD = {
    "offset": lambda rng: rng.normal(size=(400, 48)) + 1e4,
    "ulp": one_ulp_apart,
    "huge": lambda rng: rng.uniform(-3, 3, size=(150, 20)) * 1e38,
    "tiny": lambda rng: rng.normal(size=(150, 20)) * 1e-42,
    "mixed scales": lambda rng: rng.normal(size=(300, 9)) * 10.0 ** rng.integers(-35, 35, (300, 1)),
    "massive": massive_channels,
    "lattice": lambda rng: rng.integers(-1, 2, size=(500, 5)) * rng.choice([-1.0, 1.0], (500, 5)),
    "one-hot": lambda rng: np.eye(330),
    "permuted": lambda rng: np.vstack(
        [rng.permuted(np.tile(rng.normal(size=300), (99, 1)), axis=1), np.zeros(300)]
    ),
    "crowded": lambda rng: rng.normal(size=(900, 8)) + rng.choice([-300, 300], size=(900, 1)),
    "walk": lambda rng: rng.normal(size=(700, 3)).cumsum(axis=0),
    "zeros": lambda rng: np.zeros((100, 7)),
}


def clusters(rng, shares, spreads, apart):
    members = rng.choice(len(shares), 600, p=shares)
    centres = apart * rng.normal(size=(len(shares), 24))
    return centres[members] + np.array(spreads)[members, None] * rng.normal(size=(600, 24))


#: Each has clusters that the filter centres one by one.
CLUSTERED = {
    "tight": lambda rng: clusters(rng, [0.25] * 4, [1] * 4, 3000),
    "barely tight": lambda rng: clusters(rng, [0.4, 0.3, 0.3], [1, 1, 2], 800),
    "uneven": lambda rng: clusters(rng, [0.7, 0.2, 0.1], [0.1, 1e-3, 500], 1000),
    "beyond float32": lambda rng: clusters(rng, [0.5, 0.5], [1, 1], 1e7),
    "one column": lambda rng: (
        rng.normal(size=(600, 24)) + np.eye(24)[0] * 86_400 * rng.integers(2, size=(600, 1))
    ),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("case", HARD | CLUSTERED)
def test_hard_cases_equal_the_reference(isa, rng, case, dtype):
    check((HARD | CLUSTERED)[case](rng).astype(dtype))


@pytest.mark.parametrize("d", [1, 2, 7, 8, 9, 31, 63, 64, 65, 127, 129, 200, 577, 8192])
def test_every_width(isa, rng, d):
    check(rng.normal(size=(70, d)).astype(np.float32))


def test_every_length_is_a_prefix(isa, rng):
    x = rng.normal(size=(140, 12)).astype(np.float32)
    expected = forward_tree(x)[0]
    heads = sl.forward_trees(np.broadcast_to(x, (141, 140, 12)), lengths=np.arange(141))
    for n, row in enumerate(heads):
        assert row.tolist() == [*expected[:n], *[-1] * (140 - n)]


def test_threads_share_one_layer(isa, rng):
    check(rng.normal(size=(1500, 64)).astype(np.float32))


def test_float16_with_subnormals(isa, rng):
    check((rng.normal(size=(200, 3)) * 10.0 ** rng.integers(-7, 4, (200, 1))).astype(np.float16))


@pytest.mark.parametrize("exponent", [-1060, -600, 600, 1015])
def test_float64_is_rescaled(isa, rng, exponent):
    x = rng.integers(-200, 200, size=(150, 6)).astype(np.float64)
    assert_array_equal(sl.forward_trees(np.ldexp(x, exponent)), forward_tree(x)[0])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_tensors(isa, rng, dtype):
    torch = pytest.importorskip("torch")
    x = torch.tensor(rng.normal(size=(30, 2, 150))).to(getattr(torch, dtype)).requires_grad_()
    states = x.permute(1, 2, 0)
    expected = [forward_tree(layer.detach().double().numpy())[0] for layer in states]
    assert_array_equal(sl.forward_trees(states), expected)
    assert_array_equal(sl.forward_trees(tuple(states)), expected)


def test_layouts_give_one_answer_and_stay_untouched(rng):
    x = rng.normal(size=(2, 3, 40, 10)).astype(np.float32)
    x.flags.writeable = False
    expected = [[forward_tree(layer)[0] for layer in item] for item in x]
    unaligned = np.frombuffer(b"0" + x.tobytes(), np.float32, offset=1).reshape(x.shape)
    backwards = x[:, :, ::-1].copy()[:, :, ::-1]
    for states in (x, x.tolist(), np.asfortranarray(x), x.astype(">f4"), unaligned, backwards):
        assert_array_equal(sl.forward_trees(states), expected)


def test_one_token_and_empty_batch():
    assert sl.forward_trees([[1, 2]]).tolist() == [0]
    assert sl.forward_trees(np.zeros((0, 4, 2))).shape == (0, 4)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_non_finite_states_are_located_unless_padding(isa, value, dtype):
    x = np.ones((4, 9, 33), dtype)
    x[2, 5, 32] = x[3, 6, 0] = value
    with pytest.raises(ValueError, match="layer 2, token 5"):
        sl.forward_trees(x)
    assert sl.forward_trees(x, lengths=5)[2].tolist() == [0, 0, 1, 2, 3, -1, -1, -1, -1]


@pytest.mark.parametrize(
    ("states", "options", "message"),
    [
        ([1.0, 2.0], {}, "shape"),
        (np.zeros((0, 3)), {}, "tokens"),
        (np.zeros((3, 0)), {}, "width"),
        ([[1.0], [1.0, 2.0]], {}, "rectangular"),
        ([[1j]], {}, "real"),
        ([[1.0]], {"lengths": 2}, "between 0 and 1"),
        ([[1.0]], {"lengths": 0.5}, "integers"),
        ([[[1.0]]], {"lengths": [1, 1]}, "shape"),
        ([[1.0]], {"threads": 0}, "threads"),
    ],
)
def test_bad_input(states, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        sl.forward_trees(states, **options)


@pytest.mark.parametrize(("name", "shown"), [("baseline", "'isa': 'baseline'"), ("z80", "'z80'")])
def test_the_environment_forces_an_instruction_set(name, shown):
    code = "import structlens_fast as sl; print(sl.build_info())"
    env = {**os.environ, "STRUCTLENS_FAST_ISA": name}
    run = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)
    assert shown in run.stdout + run.stderr


def test_memory_layout_does_not_decide_near_ties():
    """Rows that permute one another are equally far from zero, but for the order of the sum."""
    rng = np.random.default_rng(0)
    for _ in range(20):
        row = rng.normal(size=40)
        x = np.array([*(rng.permutation(row) for _ in range(30)), np.zeros(40)])
        expected = forward_tree(x)[0]
        assert (forward_tree(np.asfortranarray(x))[0] == expected).all()
        assert (sl.forward_trees(np.asfortranarray(x)) == expected).all()
