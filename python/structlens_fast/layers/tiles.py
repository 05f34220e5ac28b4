"""How many tokens the vector metrics take at a time.

They work a tile at a time, and use only operations that NumPy and torch share, so that states on a
GPU stay there.
"""

from __future__ import annotations

from structlens_fast._arrays import is_tensor
from structlens_fast._types import States

_TOKENS_IN_CPU_CACHE = 256
_TOKENS_TO_FILL_A_GPU = 2048


def tile_tokens(states: States) -> int:
    if is_tensor(states) and states.device.type != "cpu":
        return _TOKENS_TO_FILL_A_GPU
    return _TOKENS_IN_CPU_CACHE
