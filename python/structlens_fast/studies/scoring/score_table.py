"""A table of scores, with a row for each model and a column for each corpus or probe."""

from __future__ import annotations

import numpy as np

from structlens_fast._types import JsonObject
from structlens_fast.data.corpus import Corpus
from structlens_fast.feedback import notice
from structlens_fast.models.loading import Loaded
from structlens_fast.runs import distributed
from structlens_fast.runs.batches import Batch
from structlens_fast.runs.results_folder import Manifest, Record, Store, pack_json, unpack_json
from structlens_fast.runs.resume import IDENTITY, SAME_MODEL, model_difference
from structlens_fast.runs.run import Run, fingerprint
from structlens_fast.studies.evaluation.result import Evaluation, cell_record
from structlens_fast.studies.scoring.fidelity import PROBES, against, probe_task
from structlens_fast.studies.scoring.questions import question_task
from structlens_fast.studies.scoring.summaries import summary_task
from structlens_fast.studies.scoring.task import ScoringOptions, Task
from structlens_fast.studies.scoring.texts import chat_task, text_task

_TASKS = {
    "texts": text_task,
    "questions": question_task,
    "summaries": summary_task,
    "chats": chat_task,
}


def _score(loaded: Loaded, task: Task, settings: JsonObject, run: Run) -> Record:
    """Score each item: its summed loss, its number of tokens, and any other measures."""
    inputs = fingerprint(task.inputs)
    settings = {**settings, "inputs": inputs}

    def compute(batch: Batch) -> list[Record]:
        return [score.to_record() for score in task.score(batch)]

    # An item stored without this array was scored before answers were checked, and is done again.
    records = run.over_batches("scores", settings, task.batches, compute, needed="unreadable")
    answers = [unpack_json(record.pop("unreadable")) for record in records]
    columns = {name: np.array([record[name] for record in records]) for name in records[0]}
    if not np.isfinite(columns["loss"]).all():
        raise ValueError(f"{loaded.name} gives NaN or infinite losses; try a wider dtype")
    unreadable = [answer for answer in answers if answer is not None]
    if any(task.passages):
        columns["passage"] = np.array(task.passages)
    if task.origins:
        columns["origins"] = pack_json([origin.stored() for origin in task.origins])
    return {**columns, "inputs": pack_json(inputs), "unreadable": pack_json(unreadable)}


def _notice_unreadable(name: str, corpus: Corpus, scores: Record) -> None:
    answers = unpack_json(scores["unreadable"])
    if answers:
        wanted = "a label" if corpus.kind == "questions" else "a summary to compare"
        notice(
            f"{len(answers)} of {len(scores['loss'])} answers of {name} on {corpus.name} could not "
            f"be read as {wanted}, and score 0; one begins {answers[0]!r}"
        )


class ScoreTable:
    """Collects the scores of several models. With `run.out`, each cell is a resumable run."""

    def __init__(
        self,
        corpora: list[Corpus],
        scoring_options: ScoringOptions,
        rows: int,
        about: JsonObject,
        run: Run,
    ) -> None:
        if scoring_options.kl and not any(corpus.kind in ("texts", "chats") for corpus in corpora):
            raise ValueError("KL is measured on texts and chats, and the data has neither")
        self._probes = PROBES if scoring_options.probes else ()
        self._names = [*(corpus.name for corpus in corpora), *self._probes]
        settings = {**about, "data": self._names, **scoring_options.settings()}
        self._manifest = Manifest(Evaluation.kind, settings, rows * len(self._names))
        self._reference: Loaded | None = None
        self._corpora = corpora
        self._scoring_options = scoring_options
        self._run = run
        self._store: Store | None = None
        self._records: list[Record] = []
        self._identities: list[JsonObject] = []

    def add_row(self, loaded: Loaded, model: JsonObject, baseline: int | None) -> None:
        """Score a model, which `model` describes. It will be tested against the row `baseline`."""
        row = len(self._records) // len(self._names)
        # Every corpus is checked before the first is scored.
        tasks = [
            _TASKS[corpus.kind](loaded, corpus, self._scoring_options) for corpus in self._corpora
        ]
        tasks += [probe_task(loaded, name, self._scoring_options) for name in self._probes]
        settings = {**loaded.identity(), **self._scoring_options.settings()}
        self._notice_same_model(model["name"], settings[IDENTITY], baseline)
        if self._scoring_options.kl:
            self._reference = self._reference or loaded
            settings["reference"] = self._reference.identity()
            tasks = [against(self._reference, loaded, x) if x.predicted else x for x in tasks]
        if row == 0:  # only now, so that a model that fails to load leaves no folder
            self._store = self._run.open_store(self._manifest)
        for column, task in enumerate(tasks):
            scores = _score(loaded, task, settings, self._run.part(f"{row}-{column}"))
            if column < len(self._corpora):
                _notice_unreadable(model["name"], self._corpora[column], scores)
            record = cell_record(scores, row, column, {**model, "baseline": baseline})
            if self._store and distributed.is_leader():
                self._store.write(len(self._records), record)
            self._records.append(record)

    def _notice_same_model(self, name: str, identity: JsonObject, baseline: int | None) -> None:
        self._identities.append(identity)
        # Two metrics may well choose the same blocks.
        if baseline is None or "plans" in self._manifest.settings:
            return
        if not model_difference(self._identities[baseline], identity):
            notice(f"{name} and the first model are {SAME_MODEL}")

    def result(self) -> Evaluation:
        return Evaluation(self._records, self._manifest.settings, self._run.provenance)
