from collections.abc import Sequence
from enum import Enum
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

compiler: str

class Distance(Enum):
    ZHANG_SHASHA = cast(int, ...)
    TOP_DOWN = cast(int, ...)
    EDGES = cast(int, ...)

def current_isa() -> str: ...
def available_isas() -> list[str]: ...
def use_isa(name: str, /) -> None: ...
def find_cycle(heads: NDArray[np.int32], /) -> int: ...
def forward_trees(
    states: NDArray[Any], lengths: NDArray[np.int64], with_distances: bool, threads: int, /
) -> tuple[NDArray[np.int32], NDArray[np.float64]]: ...
def tree_distances(
    heads: Sequence[NDArray[np.int32]],
    labels: Sequence[NDArray[np.int32]],
    pairs: NDArray[np.int64],
    distance: Distance,
    threads: int,
    /,
) -> NDArray[np.int64]: ...
def edges_only_in(a: NDArray[np.int32], b: NDArray[np.int32], /) -> NDArray[np.int32]: ...
def pairwise_squared_distances(states: NDArray[Any], threads: int, /) -> NDArray[np.float64]: ...
def max_arborescences(
    scores: NDArray[Any], lengths: NDArray[np.int64], root: int, single: bool, threads: int, /
) -> tuple[NDArray[np.int32], NDArray[np.float64]]: ...
def count_subtrees(
    trees: Sequence[NDArray[np.int32]], size: int, min_support: int, modulus: int, /
) -> float: ...
def top_subtrees(
    trees: Sequence[NDArray[np.int32]], size: int, min_support: int, top: int, by_absence: bool, /
) -> list[tuple[list[int], list[int], list[int]]]: ...
