"""The list of commands."""

from typing import Annotated

import typer

from structlens_fast.about import build_info
from structlens_fast.cli import lens
from structlens_fast.cli.analyze import analyze
from structlens_fast.cli.check import check
from structlens_fast.cli.compare import compare
from structlens_fast.cli.confidence import confidence
from structlens_fast.cli.diff import diff
from structlens_fast.cli.dynamics import dynamics
from structlens_fast.cli.evaluate import evaluate
from structlens_fast.cli.groups import with_option_groups
from structlens_fast.cli.prune import prune
from structlens_fast.cli.report import report
from structlens_fast.cli.syntax import syntax

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)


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
