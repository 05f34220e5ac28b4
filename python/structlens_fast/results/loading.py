"""Opens stored results."""

from __future__ import annotations

from structlens_fast._types import PathLike
from structlens_fast.results.analysis import Analysis
from structlens_fast.results.confidence import Confidence
from structlens_fast.results.dynamics import Dynamics
from structlens_fast.results.evaluation import Evaluation
from structlens_fast.storage.results_folder import Store

_KINDS: dict[str, type[Analysis | Evaluation | Confidence | Dynamics]] = {
    Analysis.kind: Analysis,
    Evaluation.kind: Evaluation,
    Confidence.kind: Confidence,
    Dynamics.kind: Dynamics,
}


def load(folder: PathLike) -> Analysis | Evaluation | Confidence | Dynamics:
    """The results in a folder that `save`, or a run with `out=`, wrote.

    Raises
    ------
    ValueError
        If the folder is incomplete, damaged, or from a newer release.
    """
    store = Store.open(folder)
    if store.kind not in _KINDS:
        raise ValueError(f"{folder} holds results of an unknown kind, {store.kind!r}")
    result_type = _KINDS[store.kind]
    settings = store.manifest.settings
    for key in result_type.required_settings:
        if key not in settings:
            raise ValueError(f"{folder} is damaged: its manifest lacks the setting {key!r}")
    records = store.read_all()
    try:
        result = result_type.from_records(records, settings)
        result.check()
    except (KeyError, TypeError, ValueError, IndexError) as error:
        raise ValueError(f"{folder} is damaged: {error!r}") from error
    return result
