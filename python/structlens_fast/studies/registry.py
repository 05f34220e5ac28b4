"""The list of all kinds of results: open a stored one, and build its report."""

from __future__ import annotations

import importlib
from dataclasses import replace
from typing import TYPE_CHECKING, TypeAlias, get_args

from structlens_fast._types import PathLike
from structlens_fast.about import needs_extra
from structlens_fast.feedback import Progress, no_progress
from structlens_fast.runs.results_folder import Store
from structlens_fast.studies.analysis.result import Analysis
from structlens_fast.studies.base import Result
from structlens_fast.studies.confidence.result import Confidence
from structlens_fast.studies.diff.result import Diff
from structlens_fast.studies.dynamics.result import Dynamics
from structlens_fast.studies.evaluation.result import Evaluation
from structlens_fast.studies.syntax.result import Syntax

if TYPE_CHECKING:
    from structlens_fast.report.page import Report

#: Every kind of result. A result's `kind` is also the name of its study's folder.
Stored: TypeAlias = Analysis | Evaluation | Confidence | Dynamics | Diff | Syntax
_KINDS: dict[str, type[Stored]] = {kind.kind: kind for kind in get_args(Stored)}


def load(folder: PathLike) -> Stored:
    """Open the results that `save`, or a run with `out=`, wrote. This needs no torch.

    Parameters
    ----------
    folder : str or path

    Returns
    -------
    Analysis, Diff, Syntax, Evaluation, Confidence or Dynamics

    Raises
    ------
    ValueError
        If the folder is incomplete, damaged, or from a newer release.

    Examples
    --------
    >>> states = np.random.default_rng(0).normal(size=(3, 10, 8))
    >>> sl.analyze_states(states, metrics="cka").save("results")
    >>> sl.load("results")
    Analysis('states', 1 samples, 3 layers, metrics=['cka'])
    """
    store = Store.open(folder)
    if store.kind not in _KINDS:
        raise ValueError(f"{folder} holds results of an unknown kind, {store.kind!r}")
    return _KINDS[store.kind]._load(store)


def build_report(
    result: Result, *, progress: Progress = no_progress, group_by: str | None = None, **options: int
) -> Report:
    """Draw the figures and tables of a result.

    Parameters
    ----------
    result : Analysis, Diff, Syntax, Evaluation, Confidence or Dynamics
    progress : callable, optional
        As in `analyze`.
    group_by : str, optional
        For an analysis: a field of its samples, whose groups are compared.
    **options
        For an analysis or a diff: `k`, `size`, `min_support`, `top`, `chunk_size` and `seed`, as
        the flags of the command `report`.

    Returns
    -------
    Report

    Examples
    --------
    >>> states = np.random.default_rng(0).normal(size=(4, 10, 8))
    >>> report = sl.build_report(sl.analyze_states(states, metrics="edge-edit"), k=2)
    >>> report.tables["influence"].columns
    ['block', 'edge-edit']
    """
    if not isinstance(result, Result):
        raise TypeError(f"there is no report for {type(result).__name__}")
    with needs_extra("models"):
        module = importlib.import_module(f"{__package__}.{result.kind}.report")
    if group_by is None:
        report = module.build(result, options, progress)
    elif isinstance(result, Analysis):
        report = module.build(result, options, progress, group_by)
    else:
        raise ValueError(f"only an analysis has groups, and this is a result of {result.kind}")
    return replace(report, provenance=result.provenance)
