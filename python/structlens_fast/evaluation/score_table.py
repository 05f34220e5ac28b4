"""A table of scores, with a row for each model and a column for each corpus or probe."""

from __future__ import annotations

import json

import numpy as np

from structlens_fast import distributed
from structlens_fast._sampling import draw
from structlens_fast._types import JsonObject
from structlens_fast.data.corpus import Corpus
from structlens_fast.data.texts import sample_text
from structlens_fast.evaluation.generation import summed_loss, total_losses
from structlens_fast.evaluation.likelihood import likelihood_task
from structlens_fast.evaluation.probes import PRACTISED, UNSEEN, ProbeItem, Probes
from structlens_fast.evaluation.questions import question_task
from structlens_fast.evaluation.result import Evaluation, cell_record
from structlens_fast.evaluation.summaries import summary_task
from structlens_fast.evaluation.task import (
    LIKELIHOOD,
    ItemScore,
    ScoringOptions,
    Task,
    item_logits,
    outcome_of,
    right_answers,
    targets_of,
)
from structlens_fast.feedback import notice
from structlens_fast.models.batches import Batch, window_batches
from structlens_fast.models.edits import evaluating
from structlens_fast.models.loading import Loaded
from structlens_fast.models.options import PromptOptions
from structlens_fast.models.self_checks import tolerance
from structlens_fast.models.text.tokenizer import PromptTokenizer
from structlens_fast.models.text.windows import all_windows
from structlens_fast.storage.results_folder import Manifest, Record, Store, pack_json, unpack_json
from structlens_fast.storage.resume import SAME_MODEL
from structlens_fast.storage.run import Rerun, Run, fingerprint

DEFAULT_WINDOW = 512


def text_task(loaded: Loaded, corpus: Corpus, scoring_options: ScoringOptions) -> Task:
    prompt_tokenizer = PromptTokenizer.of(
        loaded, PromptOptions(max_tokens=scoring_options.max_tokens or DEFAULT_WINDOW)
    )
    placed = [
        (ids, origin)
        for text, origin in zip(corpus.items, corpus.origins_of(corpus.items), strict=True)
        for ids in all_windows(prompt_tokenizer, [text])
    ]
    drawn = draw(placed, scoring_options.samples, scoring_options.seed)
    windows = [ids for ids, _ in drawn]
    if not windows:
        raise ValueError(f"{corpus.name} is too short: it has fewer than two tokens")
    # The first token has nothing to be predicted from, and a prefix is not the text's own.
    unscored = max(len(prompt_tokenizer.prefix), 1)

    def score(batch: Batch) -> list[ItemScore]:
        rows = [windows[index] for index in batch]
        tokens = len(rows[0]) - unscored
        return [ItemScore(loss, tokens) for loss in total_losses(loaded.predictor, rows, tokens)]

    predicted = [ProbeItem(ids, list(range(unscored, len(ids)))) for ids in windows]
    origins = [origin for _, origin in drawn]
    return Task(windows, window_batches(loaded.model, windows), score, predicted, origins=origins)


def chat_task(loaded: Loaded, corpus: Corpus, scoring_options: ScoringOptions) -> Task:
    """Score the replies in chats. A long chat loses its end, since replies need their start."""
    prompt_tokenizer = PromptTokenizer.of(loaded, scoring_options.prompt_options)
    chats = draw(corpus.items, scoring_options.samples, scoring_options.seed)
    inputs: list[ProbeItem] = []
    scored_chats = []
    cut = 0
    for chat in chats:
        whole = prompt_tokenizer.encode_prompt(prompt_tokenizer.render(chat.messages))
        ids = whole[: prompt_tokenizer.limit]
        if len(ids) < len(whole):
            cut += 1
        spans = prompt_tokenizer.reply_spans(chat.messages)
        scored = [at for span in spans for at in range(len(ids))[span] if at > 0]
        if scored:
            inputs.append(ProbeItem(ids, scored))
            scored_chats.append(chat)
    if not inputs:
        raise ValueError(f"no chat in {corpus.name} has a reply to score within the token limit")
    if cut:
        notice(
            f"{cut} of {len(chats)} chats lost their end to fit {prompt_tokenizer.limit:,} tokens"
        )
    if len(inputs) < len(chats):
        notice(f"{len(chats) - len(inputs)} of {len(chats)} chats have no reply to score")

    def score(index: int) -> ItemScore:
        item = inputs[index]
        loss = summed_loss(item_logits(loaded.predictor, item), targets_of(item))
        return ItemScore(loss, len(item.scored))

    return Task.item_by_item(inputs, score)._replace(
        predicted=inputs, origins=corpus.origins_of(scored_chats)
    )


PROBES = (*PRACTISED, UNSEEN)
_MOST_ITEMS_PER_PROBE = 32
_FILLER_TOKENS = 256

_TASKS = {
    "texts": text_task,
    "questions": question_task,
    "summaries": summary_task,
    "chats": chat_task,
}


def against(reference: Loaded, loaded: Loaded, task: Task) -> Task:
    """Extend a task on running text by the KL from `reference`, and the agreement with it."""
    if loaded.tokenizer.get_vocab() != reference.tokenizer.get_vocab():
        raise ValueError(f"KL needs one vocabulary, but {loaded.name} and {reference.name} differ")

    def score(index: int) -> ItemScore:
        item = task.predicted[index]
        logits = item_logits(loaded.predictor, item)
        wanted = logits
        if reference is not loaded:
            with evaluating(reference.given):
                wanted = item_logits(reference.predictor, item)
        if wanted.shape != logits.shape:
            raise ValueError(
                f"KL needs one vocabulary, but {loaded.name} predicts {logits.shape[1]:,} tokens "
                f"and {reference.name} {wanted.shape[1]:,}"
            )
        found = outcome_of(item, logits, wanted)
        return ItemScore(found.loss, found.tokens, {"kl": found.kl, "agreement": found.agreeing})

    return Task.item_by_item(task.inputs, score)._replace(origins=task.origins)


def probe_task(loaded: Loaded, name: str, scoring_options: ScoringOptions) -> Task:
    filler = all_windows(
        PromptTokenizer.of(loaded, PromptOptions(max_tokens=_FILLER_TOKENS)), [sample_text()]
    )
    count = min(scoring_options.samples or _MOST_ITEMS_PER_PROBE, _MOST_ITEMS_PER_PROBE)
    items = Probes.of(loaded, filler, scoring_options.seed).draw(name, count, "evaluate")
    if not items:
        raise ValueError(f"the context of {loaded.name} is too short for the probe {name!r}")

    def score(index: int) -> ItemScore:
        logits = item_logits(loaded.predictor, items[index])
        targets = targets_of(items[index])
        right = right_answers(items[index], logits)
        return ItemScore(summed_loss(logits, targets), len(targets), {"tokens_right": right})

    return Task.item_by_item(items, score)


def _score(loaded: Loaded, task: Task, settings: JsonObject, run: Run) -> Record:
    """Score each item: its summed loss, its number of tokens, and any other measures."""
    inputs = fingerprint(task.inputs)
    settings = {**settings, "inputs": inputs}

    def compute(batch: Batch) -> list[Record]:
        return [score.to_record() for score in task.score(batch)]

    # An item's inputs have several forms, but in each they are mostly its ids.
    rerun = Rerun([len(json.dumps(x)) for x in task.inputs], ["loss"], tolerance(loaded.model))
    records = run.over_batches("scores", settings, task.batches, compute, rerun)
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
        self._rows: list[list[Record]] = []

    def add_row(self, loaded: Loaded, model: JsonObject, baseline: int | None) -> None:
        """Score a model, which `model` describes. It will be tested against the row `baseline`."""
        row = len(self._rows)
        # Every corpus is checked before the first is scored.
        makers = _TASKS
        if self._scoring_options.scoring == LIKELIHOOD:
            makers = _TASKS | {"questions": likelihood_task}
        tasks = [
            makers[corpus.kind](loaded, corpus, self._scoring_options) for corpus in self._corpora
        ]
        tasks += [probe_task(loaded, name, self._scoring_options) for name in self._probes]
        settings = {**loaded.identity(), **self._scoring_options.settings()}
        if self._scoring_options.kl:
            self._reference = self._reference or loaded
            settings["reference"] = self._reference.identity()
            tasks = [against(self._reference, loaded, x) if x.predicted else x for x in tasks]
        if row == 0:  # only now, so that a model that fails to load leaves no folder
            self._store = self._run.open_store(self._manifest)
        cells = []
        for column, task in enumerate(tasks):
            cells.append(_score(loaded, task, settings, self._run.part(f"{row}-{column}")))
            if column < len(self._corpora):
                _notice_unreadable(model["name"], self._corpora[column], cells[-1])
        self._keep_row(cells, model, baseline)
        # Two metrics may well choose the same blocks.
        if baseline is not None and "plans" not in self._manifest.settings:
            pairs = zip(cells, self._rows[baseline], strict=True)
            if all(np.array_equal(own["loss"], other["loss"]) for own, other in pairs):
                notice(f"{model['name']} and the first model are {SAME_MODEL}")

    def repeat_row(self, row: int, model: JsonObject, baseline: int | None) -> None:
        """Add a model that is the same as that of an earlier `row`, without scoring it again."""
        self._keep_row(self._rows[row], model, baseline)

    def _keep_row(self, cells: list[Record], model: JsonObject, baseline: int | None) -> None:
        for column, scores in enumerate(cells):
            record = cell_record(scores, len(self._rows), column, {**model, "baseline": baseline})
            if self._store and distributed.is_leader():
                self._store.write(len(self._records), record)
            self._records.append(record)
        self._rows.append(cells)

    def result(self) -> Evaluation:
        return Evaluation(self._records, self._manifest.settings, self._run.provenance)
