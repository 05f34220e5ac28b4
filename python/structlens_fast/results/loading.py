"""Opens stored results."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TypeAlias, TypeVar, get_args

from structlens_fast._types import PathLike
from structlens_fast.feedback import notice
from structlens_fast.results.analysis import Analysis
from structlens_fast.results.confidence import Confidence
from structlens_fast.results.diff import Diff
from structlens_fast.results.dynamics import Dynamics
from structlens_fast.results.evaluation import Evaluation
from structlens_fast.results.syntax import Syntax
from structlens_fast.storage.results_folder import MANIFEST, PARTS, Store

Stored: TypeAlias = Analysis | Evaluation | Confidence | Dynamics | Diff | Syntax
_KINDS: dict[str, type[Stored]] = {kind.kind: kind for kind in get_args(Stored)}
_Controlled = TypeVar("_Controlled", Analysis, Syntax)


def load(folder: PathLike) -> Stored:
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
        result = replace(_with_parts(result, store.path), provenance=store.manifest.provenance)
        result.check()
    except (KeyError, TypeError, ValueError, IndexError) as error:
        raise ValueError(f"{folder} is damaged: {error!r}") from error
    return result


def _with_parts(result: Stored, folder: Path) -> Stored:
    if isinstance(result, Analysis):
        return replace(result, controls=_controls(folder, Analysis))
    if isinstance(result, Syntax):
        return replace(result, controls=_controls(folder, Syntax))
    if isinstance(result, Diff):
        names = enumerate(result.settings["runs"])
        runs = {name: _part(folder / PARTS / str(number), Analysis) for number, name in names}
        return replace(result, runs=runs)
    return result


def _part(folder: Path, kind: type[_Controlled]) -> _Controlled:
    part = load(folder)
    if not isinstance(part, kind):
        raise ValueError(f"{folder} holds results of another kind")
    return part


def _controls(folder: Path, kind: type[_Controlled]) -> dict[str, _Controlled]:
    controls = {}
    for manifest in sorted(folder.glob(f"{PARTS}/*/{MANIFEST}")):
        store = Store.open(manifest.parent)
        name = store.path.name
        if store.manifest.settings.get("control") != name:  # as in what a killed write left
            continue
        if store.is_complete:
            controls[name] = _part(store.path, kind)
        else:
            notice(f"the control {name} is incomplete and left out; repeat its run")
    return controls
