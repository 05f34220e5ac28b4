"""From any result to its report."""

from __future__ import annotations

from dataclasses import replace

from structlens_fast.feedback import Progress, no_progress
from structlens_fast.report.analysis import analysis_report
from structlens_fast.report.confidence import confidence_report
from structlens_fast.report.diff import diff_report
from structlens_fast.report.document import Report
from structlens_fast.report.dynamics import dynamics_report
from structlens_fast.report.evaluation import evaluation_report
from structlens_fast.report.syntax import syntax_report
from structlens_fast.results.analysis import Analysis
from structlens_fast.results.base import Result
from structlens_fast.results.confidence import Confidence
from structlens_fast.results.diff import Diff
from structlens_fast.results.dynamics import Dynamics
from structlens_fast.results.evaluation import Evaluation
from structlens_fast.results.structure import StructureOptions, study_structure
from structlens_fast.results.syntax import Syntax


def build_report(result: Result, *, progress: Progress = no_progress, **options: int) -> Report:
    """The page, figures and tables of a result.

    Parameters
    ----------
    result : Analysis, Diff, Syntax, Evaluation, Confidence or Dynamics
    **options
        For an `Analysis`: the islands `k` (3), the nodes per subtree `size` (8), `min_support`
        (2), the subtrees per ranking `top` (100), `chunk_size` (4) and `seed` (42). A `Diff` reads
        `k`, `chunk_size` and `seed`.
    """
    return replace(_report_of(result, progress, options), provenance=result.provenance)


def _report_of(result: Result, progress: Progress, options: dict[str, int]) -> Report:
    if isinstance(result, Analysis):
        return analysis_report(study_structure(result, StructureOptions(**options), progress))
    if isinstance(result, Diff):
        return diff_report(result, StructureOptions(**options))
    if isinstance(result, Syntax):
        return syntax_report(result)
    if isinstance(result, Evaluation):
        return evaluation_report(result)
    if isinstance(result, Confidence):
        return confidence_report(result)
    if isinstance(result, Dynamics):
        return dynamics_report(result)
    raise TypeError(f"there is no report for {type(result).__name__}")
