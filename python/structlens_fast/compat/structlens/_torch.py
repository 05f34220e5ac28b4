"""torch, imported only by the functions that return tensors."""

from types import ModuleType

from structlens_fast.about import needs_extra


def load_torch() -> ModuleType:
    with needs_extra("models"):
        import torch
    return torch
