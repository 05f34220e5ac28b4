"""The picture of each layer's top predictions (Figure 13)."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from matplotlib import font_manager
from matplotlib.figure import Figure

from structlens_fast.report.figures import BORDER
from structlens_fast.report.tables import printable

if TYPE_CHECKING:
    from structlens_fast.studies.lens_view import LensView

_CJK_FONTS = ("Noto Sans CJK SC", "Noto Sans CJK JP", "PingFang SC", "Microsoft YaHei", "SimHei")


def _label(token: str) -> str:
    return printable(token if token.strip() else token.replace(" ", "␣"))[:14]


def lens_figure(view: LensView) -> Figure:
    layers, tokens = view.probabilities.shape
    fonts = [font for font in _CJK_FONTS if font in font_manager.get_font_names()]
    style: dict[str, Any] = {"parse_math": False, "fontsize": 8, "family": ["DejaVu Sans", *fonts]}
    figure = Figure(
        figsize=(max(6.5, 2 + 1.05 * tokens), 1.8 + 0.24 * layers), layout="constrained"
    )
    figure.suptitle(f"{view.model}, {'tuned' if view.tuned else 'logit'} lens", parse_math=False)
    axes = figure.add_subplot()
    image = axes.imshow(
        view.probabilities, cmap="Blues", vmin=0, vmax=1, origin="lower", aspect="auto"
    )
    figure.colorbar(image, label="probability of the top prediction", shrink=0.6)
    for layer, row in enumerate(view.predictions):
        for column, text in enumerate(row):
            ink = "white" if view.probabilities[layer, column] > 0.6 else "black"
            axes.text(column, layer, _label(text), ha="center", va="center", color=ink, **style)
    for border in view.borders:
        axes.axhline(border - 0.5, color=BORDER, linewidth=2)
    notes = ["Red lines: Edge-Edit island borders."] if view.borders else []
    if view.answer_layer is not None:
        notes.append(f"A label from layer {view.answer_layer} on.")
    axes.set_xticks(range(tokens), [_label(token) for token in view.tokens], **style)
    axes.set(yticks=range(layers), xlabel="input token", ylabel="layer")
    axes.set_title(" ".join(notes), fontsize=9)
    return figure
