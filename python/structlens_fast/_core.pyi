from collections.abc import Hashable, Sequence
from enum import Enum
from typing import cast

from structlens_fast._types import Array, Floats, Heads, Integers

compiler: str
MAX_BYTES_OF_ALL_TABLES: float
FEWEST_CKA_TOKENS: int
NO_CUTOFF: int

class NoTreeError(ValueError):
    graph: int
    is_invalid_score: bool

class BadWeightError(ValueError):
    graph: int
    row: int
    column: int
    is_asymmetric: bool

class NonFiniteStateError(ValueError):
    item: int
    token: int

class Distance(Enum):
    ZHANG_SHASHA = cast(int, ...)
    TOP_DOWN = cast(int, ...)
    EDGES = cast(int, ...)

class LabelCodes:
    def encode(self, labels: tuple[object, ...], /) -> Heads: ...
    def labels(self) -> list[Hashable]: ...
    def count(self) -> int: ...

class PreparedTree:
    @property
    def codes(self) -> LabelCodes: ...
    def __init__(self, heads: Heads, labels: tuple[object, ...], codes: LabelCodes, /) -> None: ...
    def is_of(self, heads: object, labels: tuple[object, ...], codes: LabelCodes, /) -> bool: ...
    def __len__(self) -> int: ...

class Collection:
    def __init__(self, trees: Sequence[PreparedTree], /) -> None: ...
    def join(
        self, queries: Sequence[PreparedTree], first_own: int, cutoff: int, threads: int, /
    ) -> Integers: ...
    def nearest(self, queries: Sequence[PreparedTree], count: int, threads: int, /) -> Integers: ...

def current_isa() -> str: ...
def available_isas() -> list[str]: ...
def use_isa(name: str, /) -> None: ...
def find_cycle(heads: Heads, /) -> int: ...
def forward_trees(
    states: Array, lengths: Integers, with_distances: bool, threads: int, /
) -> tuple[Heads, Floats]: ...
def tree_distances(
    heads: Sequence[Heads],
    pairs: Integers,
    distance: Distance,
    threads: int,
    /,
) -> Integers: ...
def tree_matrix(heads: Sequence[Heads], distance: Distance, threads: int, /) -> Integers: ...
def plain_distance(
    a: object, b: object, labels_a: object, labels_b: object, distance: Distance, /
) -> int | None: ...
def plain_tree(heads: object, forest: bool, /) -> Heads | None: ...
def plain_arborescence(
    scores: object, root: int, single: bool, transposed: bool, /
) -> tuple[Heads, float] | None: ...
def edges_only_in(a: Heads, b: Heads, /) -> Heads: ...
def euclidean_trees(states: Array, lengths: Integers, threads: int, /) -> tuple[Heads, Floats]: ...
def dense_spanning_forests(
    weights: Array, lengths: Integers, sign: float, threads: int, /
) -> tuple[Heads, Floats]: ...
def sparse_spanning_forest(
    a: Heads, b: Heads, costs: Floats, nodes: int, ties_as_listed: bool, /
) -> tuple[Heads, Heads]: ...
def max_arborescences(
    scores: Array, lengths: Integers, root: int, single: bool, projective: bool, threads: int, /
) -> tuple[Heads, Floats]: ...
def max_sparse_arborescence(
    heads: Heads, dependents: Heads, scores: Floats, nodes: int, root: int, single: bool, /
) -> tuple[Heads, float]: ...
def k_means(points: Floats, k: int, candidates: int, draws: Floats, /) -> list[int]: ...
def check_weighted(heads: Sequence[Heads], pairs: Integers, /) -> None: ...
def weighted_distances(
    heads: Sequence[Heads],
    labels: Sequence[Heads],
    node_costs: Sequence[Floats],
    rename_table: Floats | None,
    rename_constant: float,
    pairs: Integers,
    cutoff: float,
    threads: int,
    /,
) -> Floats: ...
def weighted_mapping(
    heads: Sequence[Heads],
    labels: Sequence[Heads],
    node_costs: Sequence[Floats],
    rename_table: Floats | None,
    rename_constant: float,
    /,
) -> tuple[float, Heads]: ...
def unit_distance(a: PreparedTree, b: PreparedTree, cutoff: int, /) -> int: ...
def unit_mapping(a: PreparedTree, b: PreparedTree, /) -> tuple[int, Heads]: ...
def unit_matrix(
    firsts: Sequence[PreparedTree],
    seconds: Sequence[PreparedTree],
    distance: Distance,
    cutoff: int,
    threads: int,
    /,
) -> Integers: ...
def table_distance(a: PreparedTree, b: PreparedTree, in_corridor: bool, cutoff: int, /) -> int: ...
def linear_cka(states: Array, mask: Array, threads: int, /) -> Floats: ...
def mean_cosines(states: Array, mask: Array, threads: int, /) -> Floats: ...
def sum_directions(states: Array, weights: Floats, threads: int, /) -> Floats: ...
def count_subtrees(
    trees: Sequence[Heads], size: int, min_support: int, modulus: int, /
) -> float: ...
def top_subtrees(
    trees: Sequence[Heads],
    size: int,
    min_support: int,
    top: int,
    by_absence: bool,
    distinct: bool,
    /,
) -> list[tuple[list[int], list[int], list[int]]]: ...
