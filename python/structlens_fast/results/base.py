"""What all results share: they are saved as records, and show their report in a notebook."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar

from structlens_fast._types import JsonObject, PathLike
from structlens_fast.about import needs_extra
from structlens_fast.storage.results_folder import Contents, Manifest, Record, save_records

if TYPE_CHECKING:
    from typing_extensions import Self


class Result:
    """A study's samples, and the settings of its run."""

    #: As the manifest names it.
    kind: ClassVar[str]
    #: The settings without which a stored result cannot be used.
    required_settings: ClassVar[tuple[str, ...]]
    settings: JsonObject
    #: The versions of the packages, each model's revision, and the command if there was one.
    provenance: JsonObject

    def _to_records(self) -> list[Record]:
        raise NotImplementedError

    @classmethod
    def from_records(cls, records: list[Record], settings: JsonObject) -> Self:
        raise NotImplementedError

    def check(self) -> None:
        """Raises ValueError unless the parts fit together, as they may not in an edited folder."""
        raise NotImplementedError

    def save(self, folder: PathLike, *, overwrite: bool = False) -> None:
        """Writes a folder that `load` reads.

        `overwrite` replaces earlier results and their report, and leaves any other files.
        """
        save_records(folder, self._contents(), overwrite=overwrite)

    def _contents(self) -> Contents:
        records = self._to_records()
        return Contents(Manifest(self.kind, self.settings, len(records), self.provenance), records)

    def _repr_html_(self) -> str:
        with needs_extra("models"):
            from structlens_fast.report.build import build_report

        return build_report(self)._repr_html_()


@dataclass(frozen=True, eq=False, repr=False)
class Records(Result):
    """A result that keeps its samples as they are stored."""

    records: list[Record]
    settings: JsonObject
    provenance: JsonObject = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.settings['model']!r}, {len(self.records)} records)"

    def _to_records(self) -> list[Record]:
        return self.records

    @classmethod
    def from_records(cls, records: list[Record], settings: JsonObject) -> Self:
        return cls(records, settings)
