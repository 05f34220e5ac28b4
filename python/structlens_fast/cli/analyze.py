"""structlens-fast analyze"""

from dataclasses import dataclass
from typing import Annotated

from typer import Argument, Option

from structlens_fast._types import Text
from structlens_fast.about import build_info
from structlens_fast.cli import options, output
from structlens_fast.cli.inputs import gather_prompts, read_each
from structlens_fast.data.prompts import Verbatim
from structlens_fast.data.texts import sample_text


@dataclass(frozen=True)
class Inputs:
    files: Annotated[
        list[str] | None, Argument(help=f"{options.SOURCES} Default: a bundled text.")
    ] = None
    text: options.Texts = None
    window: Annotated[
        int | None, Option(min=2, help="Draw --samples windows of this many tokens from the texts.")
    ] = None


@dataclass(frozen=True)
class Method:
    metric: options.Metrics = None
    pairs: Annotated[str, Option(help="Layers to compare: all or adjacent.")] = "all"
    direction: options.Direction = "forward"
    final_norm: Annotated[
        bool, Option("--final-norm", help="Take the last layer after the final norm.")
    ] = False
    select: options.Select = "all"
    unit: Annotated[str, Option(help="The nodes of the trees: token or word.")] = "token"
    control: Annotated[
        list[str] | None,
        Option(help="Also run random-weights or shuffled-tokens. Repeat or separate with commas."),
    ] = None
    part: options.Part = None
    k: options.Islands = 3


@dataclass(frozen=True)
class Limits:
    batch_size: options.BatchSize = 8
    max_minutes: Annotated[float, Option(help="Refuse a sample estimated to take longer.")] = 20
    max_memory: Annotated[float, Option(help="Refuse one estimated to need more GB.")] = 16


def analyze(
    *,
    model: options.Model,
    inputs: Inputs,
    revision: options.Revision = None,
    out: options.ResumableOut = None,
    method: Method,
    prompting: options.Prompting,
    limits: Limits,
    reading: options.Reading,
    common: options.Common,
) -> None:
    """Build each layer's tree, compare the layers, and rank the blocks."""
    corpora = read_each(inputs.files or [], reading.field, common.seed)
    texts: list[Text] = [Verbatim(text) for text in inputs.text or []]
    samples = prompting.samples if inputs.window is None else None  # windows come from all texts
    texts += gather_prompts(corpora, prompting.shots, samples, common.seed)

    from structlens_fast.studies.analysis.analyze import analyze as study

    output.say(f"Analysing {model} with the {build_info()['isa']} kernels")
    with output.results_folder(out) as folder, output.progress_bars() as progress:
        result = study(
            model,
            texts or sample_text(),
            metrics=options.split_commas(method.metric),
            pairs=method.pairs,
            direction=method.direction,
            final_norm=method.final_norm,
            select=method.select,
            unit=method.unit,
            controls=options.split_commas(method.control),
            part=method.part,
            revision=revision,
            max_tokens=prompting.max_tokens,
            window=inputs.window,
            samples=prompting.samples,
            seed=common.seed,
            chat=prompting.chat,
            batch_size=limits.batch_size,
            max_minutes=limits.max_minutes,
            max_memory=limits.max_memory,
            out=folder,
            chat_options=reading.chat_options,
            threads=common.threads,
            progress=progress,
            **common.loading,
        )
    output.publish(result, folder, common.as_json, k=method.k, seed=common.seed)
