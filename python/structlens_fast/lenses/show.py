"""`lens show`: each layer's top predictions for one text, as a picture (Figure 13) and a table."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from matplotlib import font_manager
from matplotlib.figure import Figure

from structlens_fast._types import Floats
from structlens_fast.data.prompts import Verbatim
from structlens_fast.data.texts import read_prompts
from structlens_fast.feedback import printable
from structlens_fast.lenses.lens import Lens
from structlens_fast.models.comparison import (
    BORDER_METRIC,
    BatchComparison,
    ComparisonOptions,
    island_borders,
)
from structlens_fast.models.edits import evaluating
from structlens_fast.models.loading import Loaded
from structlens_fast.models.options import PromptOptions
from structlens_fast.models.text.readable import readable_pieces, token_texts
from structlens_fast.models.text.tokenizer import PromptTokenizer
from structlens_fast.report.plots import BORDER_COLOUR, titled_figure
from structlens_fast.report.tables import Row, Table

_CJK_FONTS = ("Noto Sans CJK SC", "Noto Sans CJK JP", "PingFang SC", "Microsoft YaHei", "SimHei")
_LONGEST_LABEL = 14
_DARK_CELL = 0.6  # the probability from which text is white
# In inches.
_CELL_WIDTH = 1.05
_CELL_HEIGHT = 0.24
_MARGIN_WIDTH = 2
_MARGIN_HEIGHT = 1.8


@dataclass(frozen=True, repr=False)
class LensView:
    """The top `predictions` and their `probabilities` [layers, tokens] for a text's last `tokens`.

    `answer_layer` is the first from which the top prediction after the text is always a label.
    """

    model: str
    tuned: bool
    tokens: list[str]
    predictions: list[list[str]]
    probabilities: Floats
    borders: list[int]
    answer_layer: int | None


@dataclass(frozen=True)
class ViewOptions:
    """The options of `lens show`."""

    lens: str | None
    last: int
    labels: list[str]
    k: int
    seed: int
    prompt_options: PromptOptions
    threads: int | None


def _answer_layer(predictions: list[list[str]], labels: list[str]) -> int | None:
    """Find the layer from which the prediction after the last token is always a label."""
    first = None
    for layer in reversed(range(len(predictions))):
        if predictions[layer][-1].strip(" ([") not in labels:
            break
        first = layer
    return first


def view_through_lens(loaded: Loaded, text: str, view_options: ViewOptions) -> LensView:
    prompt_tokenizer = PromptTokenizer.of(loaded, view_options.prompt_options)
    (prompt,) = read_prompts(Verbatim(text))
    has_encoder = loaded.model.config.is_encoder_decoder
    (ids,) = prompt_tokenizer.prompts([prompt_tokenizer.render(prompt)], complete=has_encoder)
    lens = Lens(loaded.given, view_options.lens)
    predictions = []
    probabilities = []
    with evaluating(loaded.model, view_options.threads):
        layers = lens.states([ids])
        method = ComparisonOptions((BORDER_METRIC,), threads=view_options.threads)
        comparison = BatchComparison(method, len(layers) - 1, [layers[0].shape[1]])
        for layer, states in enumerate(layers):
            comparison.add(layer, states)
            best = lens(states[0, -view_options.last :], layer).softmax(-1).max(-1)
            predictions.append(token_texts(loaded.tokenizer, best.indices.tolist()))
            probabilities.append(best.values.tolist())
    tokens = (
        ["(start)"] if has_encoder else readable_pieces(loaded.tokenizer, ids)[-view_options.last :]
    )
    similarity = comparison.result.similarity(0)[BORDER_METRIC]
    return LensView(
        model=loaded.name,
        tuned=view_options.lens is not None,
        tokens=tokens,
        predictions=predictions,
        probabilities=np.array(probabilities),
        borders=island_borders(similarity, view_options.k, view_options.seed),
        answer_layer=_answer_layer(predictions, view_options.labels),
    )


def _label(token: str) -> str:
    if not token:  # the rest of a character, as the report shows it
        return "…"
    visible = token if token.strip() else token.replace(" ", "␣")
    return printable(visible)[:_LONGEST_LABEL]


def lens_figure(view: LensView) -> Figure:
    layers, tokens = view.probabilities.shape
    figure = titled_figure(
        f"{view.model}, {'tuned' if view.tuned else 'logit'} lens",
        width=_MARGIN_WIDTH + _CELL_WIDTH * tokens,
        height=_MARGIN_HEIGHT + _CELL_HEIGHT * layers,
    )
    axes = figure.add_subplot()
    image = axes.imshow(
        view.probabilities, cmap="Blues", vmin=0, vmax=1, origin="lower", aspect="auto"
    )
    figure.colorbar(image, label="probability of the top prediction", shrink=0.6)
    texts = []
    for layer, row in enumerate(view.predictions):
        for column, token in enumerate(row):
            ink = "white" if view.probabilities[layer, column] > _DARK_CELL else "black"
            texts.append(
                axes.text(column, layer, _label(token), ha="center", va="center", color=ink)
            )
    axes.set_xticks(range(tokens), [_label(token) for token in view.tokens])
    axes.set(yticks=range(layers), xlabel="input token", ylabel="layer")
    fonts = ["DejaVu Sans", *(font for font in _CJK_FONTS if font in font_manager.get_font_names())]
    for text in [*texts, *axes.get_xticklabels()]:
        text.set(parse_math=False, fontsize=8, family=fonts)

    for border in view.borders:
        axes.axhline(border - 0.5, color=BORDER_COLOUR, linewidth=2)
    notes = []
    if view.borders:
        notes.append("Red lines: Edge-Edit island borders.")
    if view.answer_layer is not None:
        notes.append(f"A label from layer {view.answer_layer} on.")
    axes.set_title(" ".join(notes), fontsize=9)
    return figure


def lens_table(view: LensView) -> Table:
    rows: list[Row] = []
    for layer, predictions in enumerate(view.predictions):
        mark = "border" if layer in view.borders else ""
        rows.append(
            [
                layer,
                repr(predictions[-1]) if predictions[-1] else _label(""),
                view.probabilities[layer, -1],
                mark,
            ]
        )
    note = "The model does not answer with a label."
    if view.answer_layer is not None:
        note = f"The model answers with a label from layer {view.answer_layer} on."
    if view.borders:
        note += " One prompt cannot tell phases from fading; analyze gives the island contrast."
    columns = ["layer", "top prediction", "probability", "islands"]
    return Table("After the last token", columns, rows, note)
