"""Forward trees in torch operations, for states on an accelerator. Same heads as the C++ kernel.

1. Rows are centred and rounded to 8 significant bits. Their products are then exact whether the
   matrix product runs in float32, TF32 or bfloat16, so one bound holds under every setting.
2. The keys that this leaves are measured directly, on the device.
3. A device sums in its own order, so tokens whose best keys are within rounding of each other are
   settled on the CPU. Only those rows, and a few numbers per token, are copied back.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from structlens_fast.trees.inputs import Floats, Heads, as_array

TILE_ENTRIES = 2**25
Indices = NDArray[np.int64]


def device_tree(states: torch.Tensor) -> tuple[Heads, Floats] | None:
    """The heads and distances of `states` [n, d].

    None means that the CPU kernel should take over: the states are not finite, are near the ends
    of their type's range, or tie so often that settling the ties would copy more than all of them.
    """
    n, states = len(states), states.detach()
    largest = max(float(states.max()), -float(states.min()))
    if not (2.0**-60 < largest < 2.0**60) or (first := _first_occurrences(states)) is None:
        return None
    unique = np.flatnonzero(first == np.arange(n))
    rows = states if len(unique) == n else states[torch.as_tensor(unique, device=states.device)]
    with torch.autocast(states.device.type, enabled=False):
        found = _nearest(rows, 2.0 ** (20 - math.frexp(largest)[1]))
    if found is None:
        return None
    queries, keys, squared = _settle(rows, *found)

    # A repeat's head is its previous occurrence, and a key stands for its latest one so far.
    order = np.sort(first * n + np.arange(n))
    repeats = np.flatnonzero(first != np.arange(n))
    tokens, groups = np.r_[unique[queries], repeats], np.r_[unique[keys], first[repeats]]
    heads, distances = np.zeros(n, np.int32), np.zeros(n)
    np.maximum.at(heads, tokens, order[np.searchsorted(order, groups * n + tokens) - 1] % n)
    distances[unique[queries]] = np.sqrt(squared)
    return heads, distances


def _first_occurrences(states: torch.Tensor) -> Indices | None:
    """For each row, the first that equals it. None if two different rows share a 64-bit hash."""
    bits = {2: torch.int16, 4: torch.int32, 8: torch.int32}[states.element_size()]
    blocks = states.split(max(1, TILE_ENTRIES // states.shape[1]))
    words = states.shape[1] * (2 if states.element_size() == 8 else 1)
    factors = torch.as_tensor(
        np.random.default_rng(0).integers(2**63, size=words), device=states.device
    )
    # Adding zero turns -0.0 into 0.0.
    hashes = torch.cat(
        [((x + 0.0).contiguous().view(bits).long() * factors).sum(1) for x in blocks]
    )
    _, index, inverse = np.unique(
        as_array(hashes, "states"), return_index=True, return_inverse=True
    )
    firsts = torch.as_tensor(index[inverse], device=states.device).split(len(blocks[0]))
    same = len(index) == len(states) or all(
        torch.equal(x, states[f]) for x, f in zip(blocks, firsts, strict=True)
    )
    return index[inverse] if same else None


def _rounded(rows: torch.Tensor, scale: float) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """The approximations, their squared lengths, and upper bounds on their errors."""
    wide = torch.promote_types(rows.dtype, torch.float32)
    centre = rows[:: len(rows) // 64 + 1].to(wide).median(0).values
    parts = []
    for block in rows.split(max(1, TILE_ENTRIES // rows.shape[1])):
        exact = ((block.to(wide) - centre) * scale).float()
        rounded = exact.bfloat16().float()
        norms, errors = rounded.square().sum(1), (exact - rounded).square().sum(1).sqrt()
        parts.append((rounded, norms, errors * 1.2 + norms.sqrt() * 2**-20 + 2**-30))
    return tuple(map(torch.cat, zip(*parts, strict=True)))  # type: ignore[return-value]


def _nearest(rows: torch.Tensor, scale: float) -> tuple[Any, Any, Any] | None:
    """Each row's nearest earlier rows, as far as the device can tell: (queries, keys, squared)."""
    (n, d), device = rows.shape, rows.device
    rounded, norms, errors = _rounded(rows, scale)
    margins = norms * ((d + 16) * 2**-21)  # float32 sums of d terms, even if they truncate
    wide = torch.float32 if device.type == "mps" else torch.float64
    found, ties = [np.zeros((3, 0))], 0
    for start in range(1, n, step := max(1, TILE_ENTRIES // n)):
        end = min(start + step, n)
        own = slice(start, end)
        later = torch.arange(end, device=device) >= torch.arange(start, end, device=device)[:, None]
        low = torch.addmm((norms - margins)[:end], rounded[own], rounded[:end].T, alpha=-2)
        low.add_((norms - margins)[own, None]).clamp_(min=0).masked_fill_(later, math.inf)
        least, at = low.min(1)
        bound = (least + 2 * (margins[own] + margins[at])).sqrt() + errors[at] + 2 * errors[own]
        queries, keys = (low.sqrt_().sub_(errors[:end]) <= bound[:, None] * 1.001).nonzero().T
        pairs = zip(
            *(x.split(max(1, TILE_ENTRIES // 4 // d)) for x in (queries + start, keys)), strict=True
        )
        squared = torch.cat(
            [((rows[q].to(wide) - rows[k].to(wide)) * scale).square().sum(1) for q, k in pairs]
        )
        best = squared.new_full((end - start,), math.inf).scatter_reduce(
            0, queries, squared, "amin"
        )
        close = squared <= best[queries] * (1 + 4 * (d + 8) * torch.finfo(wide).eps) + 2**-80
        if (ties := ties + int(close.sum()) - (end - start)) > 4 * n + 1000:
            return None
        kept = [as_array(x[close], "states") for x in (queries + start, keys, squared)]
        found.append(np.array(kept, dtype=np.float64))
    queries, keys, squared = np.concatenate(found, axis=1)
    return queries.astype(np.int64), keys.astype(np.int64), squared / scale**2


def _settle(
    rows: torch.Tensor, queries: Indices, keys: Indices, squared: Floats
) -> tuple[Any, ...]:
    """Keeps only the pairs that are nearest by the sums that decide, which are NumPy's."""
    tied = np.flatnonzero(np.bincount(queries)[queries] > 1)
    exact = squared.copy()
    for part in np.array_split(tied, len(tied) * rows.shape[1] // 2**22 + 1):
        a, b = (
            as_array(rows[torch.as_tensor(index[part], device=rows.device)], "states").astype(
                np.float64
            )
            for index in (queries, keys)
        )
        exact[part] = (((a - b) * 2.0**420) ** 2).sum(axis=1)  # as far from underflow as the kernel
        squared[part] = exact[part] * 2.0**-840
    best = np.full(len(rows), np.inf)
    np.minimum.at(best, queries, exact)
    nearest = exact == best[queries]
    return queries[nearest], keys[nearest], squared[nearest]
