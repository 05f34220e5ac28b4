"""structlens-fast analyze"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from structlens_fast.about import build_info
from structlens_fast.cli import options as shared
from structlens_fast.cli import output
from structlens_fast.data.texts import sample_text
from structlens_fast.report.tables import influence_table


def analyze(
    model: shared.Model,
    files: Annotated[list[str] | None, Argument(help="Default: a bundled text.")] = None,
    text: Annotated[list[str] | None, Option(help="A text to analyse. May be repeated.")] = None,
    out: shared.ResumableOut = None,
    metric: shared.Metrics = None,
    pairs: Annotated[str, Option(help="Layers to compare: all or adjacent.")] = "all",
    direction: Annotated[str, Option(help="Which way edges run: forward or both.")] = "forward",
    final_norm: Annotated[
        bool, Option("--final-norm", help="Take the last layer after the final norm.")
    ] = False,
    max_tokens: shared.MaxTokens = None,
    chat: shared.Chat = False,
    batch_size: shared.BatchSize = 8,
    device: shared.Device = None,
    dtype: shared.Dtype = None,
    threads: shared.Threads = None,
    seed: shared.Seed = 42,
    trust_remote_code: shared.Trust = False,
    as_json: shared.Json = False,
) -> None:
    """Build each layer's tree, compare the layers, and rank the blocks."""
    texts = [*(text or []), *(Path(file).read_text(encoding="utf-8-sig") for file in files or [])]

    from structlens_fast.report.figures import overview
    from structlens_fast.studies import analysis

    output.say(f"Analysing {model} with the {build_info()['isa']} kernels")
    with output.results_folder(out) as folder, output.progress_bars() as progress:
        result = analysis.analyze(
            model,
            texts or sample_text(),
            metrics=shared.split_commas(metric),
            pairs=pairs,
            direction=direction,
            max_tokens=max_tokens,
            chat=chat,
            final_norm=final_norm,
            batch_size=batch_size,
            out=folder,
            device=device,
            dtype=dtype,
            trust_remote_code=trust_remote_code,
            threads=threads,
            progress=progress,
        )
    overview(result).savefig(folder / "overview.png", dpi=110)
    if as_json:
        summary = {"influence": result.influence, "similarity": result.similarity}
        output.print_json({"folder": folder, "settings": result.settings, **summary})
    else:
        output.print_tables([influence_table(result)])
    output.say(f"Results are in {folder}")
