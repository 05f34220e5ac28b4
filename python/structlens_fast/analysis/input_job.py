"""An analysis of model inputs that are not texts, such as images or sound."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from structlens_fast._checks import as_count
from structlens_fast._sampling import draw
from structlens_fast._types import Text
from structlens_fast.analysis.encoding import Encoded
from structlens_fast.analysis.images import (
    PIXELS,
    PatchGrid,
    processed_images,
    reads_images,
    thumbnail,
)
from structlens_fast.analysis.job import AnalysisJob, Labels
from structlens_fast.analysis.nodes import Nodes, content_mask
from structlens_fast.analysis.request import Request
from structlens_fast.analysis.sample import Sample
from structlens_fast.data.corpus import is_frame
from structlens_fast.data.images import ImageFiles, find_images
from structlens_fast.data.items import Origin
from structlens_fast.data.texts import TokenIds
from structlens_fast.feedback import notice
from structlens_fast.layers.baselines import SHUFFLED_TOKENS
from structlens_fast.layers.similarity import LayerComparison
from structlens_fast.models.architecture import unwrap
from structlens_fast.models.batches import Batch
from structlens_fast.models.input_reader import (
    IDS,
    MASK,
    InputsReader,
    Reader,
    check_part,
    checksum,
    plain_ids,
    split_batch,
    unmasked_positions,
)
from structlens_fast.models.loading import Loaded, ModelChoice
from structlens_fast.models.options import DRAWN_SAMPLES
from structlens_fast.models.text.offsets import special_ids
from structlens_fast.models.text.readable import running_pieces
from structlens_fast.models.text.tokenizer import number_tokenizer
from structlens_fast.models.types import Kwargs, Tokenizer
from structlens_fast.storage.run import Run, fingerprint

if TYPE_CHECKING:
    import torch


def images_for(given: object, choice: ModelChoice) -> ImageFiles | None:
    """Find the images that `given` names, unless the model would read texts from there."""
    found = find_images(given)
    if found is None:
        return None
    config = choice.config()
    reads_texts = found.has_texts and hasattr(config.get_text_config(), "vocab_size")
    return found if reads_images(config) and not reads_texts else None


@dataclass(frozen=True)
class ModelInputs:
    """Each sample's arguments for the model, and its origin."""

    samples: list[Kwargs]
    origins: list[Origin]

    @classmethod
    def read(
        cls, given: object, choice: ModelChoice, count: int | None, seed: int
    ) -> ModelInputs | None:
        """Read up to `count` samples of a mapping of inputs, or of images. Else return None."""
        if isinstance(given, Mapping) and not is_frame(given):
            drawn = draw(list(enumerate(split_batch(given))), count, seed)
            return cls([sample for _, sample in drawn], [Origin("", str(at)) for at, _ in drawn])
        found = images_for(given, choice)
        if found is None:
            return None
        if found.others:
            notice(f"{len(found.others)} files are no images, such as {found.others[0].name}")
        count = DRAWN_SAMPLES if count is None else count
        if len(found.images) > as_count(count, "samples"):
            notice(f"using {count:,} of {len(found.images):,} images; --samples sets how many")
        files, origins = zip(*draw(found.images, count, seed), strict=True)
        return cls(processed_images(files, choice), list(origins))

    @property
    def default_direction(self) -> str:
        """An image's patches have no order, and so its edges may run either way."""
        return "both" if PIXELS in self.samples[0] and IDS not in self.samples[0] else "forward"

    def as_texts(self) -> list[Text | TokenIds] | None:
        """Return the samples as token ids, if that is all they are."""
        rows = [plain_ids(sample) for sample in self.samples]
        if None in rows:
            return None
        return [
            replace(TokenIds.checked(ids, index, was_masked=MASK in self.samples[0]), origin=origin)
            for index, (ids, origin) in enumerate(zip(rows, self.origins, strict=True))
        ]

    def with_tokenizer(self, choice: ModelChoice) -> ModelChoice:
        """Give the model a stand-in tokenizer, unless it has one and there are ids to spell."""
        has_ids = any(name.endswith(IDS) for name in self.samples[0])
        if choice.tokenizer is not None or (has_ids and choice.location):
            return choice
        return choice.with_tokenizer(number_tokenizer(unwrap(choice.model) if has_ids else None))


@dataclass(frozen=True)
class InputsJob(AnalysisJob):
    """An analysis in which the model reads `inputs`. A sample's `ids` only count its tokens."""

    inputs: list[Kwargs] = field(default_factory=list)
    grids: list[PatchGrid | None] = field(default_factory=list)

    def with_shuffled_tokens(self, seed: int) -> InputsJob:
        rng = np.random.default_rng(seed)
        inputs = [
            {**sample, PIXELS: grid.shuffled(sample[PIXELS], rng)}
            for sample, grid in zip(self.inputs, self.grids, strict=True)
            if grid
        ]
        return replace(self, inputs=inputs)

    def _open_reader(self, model: torch.nn.Module) -> Reader:
        return InputsReader.of(model, self.part, self.inputs[0])

    def _reader_for(self, reader: Reader, batch: Batch) -> Reader:
        assert isinstance(reader, InputsReader)
        return reader.on(self.inputs[batch[0]])

    def _sample(self, index: int, labels: Labels, comparison: LayerComparison, row: int) -> Sample:
        inputs = self.inputs[index]
        sample = super()._sample(index, labels, comparison, row)
        sample = replace(sample, checksum=checksum(inputs))
        grid = self.grids[index]
        if grid is None:
            return sample
        patches = grid.boxes()[self.nodes[index].positions]
        return replace(sample, image=thumbnail(inputs[PIXELS]), patches=patches)


@dataclass(frozen=True, kw_only=True)
class InputsRequest(Request):
    """A request that has `inputs` in place of texts. `controls` are those that will be run."""

    inputs: ModelInputs
    controls: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for_texts = {
            "chat": self.prompt_options.chat,
            "max_tokens": self.prompt_options.max_tokens,
            "window": self.windowing,
            "encoder_texts": self.encoder_texts,
            "final_norm": self.method.final_norm,
            "unit='word'": self.selection.unit == "word",
            "select='last'": self.selection.select == "last",
        }
        for name, is_set in for_texts.items():
            if is_set:
                raise ValueError(f"{name} applies to texts, and not to these model inputs")
        super().__post_init__()

    def job(self, loaded: Loaded, run: Run, revision: str | None) -> InputsJob:
        check_part(loaded.model, self.part)
        inputs = self.inputs.samples
        reader = InputsReader.of(loaded.given, self.part, inputs[0])
        samples = []
        nodes = []
        grids = []
        for sample, origin in zip(inputs, self.inputs.origins, strict=True):
            tokens = len(reader.on(sample).first_layer())
            samples.append(Encoded(list(range(tokens)), origin, slice(0, tokens)))
            grids.append(None if IDS in sample else PatchGrid.of(reader.on(sample), tokens))
            try:
                nodes.append(self._nodes(sample, tokens, grids[-1], loaded.tokenizer))
            except ValueError as error:
                raise ValueError(f"sample {origin.id}: {error}") from error
        if SHUFFLED_TOKENS in self.controls and None in grids:
            raise ValueError(f"{SHUFFLED_TOKENS} applies only to texts and to an image's patches")
        self._check_size(loaded, nodes)
        settings = self._run_settings(loaded, nodes, revision)
        settings["inputs"] = fingerprint([checksum(sample) for sample in inputs])
        settings["model_inputs"] = list(inputs[0])
        if all(each.in_cka is None for each in nodes):
            settings["select"] = settings["select"] or "all"
        return InputsJob(
            settings,
            run,
            self.part,
            samples,
            nodes,
            loaded.tokenizer,
            self.method,
            inputs=inputs,
            grids=grids,
        )

    def _nodes(
        self, sample: Kwargs, tokens: int, grid: PatchGrid | None, tokenizer: Tokenizer
    ) -> Nodes:
        ids = sample.get(f"decoder_{IDS}" if self.part == "decoder" else IDS)
        is_content = np.ones(tokens, dtype=bool)
        labels = [f" {position}" for position in range(tokens)]
        if grid:
            labels = [f" {label}" for label in grid.labels()]
            is_content[: grid.leading] = False
        elif ids is not None:
            if ids.shape[1] != tokens:
                raise ValueError(f"the model makes {tokens:,} states of its {ids.shape[1]:,} ids")
            labels = running_pieces(tokenizer, ids[0].tolist())
            is_content = content_mask(ids[0].tolist(), special_ids(tokenizer))
        else:
            is_content[0] = False
        nodes = Nodes(np.arange(tokens), labels).where(
            unmasked_positions(sample, self.part, tokens)
        )
        nodes = self.selection.among(nodes, is_content)
        return replace(nodes, in_cka=None) if ids is None else nodes
