"""The commands that study layers: `analyze`, `report`, `diff`, `syntax` and `check`."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from structlens_fast._types import Text
from structlens_fast.about import build_info, versions
from structlens_fast.cli import options, output, runner
from structlens_fast.cli.inputs import are_images, gather_prompts, read_each
from structlens_fast.data.prompts import Verbatim
from structlens_fast.data.texts import sample_text
from structlens_fast.layers.baselines import CONTROLS
from structlens_fast.report.tables import Row, Table
from structlens_fast.runs.atomic_write import check_target, check_writable
from structlens_fast.runs.results_folder import RESULTS_FOLDER
from structlens_fast.studies.analysis.groups import check_field
from structlens_fast.studies.diff.cautions import of_one_model
from structlens_fast.studies.diff.compare import read_the_same_texts
from structlens_fast.studies.diff.run import diff as run_diff
from structlens_fast.studies.diff.run import stored_analyses
from structlens_fast.studies.registry import load

_SUBJECTS = "Hub ids, MODEL@REVISION, or folders of models or adapters; or else results folders."

GroupBy = Annotated[
    str | None,
    Option(
        metavar="FIELD", help="Compare the samples' groups: by a field, or by origin, the file."
    ),
]


@dataclass(frozen=True)
class AnalyzeOptions:
    """The flags that `sl.analyze` takes under the same names."""

    window: Annotated[
        int | None, Option(min=2, help="Draw --samples windows of this many tokens from the texts.")
    ] = None
    samples: options.Samples = 100
    max_tokens: options.MaxTokens = None
    chat: options.Chat = False
    revision: options.Revision = None
    metrics: options.Metrics = None
    pairs: Annotated[str, Option(help="Layers to compare: all or adjacent.")] = "all"
    direction: options.Direction = "forward"
    final_norm: Annotated[
        bool, Option("--final-norm", help="Take the last layer after the final norm.")
    ] = False
    select: options.Select = "all"
    unit: Annotated[str, Option(help="The nodes of the trees: token or word.")] = "token"
    controls: Annotated[
        list[str] | None,
        Option(
            "--control",
            help="Also run random-weights or shuffled-tokens. Repeat or separate with commas.",
            callback=options.split_commas,
        ),
    ] = None
    part: options.Part = None
    batch_size: options.BatchSize = 8
    max_minutes: Annotated[float, Option(help="Refuse a sample estimated to take longer.")] = 20
    max_memory: Annotated[float, Option(help="Refuse a sample estimated to need more GB.")] = 16


def analyze(
    *,
    model: options.Model,
    files: Annotated[
        list[str] | None, Argument(help=f"{options.SOURCES} Default: a bundled text.")
    ] = None,
    text: options.Texts = None,
    out: options.ResumableOut = None,
    shots: options.Shots = 5,
    flags: AnalyzeOptions,
    k: options.Islands = 3,
    group_by: GroupBy = None,
    reading: options.Reading,
    common: options.Common,
) -> None:
    """Build each layer's tree, compare the layers, and rank the blocks."""
    texts: list[Text] = [Verbatim(each) for each in text or []]
    if files and not texts and are_images(files, model, common, flags.revision):
        texts += files
    else:
        corpora = read_each(files or [], reading.field, common.seed)
        samples = flags.samples if flags.window is None else None  # windows come from all texts
        texts += gather_prompts(corpora, shots, samples, common.seed)
        if group_by is not None:  # a mistyped name should not wait for the analysis
            check_field([getattr(each, "origin", None) for each in texts], group_by)
    from structlens_fast.studies.analysis.run import analyze as study

    output.say(f"Analysing {model} with the {build_info()['isa']} kernels")
    runner.call_and_publish(
        study,
        model,
        texts or sample_text(),
        out=out,
        common=common,
        report_options={"k": k, "seed": common.seed, "group_by": group_by},
        seed=common.seed,
        chat_options=reading.chat_options,
        **asdict(flags),
    )


@dataclass(frozen=True)
class Mining:
    k: options.Islands = 3
    size: Annotated[int, Option(min=1, help="Nodes per subtree.")] = 8
    min_support: Annotated[int, Option(min=1, help="Layers that must contain a subtree.")] = 2
    top: Annotated[int, Option(min=1, help="Subtrees per sample and ranking.")] = 100
    chunk_size: Annotated[int, Option(min=1, help="Tokens per chunk.")] = 4
    seed: options.Seed = 42


def report(
    folder: Annotated[Path, Argument(help="A results folder.")],
    mining: Mining,
    group_by: GroupBy = None,
    as_json: options.Json = False,
) -> None:
    """Draw the page, figures, tables and trees of stored results again."""
    output.publish(load(folder), folder, as_json, group_by=group_by, **asdict(mining))


@dataclass(frozen=True)
class DiffOptions:
    """The flags that `sl.diff` takes under the same names."""

    words: Annotated[int, Option(min=2, help="Longer texts are cut into passages this long.")] = 200
    samples: options.Samples = 32
    chat: options.Chat = False
    metrics: Annotated[
        list[str] | None,
        Option(
            "--metric",
            help="cka, tree-edit, edge-edit. Default: all that the inputs allow.",
            callback=options.split_commas,
        ),
    ] = None
    select: options.Select = "all"
    unit: Annotated[
        str | None, Option(help="token or word. Default: words if the tokenizers differ.")
    ] = None
    direction: options.Direction = "forward"
    part: options.Part = None


def diff(
    *,
    models: Annotated[list[str], Argument(help=_SUBJECTS, show_default=False)],
    data: Annotated[
        list[str] | None,
        Option(
            help=f"{options.SOURCES} With one model, each is a corpus. Default: a bundled text."
        ),
    ] = None,
    text: options.Texts = None,
    shots: options.Shots = 5,
    out: Annotated[Path | None, Option(help="A new results folder.")] = None,
    overwrite: options.Overwrite = False,
    flags: DiffOptions,
    control: Annotated[
        str,
        Option(help="The last model's controls: random-weights, shuffled-tokens, both or none."),
    ] = "random-weights",
    k: options.Islands = 3,
    reading: options.Reading,
    common: options.Common,
) -> None:
    """Compare two models or a series of them by their trees, or one model on several corpora."""
    if out is None:
        check_writable(Path.cwd())
    else:
        check_target(out, RESULTS_FOLDER, overwrite)
        if any(Path(model).resolve().is_relative_to(out.resolve()) for model in models):
            raise ValueError(f"{out} holds one of the inputs; choose a new folder")
    groups = [
        gather_prompts([corpus], shots, None, common.seed)
        for corpus in read_each(data or [], reading.field, common.seed)
    ]
    if text:
        groups.append([Verbatim(each) for each in text])
    stored = stored_analyses(models)
    of_corpora = len(models) == 1 and len(groups) > 1
    if stored:
        of_corpora = of_one_model(stored) and not read_the_same_texts(stored)
    together = [each for group in groups for each in group]
    shorthands = {"none": [], "both": list(CONTROLS)}
    result = runner.call(
        run_diff,
        *(stored or models),
        common=common,
        texts=(groups if of_corpora else together) or None,
        corpora=of_corpora,
        controls=shorthands.get(control, options.split_commas([control])),
        chat_options=reading.chat_options,
        seed=common.seed,
        **asdict(flags),
    )
    with output.results_folder(out) as folder:
        result.save(folder, overwrite=overwrite)
    output.publish(result, folder, common.as_json, k=k, seed=common.seed)


@dataclass(frozen=True)
class SyntaxOptions:
    samples: Annotated[int | None, Option(min=1, help="Sentences to draw. Default: all.")] = None
    control: Annotated[bool, Option(help="Also score a model with random weights.")] = True
    revision: options.Revision = None
    batch_size: options.BatchSize = 8


def syntax(
    *,
    model: options.Model,
    data: Annotated[Path, Option(help="A treebank in CoNLL-U.")],
    out: options.ResumableOut = None,
    flags: SyntaxOptions,
    common: options.Common,
) -> None:
    """Score each layer's trees against a treebank's, beside a chain and random weights."""
    from structlens_fast.studies.syntax.run import syntax as study

    runner.call_and_publish(
        study, model, data, out=out, common=common, seed=common.seed, **asdict(flags)
    )


def check(*, model: options.Model, common: options.Common) -> None:
    """Say what each command can do with a model, and list the versions in use."""
    from structlens_fast.studies.check import check_commands, describe

    installed = versions()
    if not common.as_json:  # first, so that a bug report has them even if the model does not load
        output.print_tables([_facts("Versions", installed)])
    loaded = common.open(model, needs_head=False)
    facts = describe(loaded)
    verdicts = check_commands(loaded, common.threads)
    if common.as_json:
        commands = [verdict._asdict() for verdict in verdicts]
        output.print_json({"versions": installed, "model": facts, "commands": commands})
        return
    rows: list[Row] = [
        (each.command, "yes" if each.works else "no", each.remark) for each in verdicts
    ]
    output.print_tables(
        [_facts("Model", facts), Table("Commands", ["command", "works", "remark"], rows)]
    )


def _facts(title: str, facts: dict[str, str]) -> Table:
    return Table(title, ["what", "value"], list(facts.items()))
