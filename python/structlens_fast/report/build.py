"""From any result to its report."""

from __future__ import annotations

from dataclasses import replace

from structlens_fast.feedback import Progress, no_progress
from structlens_fast.report.analysis import analysis_report
from structlens_fast.report.confidence import confidence_report
from structlens_fast.report.document import Report
from structlens_fast.report.dynamics import dynamics_report
from structlens_fast.report.evaluation import evaluation_report
from structlens_fast.results.analysis import Analysis
from structlens_fast.results.base import Result
from structlens_fast.results.confidence import Confidence
from structlens_fast.results.dynamics import Dynamics
from structlens_fast.results.evaluation import Evaluation
from structlens_fast.results.structure import StructureOptions, study_structure


def build_report(result: Result, *, progress: Progress = no_progress, **options: int) -> Report:
    """The page, figures and tables of a result.

    Parameters
    ----------
    result : Analysis, Evaluation, Confidence or Dynamics
    **options
        For an `Analysis`: the islands `k` (3), the nodes per subtree `size` (8), `min_support`
        (2), the subtrees per ranking `top` (100), `chunk_size` (4) and `seed` (42).
    """
    return replace(_report_of(result, progress, options), provenance=result.provenance)


def _report_of(result: Result, progress: Progress, options: dict[str, int]) -> Report:
    if isinstance(result, Analysis):
        return analysis_report(study_structure(result, StructureOptions(**options), progress))
    if isinstance(result, Evaluation):
        return evaluation_report(result)
    if isinstance(result, Confidence):
        return confidence_report(result)
    if isinstance(result, Dynamics):
        return dynamics_report(result)
    raise TypeError(f"there is no report for {type(result).__name__}")
