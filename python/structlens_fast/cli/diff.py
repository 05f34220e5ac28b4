"""structlens-fast diff"""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from structlens_fast.cli import options, output
from structlens_fast.cli.inputs import gather_prompts, read_each
from structlens_fast.data.prompts import Verbatim
from structlens_fast.results.analysis import CONTROLS
from structlens_fast.storage.files import check_target
from structlens_fast.storage.results_folder import RESULTS_FOLDER
from structlens_fast.studies.diff.compare import of_one_model, read_the_same_texts
from structlens_fast.studies.diff.diff import diff as study
from structlens_fast.studies.diff.diff import stored_analyses

_SUBJECTS = "Hub ids, MODEL@REVISION, or folders of models or adapters; or else results folders."


@dataclass(frozen=True)
class Inputs:
    data: Annotated[
        list[str] | None,
        Option(
            help=f"{options.SOURCES} With one model, each is a corpus. Default: a bundled text."
        ),
    ] = None
    text: options.Texts = None
    words: Annotated[int, Option(min=2, help="Longer texts are cut into passages this long.")] = 200
    samples: options.Samples = 32
    shots: options.Shots = 5
    chat: options.Chat = False


@dataclass(frozen=True)
class Method:
    metric: Annotated[
        list[str] | None, Option(help="cka, tree-edit, edge-edit. Default: all that can be had.")
    ] = None
    select: options.Select = "all"
    unit: Annotated[
        str | None, Option(help="token or word. Default: words if the tokenizers differ.")
    ] = None
    direction: options.Direction = "forward"
    part: options.Part = None
    control: Annotated[
        str, Option(help="For the last model: random-weights, shuffled-tokens, both or none.")
    ] = "random-weights"
    k: options.Islands = 3

    @property
    def controls(self) -> list[str] | None:
        shorthands = {"none": [], "both": list(CONTROLS)}
        return shorthands.get(self.control, options.split_commas([self.control]))


def diff(
    *,
    models: Annotated[list[str], Argument(help=_SUBJECTS, show_default=False)],
    inputs: Inputs,
    out: Annotated[Path | None, Option(help="A new results folder.")] = None,
    overwrite: options.Overwrite = False,
    method: Method,
    reading: options.Reading,
    common: options.Common,
) -> None:
    """Compare two models or a series of them by their trees, or one model on several corpora."""
    if out is not None:
        check_target(out, RESULTS_FOLDER, overwrite)
        if any(Path(model).resolve().is_relative_to(out.resolve()) for model in models):
            raise ValueError(f"{out} holds one of the inputs; choose a new folder")
    groups = [
        gather_prompts([corpus], inputs.shots, None, common.seed)
        for corpus in read_each(inputs.data or [], reading.field, common.seed)
    ]
    if inputs.text:
        groups.append([Verbatim(text) for text in inputs.text])
    stored = stored_analyses(models)
    of_corpora = len(models) == 1 and len(groups) > 1
    if stored:
        of_corpora = of_one_model(stored) and not read_the_same_texts(stored)
    together = [text for group in groups for text in group]

    with output.progress_bars() as progress:
        result = study(
            *(stored or models),
            texts=(groups if of_corpora else together) or None,
            corpora=of_corpora,
            metrics=options.split_commas(method.metric),
            select=method.select,
            unit=method.unit,
            direction=method.direction,
            part=method.part,
            controls=method.controls,
            words=inputs.words,
            samples=inputs.samples,
            chat=inputs.chat,
            chat_options=reading.chat_options,
            seed=common.seed,
            threads=common.threads,
            progress=progress,
            **common.loading,
        )
    with output.results_folder(out) as folder:
        result.save(folder, overwrite=overwrite)
    output.publish(result, folder, common.as_json, k=method.k, seed=common.seed)
