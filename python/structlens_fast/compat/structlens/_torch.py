"""torch, imported only by the functions that return tensors."""

from typing import Any

from structlens_fast.about import needs_extra


def load_torch() -> Any:
    with needs_extra("models"):
        import torch
    return torch
