"""What each command can do with a model, from the trials that the commands run themselves."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

from structlens_fast.feedback import first_line
from structlens_fast.models.ablation import Ablator
from structlens_fast.models.anatomy import refuse_encoder_decoder
from structlens_fast.models.edits import evaluating
from structlens_fast.models.loading import Loaded
from structlens_fast.models.parts import PARTS, open_reader
from structlens_fast.models.probing import Unsupported, probe_rows
from structlens_fast.models.projections import find_projections
from structlens_fast.models.removal import Removal
from structlens_fast.models.spans import Spans
from structlens_fast.models.text.encoder import Encoder, Wording
from structlens_fast.models.unembedding import Unembedding
from structlens_fast.models.wrappers import refuse_adapters

_TRIAL_NEW_TOKENS = 2


class Verdict(NamedTuple):
    """`remark` is the cause of a refusal, or the slower route that the command takes."""

    command: str
    works: bool
    remark: str


class _Trials:
    """Each method returns a remark, or raises the ValueError that the command would."""

    def __init__(self, loaded: Loaded) -> None:
        self._loaded = loaded
        self._model = loaded.model

    @cached_property
    def _spans(self) -> Spans:
        return Spans(self._loaded.reader)

    def _needs_likelihoods(self, job: str) -> None:
        refuse_encoder_decoder(self._model, job)
        if not self._model.can_generate():
            raise Unsupported(self._model, "it has no head that predicts the next token")
        self._loaded.predictor.check_causal()

    def analyze(self) -> str:
        if self._model.config.is_encoder_decoder:
            for part in PARTS:
                open_reader(self._loaded.given, part)
            return "with --part encoder or --part decoder"
        return "" if self._loaded.reader.can_batch else "texts run one at a time"

    def evaluate(self) -> str:
        self._needs_likelihoods("evaluate")
        predictor = self._loaded.predictor
        if not predictor.caches_one:
            return "without the cache"
        if not predictor.caches_several:
            return "shared prefixes are read again"
        return "" if predictor.switch is None else "the cache is dropped where positions rescale"

    def confidence(self) -> str:
        self._needs_likelihoods("confidence")
        Ablator(self._spans, self._loaded.predictor, _TRIAL_NEW_TOKENS)
        return "" if self._spans.can_resume else "every block runs in every pass"

    def prune(self) -> str:
        self._needs_likelihoods("pruning")
        refuse_adapters(self._loaded.given)
        self._remove_some_block()
        probe = probe_rows(self._model)[0]
        if self._spans.can_resume:
            for block, state in enumerate(self._spans.all_layers(probe)[:-1]):
                if find_projections(self._spans, probe, state, block):
                    return ""
        return "without repair"

    def _remove_some_block(self) -> None:
        refusals = []
        for block in reversed(range(self._spans.depth)):
            try:
                Removal(self._model, [block]).check()
            except ValueError as refusal:
                refusals.append(refusal)
            else:
                return
        raise refusals[0]

    def lens_show(self) -> str:
        Unembedding(self._loaded.reader)
        return ""

    def lens_train(self) -> str:
        self._needs_likelihoods("training a lens")
        return self.lens_show()


def _verdict(command: str, trial: Callable[[], str]) -> Verdict:
    try:
        return Verdict(command, True, trial())
    except Unsupported as refusal:
        return Verdict(command, False, refusal.cause)
    except ValueError as refusal:
        return Verdict(command, False, first_line(refusal))


def check_commands(loaded: Loaded, threads: int | None = None) -> list[Verdict]:
    trials = _Trials(loaded)
    by_command = {
        "analyze": trials.analyze,
        "evaluate": trials.evaluate,
        "prune, compare": trials.prune,
        "confidence": trials.confidence,
        "dynamics, lens show": trials.lens_show,
        "lens train": trials.lens_train,
    }
    with evaluating(loaded.model, threads):
        return [_verdict(command, trial) for command, trial in by_command.items()]


def describe(loaded: Loaded) -> dict[str, str]:
    """The facts about a model and its tokenizer on which results depend."""
    encoder = Encoder.of(loaded, Wording())
    tokenizer = loaded.tokenizer
    identity = loaded.identity()
    return {
        "model": loaded.name,
        "type": f"{loaded.model.config.model_type} ({type(loaded.model).__name__})",
        "weights": f"{identity['weights']}, {identity['dtype']} on {identity['device']}",
        "context": "no limit" if encoder.context is None else f"{encoder.context:,} tokens",
        "tokenizer": type(tokenizer).__name__,
        "before a text": str(tokenizer.decode(encoder.prefix)) or "nothing",
        "after a text": str(tokenizer.decode(encoder.suffix)) or "nothing",
        "chat template": "yes" if getattr(tokenizer, "chat_template", None) else "no",
    }
