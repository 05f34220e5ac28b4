"""structlens-fast lens train, and structlens-fast lens show"""

from pathlib import Path
from typing import Annotated

from typer import Option

from structlens_fast.cli import options as shared
from structlens_fast.cli import output
from structlens_fast.data.corpus import read_corpus
from structlens_fast.report.tables import Table
from structlens_fast.storage.files import staged_file


def train(
    model: shared.Model,
    data: Annotated[str, Option(help="A file, a folder or hf:NAME[:CONFIG[:SPLIT]].")],
    out: Annotated[Path, Option(help="The lens's folder. Give the same one again to resume.")],
    steps: Annotated[int, Option(min=0, help="0 keeps the closed-form fit. The paper: 1000.")] = 60,
    tokens_per_step: Annotated[int, Option(min=1, help="Accumulated. The paper: 262144.")] = 512,
    learning_rate: Annotated[float, Option("--learning-rate", "--lr", help="At its peak.")] = 1e-3,
    weight_decay: Annotated[float, Option(help="Towards the closed-form fit.")] = 0.01,
    momentum: Annotated[float, Option(help="Adam's first beta.")] = 0.9,
    whiten: Annotated[
        bool, Option(help="Step in whitened coordinates. The paper does not.")
    ] = True,
    fit_tokens: Annotated[int, Option(min=1, help="For the closed-form fit.")] = 65_536,
    held_out_tokens: Annotated[int, Option(min=1, help="For the scores.")] = 2048,
    max_tokens: Annotated[int, Option(min=2, help="Tokens per window.")] = 256,
    overwrite: shared.Overwrite = False,
    device: shared.Device = None,
    dtype: shared.Dtype = None,
    threads: shared.Threads = None,
    seed: shared.Seed = 42,
    trust_remote_code: shared.Trust = False,
    as_json: shared.Json = False,
) -> None:
    """Fit a tuned lens in closed form, and refine it on KL divergence."""
    corpus = read_corpus(data, seed)

    from structlens_fast.studies.lens_training import train_lens

    with output.results_folder(out), output.progress_bars() as progress:
        scores = train_lens(
            model,
            corpus,
            out,
            steps=steps,
            tokens_per_step=tokens_per_step,
            learning_rate=learning_rate,
            weight_decay=weight_decay,
            momentum=momentum,
            whiten=whiten,
            fit_tokens=fit_tokens,
            held_out_tokens=held_out_tokens,
            max_tokens=max_tokens,
            seed=seed,
            overwrite=overwrite,
            threads=threads,
            progress=progress,
            **shared.loading(device, dtype, trust_remote_code),
        )
    if as_json:
        output.print_json({"folder": out, "held_out_kl": scores})
    else:
        rows = [[layer, *row] for layer, row in enumerate(zip(*scores.values(), strict=True))]
        output.print_tables([Table("Held-out KL divergence, in nats", ["layer", *scores], rows)])
    output.say(f"The lens is in {out}")


def show(
    model: shared.Model,
    text: Annotated[str, Option(help="The prompt.")],
    lens: shared.Lens = None,
    out: Annotated[
        Path | None, Option(help="A new .png, .pdf or .svg file. Default: lens.png.")
    ] = None,
    last: Annotated[int, Option(min=1, max=64, help="Tokens to show, from the end.")] = 8,
    labels: Annotated[str, Option(help="The answer labels, separated by commas.")] = "A,B,C,D",
    k: shared.Islands = 3,
    chat: shared.Chat = False,
    overwrite: shared.Overwrite = False,
    device: shared.Device = None,
    dtype: shared.Dtype = None,
    threads: shared.Threads = None,
    seed: shared.Seed = 42,
    trust_remote_code: shared.Trust = False,
    as_json: shared.Json = False,
) -> None:
    """Draw each layer's top predictions, with the borders of the Edge-Edit islands."""
    out = out or output.unused_path("lens", ".png")
    if out.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise ValueError(f"--out must end in .png, .pdf or .svg, not {out.name!r}")
    if out.exists() and not overwrite:
        raise FileExistsError(f"{out} already exists; choose a new name, or pass --overwrite")

    from structlens_fast.models.loading import open_model
    from structlens_fast.report.lens import lens_figure
    from structlens_fast.studies.lens_view import view_through_lens

    loaded = open_model(model, **shared.loading(device, dtype, trust_remote_code))
    names = [label.strip() for label in labels.split(",")]
    view = view_through_lens(
        loaded, text, lens, last=last, labels=names, k=k, seed=seed, chat=chat, threads=threads
    )
    out.parent.mkdir(parents=True, exist_ok=True)
    with staged_file(out) as staging:
        lens_figure(view).savefig(staging, format=out.suffix[1:].lower(), dpi=110)
    if as_json:
        output.print_json({"picture": out, **vars(view)})
    else:
        rows = [
            [
                layer,
                repr(row[-1]),
                view.probabilities[layer, -1],
                "border" * (layer in view.borders),
            ]
            for layer, row in enumerate(view.predictions)
        ]
        note = f"The model answers with a label from layer {view.answer_layer} on."
        note = "The model does not answer with a label." if view.answer_layer is None else note
        columns = ["layer", "top prediction", "probability", "islands"]
        output.print_tables([Table("After the last token", columns, rows, note)])
    output.say(f"The picture is in {out}")
