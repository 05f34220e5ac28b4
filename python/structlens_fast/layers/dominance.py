"""How much of each layer's variance its one most outlying token holds."""

from __future__ import annotations

import numpy as np

from structlens_fast._arrays import as_array, cast_to, is_tensor, namespace
from structlens_fast._types import Floats, States


class Dominance:
    """Takes one sample's layers. They stay on their device, and are fetched together at the end."""

    def __init__(self) -> None:
        self._layers: list[States] = []

    def add(self, states: States) -> None:
        xp = namespace(states)
        with np.errstate(all="ignore"):  # states past the range of float32 give NaN
            rows = cast_to(states, "float32")
            centred = rows - rows.mean(0)
            squares = xp.einsum("ik,ik->i", centred, centred)
            share = squares.max() / squares.sum()
        found = xp.stack([cast_to(squares.argmax(), "float32"), share])
        if self._layers and is_tensor(found):
            found = found.to(self._layers[0].device)
        self._layers.append(found)

    def by_layer(self) -> Floats:
        """[layers, 2]: that token's index, and its share; NaN in a layer without variance."""
        stacked = namespace(self._layers[0]).stack(self._layers)
        return as_array(stacked, "states").astype(np.float64)
