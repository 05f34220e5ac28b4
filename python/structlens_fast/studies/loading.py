"""Opens stored results."""

from __future__ import annotations

from typing import Any

from structlens_fast.storage.files import PathLike
from structlens_fast.storage.results_folder import Store
from structlens_fast.studies.results import Analysis
from structlens_fast.studies.scores import Confidence, Evaluation
from structlens_fast.studies.trajectories import Dynamics

_KINDS: dict[str, Any] = {
    "analysis": Analysis,
    "evaluation": Evaluation,
    "confidence": Confidence,
    "dynamics": Dynamics,
}


def load(folder: PathLike) -> Any:
    """The results in a folder that `save`, or a run with `out=`, wrote.

    Raises
    ------
    ValueError
        If the folder is incomplete, damaged, or from a newer release.
    """
    store = Store.open(folder)
    if store.kind not in _KINDS:
        raise ValueError(f"{folder} holds results of an unknown kind, {store.kind!r}")
    for key in _KINDS[store.kind].required_settings:
        if key not in store.manifest.settings:
            raise ValueError(f"{folder} is damaged: its manifest lacks the setting {key!r}")
    records = store.read_all()
    try:
        result = _KINDS[store.kind].from_records(records, store.manifest.settings)
        result.check()
    except (KeyError, TypeError, ValueError, IndexError) as error:
        raise ValueError(f"{folder} is damaged: {error!r}") from error
    return result
