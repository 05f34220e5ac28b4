"""The type aliases that the whole package shares."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import torch

#: A NumPy array of any dtype.
Array: TypeAlias = NDArray[Any]
#: A tree: `heads[j]` is the parent of node j, a root is its own head, and -1 pads the end.
Heads: TypeAlias = NDArray[np.int32]
Floats: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.int64]
#: Token states. A tensor stays on its device.
States: TypeAlias = "Array | torch.Tensor"

PathLike: TypeAlias = "str | os.PathLike[str]"
#: What a JSON file holds, such as a run's settings.
JsonObject: TypeAlias = dict[str, Any]
#: A chat, as chat templates take it. Each message has a "role" and a "content".
Messages: TypeAlias = list[JsonObject]
#: One sample for a model to read.
Text: TypeAlias = str | Messages


#: The key under which a chat's first message holds the tools that the chat declares.
DECLARED_TOOLS = "declared_tools"
