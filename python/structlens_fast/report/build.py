"""From any result to its report."""

from __future__ import annotations

from typing import Any

from structlens_fast.report.analysis import analysis_report
from structlens_fast.report.document import Report
from structlens_fast.report.dynamics import dynamics_report
from structlens_fast.report.scores import confidence_report, evaluation_report
from structlens_fast.studies.results import Analysis
from structlens_fast.studies.scores import Confidence, Evaluation
from structlens_fast.studies.trajectories import Dynamics


def build_report(result: Any, **options: Any) -> Report:
    """The page, figures and tables of a result.

    For an `Analysis`, the options are those of `study_structure`: `k`, `size`, `min_support`,
    `top`, `chunk_size` and `seed`.
    """
    if isinstance(result, Analysis):
        return analysis_report(result, **options)
    if isinstance(result, Evaluation):
        return evaluation_report(result)
    if isinstance(result, Confidence):
        return confidence_report(result)
    if isinstance(result, Dynamics):
        return dynamics_report(result)
    raise TypeError(f"there is no report for {type(result).__name__}")
