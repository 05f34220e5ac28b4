"""What `prune` returns."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

from structlens_fast._types import JsonObject, PathLike
from structlens_fast.models.loading import Loaded
from structlens_fast.models.saving.checkpoint import save_checkpoint
from structlens_fast.models.saving.reloading import check_reloads
from structlens_fast.models.types import Model, Tokenizer
from structlens_fast.runs.atomic_write import check_target, staged_folder
from structlens_fast.studies.pruning.folder import (
    CARD,
    PRUNED_FOLDER,
    has_foreign_card,
    write_record,
)
from structlens_fast.studies.pruning.model_card import model_card


@dataclass(frozen=True)
class Pruned:
    """A pruned model.

    Attributes
    ----------
    removed : list of int
        Blocks, numbered as in the dense model.
    record : dict
        What was removed and why: the influences, the candidates and the repair. Its "verdict" has
        what was lost: perplexity, KL, agreement, the probes and the sizes.
    tokens_per_second : dict
        Of generating with the "dense" and the "pruned" model, as measured here.
    series : list of dict
        Of a run with several counts, each one's record. This model is the last.
    """

    loaded: Loaded
    removed: list[int]
    record: JsonObject = field(repr=False)
    tokens_per_second: dict[str, float] = field(default_factory=dict, repr=False)
    series: list[JsonObject] = field(default_factory=list, repr=False)

    @property
    def timed_record(self) -> JsonObject:
        """The record with the speeds, as it is saved."""
        if not self.tokens_per_second:
            return self.record
        return {**self.record, "tokens_per_second": self.tokens_per_second}

    @property
    def model(self) -> Model:
        """The model that `prune` was given or loaded, in any wrapper that it had."""
        return cast(Model, self.loaded.given)

    @property
    def tokenizer(self) -> Tokenizer:
        return self.loaded.tokenizer

    def save(self, folder: PathLike, *, overwrite: bool = False) -> None:
        """Save a standard checkpoint, with pruning.json and a model card.

        `overwrite` replaces the files of an earlier `save`, and leaves any others.
        """
        check_target(folder, PRUNED_FOLDER, overwrite)
        with staged_folder(folder, PRUNED_FOLDER) as staging:
            save_checkpoint(self.loaded, self.removed, staging)
            check_reloads(self.loaded, staging)
            if "verdict" in self.record and not has_foreign_card(Path(folder)):
                (staging / CARD).write_text(model_card(self.record), encoding="utf-8")
            write_record(staging, self.timed_record)
