"""What `analyze` was asked for, and how that becomes a job for one model."""

from __future__ import annotations

from dataclasses import dataclass, field

from structlens_fast._checks import check_choice, thread_count
from structlens_fast._types import JsonObject, Text
from structlens_fast.data.texts import TokenIds
from structlens_fast.layers.metrics import notice_too_short, refuse_too_long
from structlens_fast.models.anatomy import text_config
from structlens_fast.models.loading import Loaded
from structlens_fast.models.parts import PARTS, check_part, decoder_start
from structlens_fast.models.text.encoder import Encoder, Wording
from structlens_fast.models.types import Model
from structlens_fast.runs.budget import Budget, Estimator
from structlens_fast.runs.run import Run, fingerprint
from structlens_fast.studies.jobs.identity import describe_function
from structlens_fast.studies.jobs.job import Job
from structlens_fast.studies.jobs.nodes import Nodes, Selection
from structlens_fast.studies.jobs.samples import Encoded, Windowing, cut_texts, for_decoder
from structlens_fast.studies.pipeline import Method


@dataclass(frozen=True)
class Request:
    """Making one refuses what can be known to fail before a model is loaded."""

    texts: list[Text | TokenIds]
    method: Method
    wording: Wording
    selection: Selection
    part: str | None = None
    encoder_texts: list[Text | TokenIds] | None = None
    windowing: Windowing | None = None
    budget: Budget = field(default_factory=Budget)
    batch_size: int = 8

    def __post_init__(self) -> None:
        if self.part is not None:
            check_choice(self.part, PARTS, "part")
        if self.wording.chat and any(isinstance(text, TokenIds) for text in self.texts):
            raise ValueError("token ids are read as they are, so leave out chat")
        if self.encoder_texts is None:
            return
        if self.part != "decoder" or self.windowing:
            raise ValueError("encoder_texts go with part='decoder', and without a window")
        if len(self.encoder_texts) != len(self.texts):
            raise ValueError(
                f"there are {len(self.texts)} texts, but {len(self.encoder_texts)} encoder_texts"
            )

    @property
    def needs_no_tokenizer(self) -> bool:
        texts = self.texts + (self.encoder_texts or [])
        return self.selection.unit == "token" and all(isinstance(t, TokenIds) for t in texts)

    def job(self, loaded: Loaded, run: Run, revision: str | None) -> Job:
        check_part(loaded.model, self.part)
        self._check_ids(loaded.model)
        encoder = Encoder.of(loaded, self.wording)
        samples = self._samples(loaded, encoder)
        nodes = self.selection.nodes(encoder, samples)
        self._check_cost(loaded, samples, nodes)
        settings = {
            **loaded.identity(),
            **self._settings(),
            "inputs": fingerprint([sample.ids + sample.source for sample in samples]),
        }
        if self.selection.settings():
            settings["nodes"] = fingerprint([each.positions.tolist() for each in nodes])
        if revision is not None:
            settings["revision"] = revision
        run = run.of(loaded.revisions)
        return Job(samples, nodes, loaded.tokenizer, self.method, settings, run)

    def _check_ids(self, model: Model) -> None:
        for text in self.texts + (self.encoder_texts or []):
            if not isinstance(text, TokenIds):
                continue
            vocabulary = text_config(model).vocab_size
            if max(text.ids) >= vocabulary:
                raise ValueError(
                    f"a text has the id {max(text.ids)}, but the model has only {vocabulary} tokens"
                )

    def _samples(self, loaded: Loaded, encoder: Encoder) -> list[Encoded]:
        if self.windowing:
            samples = self.windowing.draw(encoder, self.texts)
        else:
            samples = cut_texts(encoder, self.texts)
        if self.part != "decoder":
            return samples
        sources = cut_texts(encoder, self.encoder_texts) if self.encoder_texts else samples
        return [
            for_decoder(target, source, decoder_start(loaded.model, target.ids))
            for target, source in zip(samples, sources, strict=True)
        ]

    def _check_cost(self, loaded: Loaded, samples: list[Encoded], nodes: list[Nodes]) -> None:
        method = self.method
        counts = [len(each.positions) for each in nodes]
        method.rule.check_length(max(counts))
        refuse_too_long(method.metrics, max(counts))
        notice_too_short(method.metrics, counts)
        cores = thread_count(method.threads)
        estimator = Estimator(loaded.model, method.work, method.adjacent, cores)
        self.budget.check(estimator, [len(sample.ids) for sample in samples], counts)

    def _settings(self) -> JsonObject:
        """An option that came after the first release is listed only when it is used."""
        rule = self.method.rule
        max_tokens = self.wording.max_tokens
        settings = {
            "metrics": list(self.method.metrics),
            "pairs": "adjacent" if self.method.adjacent else "all",
            "direction": rule.direction,
            "edge_scores": describe_function(rule.edge_scores) if rule.edge_scores else None,
            "max_tokens": None if max_tokens is None else int(max_tokens),
            "chat": bool(self.wording.chat),
            "final_norm": bool(self.method.final_norm),
            "batch_size": self.batch_size,
            **self.wording.settings(),
            **self.selection.settings(),
        }
        if self.windowing:
            settings["window"] = int(self.windowing.window)
        if self.part:
            settings["part"] = self.part
        return settings
