import pytest
import torch

import structlens_fast as sl


def torch_loop(states):
    later = states.new_ones(states.shape[1], states.shape[1], dtype=torch.bool).triu()
    return torch.stack([torch.cdist(x, x).masked_fill_(later, torch.inf).argmin(1) for x in states])


def check(states, heads, exact):
    """Compares a spread of tokens with float64. The torch loop is allowed its rounding."""
    for x, found in zip(states, torch.as_tensor(heads), strict=True):
        for token in range(len(x) - 1, 0, -len(x) // 5):
            squared = ((x[:token].double() - x[token].double()) ** 2).sum(1)
            assert squared[found[token]] <= squared.min() * (1 if exact else 1.05)


def race(measure, case, who, states):
    function = sl.forward_trees if who == "ours" else torch_loop
    check(states, measure(f"forward trees, {case}", who, lambda: function(states)), who == "ours")


both = pytest.mark.parametrize("who", ["ours", "torch loop"])


@both
@pytest.mark.parametrize("n", [128, 512, 1400, 4096])
def test_real_states(measure, real_states, who, n):
    race(measure, f"31 x {n} x 576", who, real_states(n))


@both
def test_wide_states(measure, real_states, who):
    states = torch.cat(list(real_states(4096)[2::4][:7]), dim=1)[None]
    race(measure, "7 layers joined, 4096 x 4032", who, states)


@both
def test_gaussian_states(measure, who):
    states = torch.randn(1, 4096, 4032, generator=torch.Generator().manual_seed(0))
    race(measure, "Gaussian, 4096 x 4032", who, states)


@pytest.mark.parametrize("n", [128, 512, 1400, 4096])
def test_limit(measure, real_states, n):
    """The triangle's multiplications, at the rate of torch's int8 product on a cached block."""
    a, b = torch.ones(512, 576, dtype=torch.int8), torch.ones(576, 512, dtype=torch.int8)
    products = range(max(1, round(31 * n * n / 2 / 512**2)))
    found = measure(
        f"forward trees, 31 x {n} x 576",
        "limit: int8 products",
        lambda: [torch._int_mm(a, b)[0, 0].item() for _ in products],
    )
    assert set(found) == {576}
