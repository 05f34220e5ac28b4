"""What a pruning did and what the model lost, as pruning.json holds it."""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass, field
from typing import TypeAlias

from structlens_fast._types import JsonObject
from structlens_fast.about import WRITTEN_BY

FORMAT_VERSION = 1
RECORD = "pruning.json"
#: The pruned model's perplexity over the dense model's.
RATIO = "perplexity ratio"
#: The measure of lost knowledge.
FACTS_KL = "KL on facts"

#: A number, or None in place of what is not finite, which JSON cannot hold.
Number: TypeAlias = float | None
#: A value, and the two ends of its 95% interval.
Estimate: TypeAlias = list[Number]


def as_number(value: float) -> Number:
    return float(value) if math.isfinite(value) else None


@dataclass(frozen=True)
class Candidate:
    """A set of blocks that the search measured."""

    blocks: list[int]
    proposed_by: list[str]
    held_out_loss: Number
    kl: Number
    probe_kl: Number
    recall_kl: Number = None


@dataclass(frozen=True)
class BlockChoice:
    """The blocks to remove, and the scores of all blocks by each measure that chose them."""

    removed: list[int]
    metric: str
    influence: dict[str, list[Number]] = field(default_factory=dict)
    candidates: list[Candidate] | None = None

    def to_json(self) -> JsonObject:
        """Leave out `recall_kl` where a search did not measure it."""
        content = asdict(self)
        for candidate in content["candidates"] or []:
            if candidate["recall_kl"] is None:
                del candidate["recall_kl"]
        return content


@dataclass(frozen=True)
class HeldOutLoss:
    dense: Number
    without_repair: Number
    with_repair: Number


@dataclass(frozen=True)
class Repair:
    """The blocks that a repair changed, those that took neurons of removed ones, and its gain."""

    repaired_blocks: list[int]
    pooled_blocks: list[int]
    own_text_tokens: int
    held_out_loss: HeldOutLoss


@dataclass(frozen=True)
class Healing:
    """A run of distillation. `held_out_cost` is by the number of each step that was checked."""

    tokens: int
    rank: int
    steps: int
    kept_step: int
    held_out_cost: dict[str, Number]


@dataclass(frozen=True)
class Measures:
    """One model's measured `estimates` and counted `sizes`, by name. Quantised sizes are None."""

    estimates: dict[str, Estimate]
    sizes: dict[str, int | None]

    @property
    def by_name(self) -> dict[str, Estimate | int | None]:
        return {**self.estimates, **self.sizes}

    @classmethod
    def from_json(cls, stored: JsonObject) -> Measures:
        estimates = {name: value for name, value in stored.items() if isinstance(value, list)}
        return cls(estimates, {name: stored[name] for name in stored if name not in estimates})


@dataclass(frozen=True)
class Verdict:
    """The dense and the pruned model on so many `tokens` of a `text` that no search or fit saw.

    `collapsed` names the probes that the pruned model has lost, and `much_worse_on` the other kinds
    of text on which it loses much more.
    """

    text: str
    tokens: int
    dense: Measures
    pruned: Measures
    collapsed: list[str]
    much_worse_on: list[str]

    def to_json(self) -> JsonObject:
        return {**vars(self), "dense": self.dense.by_name, "pruned": self.pruned.by_name}

    @classmethod
    def from_json(cls, stored: JsonObject) -> Verdict:
        measures = {name: Measures.from_json(stored[name]) for name in ("dense", "pruned")}
        values: JsonObject = stored | measures
        return cls(**values)


@dataclass(frozen=True)
class DenseModel:
    """The model before pruning. `weights` is a checksum, and `revision` its commit on the hub."""

    model: str
    revision: str | None
    weights: str
    dtype: str
    device: str
    blocks: int

    @classmethod
    def of(cls, settings: JsonObject, commit: str | None, blocks: int) -> DenseModel:
        """Take the facts from the `settings` that `Loaded.identity` gives."""
        checksum = settings["identity"]["checksum"]
        return cls(
            settings["model"], commit, checksum, settings["dtype"], settings["device"], blocks
        )


@dataclass(frozen=True)
class CalibrationSummary:
    source: str | None
    windows: int
    tokens: int
    seed: int


@dataclass(frozen=True)
class PruningRecord:
    """One pruning. A stage that did not run is None. `warnings` are the run's notices."""

    dense: DenseModel
    choice: BlockChoice
    calibration: CalibrationSummary | None = None
    repair: Repair | None = None
    healing: Healing | None = None
    verdict: Verdict | None = None
    tokens_per_second: dict[str, float] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    @property
    def repaired_blocks(self) -> list[int]:
        return self.repair.repaired_blocks if self.repair else []

    def to_json(self, *, with_speeds: bool = True) -> JsonObject:
        """Lay the record out as in pruning.json. The speeds differ from one run to the next."""
        content = {
            "format_version": FORMAT_VERSION,
            "written_by": WRITTEN_BY,
            **asdict(self.dense),
            "calibration": self.calibration and asdict(self.calibration),
            **self.choice.to_json(),
            **(asdict(self.repair) if self.repair else {"repaired_blocks": []}),
            "healing": self.healing and asdict(self.healing),
            "verdict": self.verdict and self.verdict.to_json(),
            "warnings": self.warnings,
        }
        if with_speeds and self.tokens_per_second:
            content["tokens_per_second"] = self.tokens_per_second
        return {name: value for name, value in content.items() if value is not None}

    @classmethod
    def from_json(cls, stored: JsonObject) -> PruningRecord:
        """Read the record of a model that had a verdict."""
        candidates = None
        if "candidates" in stored:
            candidates = [Candidate(**each) for each in stored["candidates"]]
        repair = None
        if "held_out_loss" in stored:
            repair = Repair(
                stored["repaired_blocks"],
                stored["pooled_blocks"],
                stored["own_text_tokens"],
                HeldOutLoss(**stored["held_out_loss"]),
            )
        return cls(
            dense=DenseModel(
                stored["model"],
                stored.get("revision"),
                stored["weights"],
                stored["dtype"],
                stored["device"],
                stored["blocks"],
            ),
            choice=BlockChoice(
                stored["removed"], stored["metric"], stored["influence"], candidates
            ),
            calibration=CalibrationSummary(**stored["calibration"]),
            repair=repair,
            healing=Healing(**stored["healing"]) if "healing" in stored else None,
            verdict=Verdict.from_json(stored["verdict"]),
            tokens_per_second=stored["tokens_per_second"],
            warnings=stored["warnings"],
        )
