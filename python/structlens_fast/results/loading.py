"""Opens stored results."""

from __future__ import annotations

from dataclasses import replace

from structlens_fast._types import PathLike
from structlens_fast.feedback import notice
from structlens_fast.results.analysis import Analysis
from structlens_fast.results.confidence import Confidence
from structlens_fast.results.dynamics import Dynamics
from structlens_fast.results.evaluation import Evaluation
from structlens_fast.storage.results_folder import MANIFEST, PARTS, Store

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
    result = replace(result, provenance=store.manifest.provenance)
    return _with_controls(result, store) if isinstance(result, Analysis) else result


def _with_controls(analysis: Analysis, store: Store) -> Analysis:
    controls = {}
    for manifest in sorted(store.path.glob(f"{PARTS}/*/{MANIFEST}")):
        folder = manifest.parent
        part = Store.open(folder)
        if part.manifest.settings.get("control") != folder.name:  # as what a killed write left
            continue
        if not part.is_complete:
            notice(f"the control {folder.name} is incomplete and left out; repeat its run")
            continue
        control = load(folder)
        if not isinstance(control, Analysis) or not analysis.can_be_controlled_by(control):
            raise ValueError(f"{folder} is not a control of the analysis in {store.path}")
        controls[folder.name] = control
    return replace(analysis, controls=controls)
