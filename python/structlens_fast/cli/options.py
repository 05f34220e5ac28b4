"""Arguments, options and groups of options that several commands share."""

import inspect
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from structlens_fast._types import JsonObject
from structlens_fast.data.prompts import prompts_of
from structlens_fast.evaluation.run import evaluate
from structlens_fast.layers.metrics import METRICS
from structlens_fast.models.options import Loading

if TYPE_CHECKING:
    from structlens_fast.models.loading import Loaded


def split_commas(values: list[str] | None) -> list[str] | None:
    """Split the values of an option that may be repeated, or separated with commas."""
    if not values:
        return None
    return [part.strip().lower() for value in values for part in value.split(",")]


_A_SOURCE = "A file, a folder or hf:NAME[:CONFIG[:SPLIT]]."
SOURCES = "Files, folders or hf:NAME[:CONFIG[:SPLIT]]."

Model = Annotated[str, Argument(help="A hub id, MODEL@REVISION or a folder.", show_default=False)]
Data = Annotated[list[str], Option(help=SOURCES)]
Source = Annotated[str, Option(help=_A_SOURCE)]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, help="The seed of every random choice.")]
Json = Annotated[bool, Option("--json", help="Print the results as JSON.")]
Chat = Annotated[bool, Option("--chat", help="Use the tokenizer's chat template.")]
ChatOptions = Annotated[
    list[str] | None,
    Option(help="NAME=VALUE for the chat template, such as enable_thinking=true. May be repeated."),
]
Field = Annotated[str | None, Option(help="Read this field or column of the data, as texts.")]
BatchSize = Annotated[int, Option(min=1, help="The most samples in one forward pass.")]
MaxTokens = Annotated[int | None, Option(min=1, help="Tokens per sample.")]
Metrics = Annotated[
    list[str] | None,
    Option(
        "--metric",
        "--metrics",
        help=f"{', '.join(METRICS)}. Repeat or separate with commas. Default: all.",
        callback=split_commas,
    ),
]
Shots = Annotated[int, Option(min=0, help="Solved examples before each question.")]
Samples = Annotated[int, Option(min=1, help="The most samples to draw from the data.")]
CalibrationSamples = Annotated[
    int | None,
    Option(min=1, help="Calibration windows. Default: 64, or 10 for one metric without repair."),
]
CalibrationTokens = Annotated[int, Option(min=2, help="Tokens per calibration window.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace this command's earlier output.")]
Lens = Annotated[
    str | None,
    Option(help="A tuned lens: a folder, or a published one's model id. Default: logit lens."),
]
Islands = Annotated[int, Option("--k", min=2, help="Islands per similarity matrix.")]
Select = Annotated[
    str | None,
    Option(
        help="Tokens to cover: all; content, without special tokens and position 0; or last, a "
        "prompt's question or a chat's last turn. Default: all, but only content for CKA."
    ),
]
TokenSelect = Annotated[
    str | None,
    Option(
        help="Tokens that the metrics cover: all, or content, without special tokens and position "
        "0. Default: all, but only content for CKA."
    ),
]
Texts = Annotated[list[str] | None, Option(help="A text to analyse. May be repeated.")]
Direction = Annotated[
    str | None, Option(help="Which way edges run: forward, or both, the default for images.")
]
Revision = Annotated[str | None, Option(help="A branch, tag or commit on the hub.")]
GroupBy = Annotated[
    str | None,
    Option(
        metavar="FIELD", help="Compare the samples' groups: by a field, or by origin, the file."
    ),
]
Part = Annotated[
    str | None, Option(help="The part of an encoder-decoder to read: encoder or decoder.")
]
ResumableOut = Annotated[
    Path | None, Option("--out", help="Results folder. Give the same one again to resume.")
]
OptionalOut = Annotated[
    Path | None, Option("--out", help="Also keep the results here, and resume from it.")
]


#: The values of some flags, by the names of a function's keywords.
Flags = JsonObject


def flags_of(function: Callable[..., object], **flags: object) -> list[inspect.Parameter]:
    """Make flags of some of a function's keywords. Each gets its default from that function.

    A command takes them all as one parameter, of the type `Annotated[Flags, flags_of(...)]`.
    """
    keywords = inspect.signature(function).parameters
    return [keywords[name].replace(annotation=flag) for name, flag in flags.items()]


@dataclass(frozen=True)
class Common:
    """The flags of every command that runs a model."""

    device: Annotated[
        str | None, Option(help="cpu, cuda, cuda:1, ... Default: all GPUs, or the CPU.")
    ] = None
    dtype: Annotated[
        str | None, Option(help="Default: float32 on a CPU, the checkpoint's on a GPU.")
    ] = None
    threads: Annotated[
        int | None, Option(min=1, help="CPU threads. Default: all that the process may use.")
    ] = None
    seed: Seed = 42
    trust_remote_code: Annotated[
        bool, Option("--trust-remote-code", help="Run the code that a model ships.")
    ] = False
    as_json: Json = False

    @property
    def keywords(self) -> Flags:
        """The flags that every function which runs a model takes under the same names."""
        return {
            "device": self.device,
            "dtype": self.dtype,
            "trust_remote_code": self.trust_remote_code,
            "threads": self.threads,
        }

    @property
    def loading(self) -> Loading:
        return Loading(self.device, self.dtype, self.trust_remote_code)

    def open(self, model: str, *, needs_head: bool = True) -> "Loaded":
        from structlens_fast.models.loading import ModelChoice

        return ModelChoice(model, loading=self.loading).open(needs_head=needs_head)


@dataclass(frozen=True)
class Reading:
    """The flags of every command that reads data."""

    field: Field = None
    chat_option: ChatOptions = None

    @property
    def chat_options(self) -> JsonObject:
        return parse_chat_options(self.chat_option)


def parse_chat_options(pairs: list[str] | None) -> JsonObject:
    """Parse NAME=VALUE pairs. A value is read as JSON if possible, and otherwise as text."""
    options = {}
    for pair in pairs or []:
        name, equals, value = pair.partition("=")
        if not (name.isidentifier() and equals):
            raise ValueError(f"--chat-option takes NAME=VALUE, not {pair!r}")
        try:
            options[name] = json.loads(value.lower() if value in ("True", "False") else value)
        except ValueError:
            options[name] = value
    return options


#: The flags that say how a model is scored.
Scoring = Annotated[
    Flags,
    flags_of(
        evaluate,
        scoring=Annotated[
            str, Option(help="Answer questions by the greedy label, or by the options' likelihood.")
        ],
        shots=Annotated[
            int | None, Option(min=0, help="Solved examples before each greedy answer. Default: 5.")
        ],
        samples=Samples,
        max_tokens=Annotated[
            int | None,
            Option(min=2, help="Tokens per window of text (512), or the most tokens in a prompt."),
        ],
        max_new_tokens=Annotated[int, Option(min=1, help="The longest summary.")],
        chat=Chat,
    ),
]
#: How many solved examples come before each question that a command reads.
Prompting = Annotated[Flags, flags_of(prompts_of, shots=Shots)]
