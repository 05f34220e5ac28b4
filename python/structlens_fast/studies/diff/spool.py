"""Keeps two models' states on disk, since the models are never in memory together."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import torch

from structlens_fast._arrays import as_array
from structlens_fast._types import Array, Floats
from structlens_fast.layers import cka

MAX_GIGABYTES = 16
_BYTES_PER_GIGABYTE = 1e9


class Spool:
    """Past its limit it takes no more, and `is_whole` is false."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._bytes = 0

    @property
    def is_whole(self) -> bool:
        return self._bytes <= MAX_GIGABYTES * _BYTES_PER_GIGABYTE

    def _file(self, run: int, sample: int) -> Path:
        return self._folder / f"{run}-{sample}"

    def add(self, run: int, sample: int, states: torch.Tensor) -> None:
        """Takes a sample's next layer."""
        if not self.is_whole:
            return
        array = as_array(states, "states")
        self._bytes += array.nbytes
        with self._file(run, sample).open("ab") as file:
            np.save(file, array)

    def _layers(self, run: int, sample: int) -> list[Array]:
        path = self._file(run, sample)
        layers = []
        with path.open("rb") as file:
            while file.tell() < path.stat().st_size:
                layers.append(np.load(file))
        return layers

    def cka(self, sample: int) -> Floats:
        """[layers of run 0, layers of run 1], over the nodes that both have."""
        a = self._layers(0, sample)
        b = self._layers(1, sample)
        nodes = min(len(a[0]), len(b[0]))
        if nodes < cka.MIN_TOKENS:
            return np.full((len(a), len(b)), np.nan)
        return cka.linear_cka([layer[:nodes] for layer in a + b])[: len(a), len(a) :].clip(-1, 1)
