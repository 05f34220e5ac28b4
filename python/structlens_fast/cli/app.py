"""The list of commands."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable
from typing import Annotated

import typer

from structlens_fast.about import build_info
from structlens_fast.cli import lens
from structlens_fast.cli.answers import confidence, dynamics
from structlens_fast.cli.layers import analyze, check, diff, report, syntax
from structlens_fast.cli.pruning import compare, evaluate, prune

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap `command` so that each field of its dataclass parameters becomes a flag."""
    groups: dict[str, type] = {}
    flat: list[inspect.Parameter] = []
    for parameter in inspect.signature(command).parameters.values():
        annotation = parameter.annotation
        if isinstance(annotation, type) and dataclasses.is_dataclass(annotation):
            groups[parameter.name] = annotation
            flat += inspect.signature(annotation).parameters.values()
        else:
            flat.append(parameter)

    def run(**arguments: object) -> None:
        for name, group in groups.items():
            fields = {field.name: arguments.pop(field.name) for field in dataclasses.fields(group)}
            arguments[name] = group(**fields)
        command(**arguments)

    keywords = [parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY) for parameter in flat]
    run.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    run.__name__ = command.__name__
    run.__doc__ = command.__doc__
    return run


@app.callback(invoke_without_command=True)
def root(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
) -> None:
    """Study and prune language models through the spanning trees of their layers.

    To see the traceback of an error, set STRUCTLENS_FAST_TRACEBACK=1.
    """
    if version:
        print("structlens-fast {version} ({isa} kernels)".format(**build_info()))
        raise typer.Exit
    if context.invoked_subcommand is None:
        print(context.get_help())


for command in (
    analyze,
    report,
    diff,
    syntax,
    check,
    prune,
    evaluate,
    compare,
    confidence,
    dynamics,
):
    app.command()(with_option_groups(command))

lens_app = typer.Typer(help="Train a tuned lens, or look through a lens.", rich_markup_mode=None)
lens_app.command()(with_option_groups(lens.train))
lens_app.command()(with_option_groups(lens.show))
app.add_typer(lens_app, name="lens")
