"""The command line: parse, call a study, print. Heavy imports wait until a command runs."""

from __future__ import annotations

import gc
import io
import os
import shlex
import sys
import warnings
from collections.abc import Sequence

from structlens_fast.about import COMMAND, PROGRAM, MissingExtra, needs_extra
from structlens_fast.feedback import Notice, printable, short_name

_USERS_MISTAKE = 2
_FLAGS_THAT_SAVE_MEMORY = ("--max-tokens", "--words", "--batch-size", "--dtype")
_OBJECTS_BETWEEN_COLLECTIONS = 100_000


def _one_line(prefix: str, message: object) -> None:
    print(f"{prefix}: {printable(' '.join(str(message).splitlines()))}", file=sys.stderr)


def _ways_to_save_memory(arguments: Sequence[str]) -> str:
    """Name those flags of the running command that lower its use of memory."""
    import typer

    from structlens_fast.cli.app import app

    command = typer.main.get_command(app)
    for word in arguments:
        command = getattr(command, "commands", {}).get(word, command)
    own_flags = {flag for parameter in command.params for flag in parameter.opts}
    return " or ".join(flag for flag in _FLAGS_THAT_SAVE_MEMORY if flag in own_flags)


def _cause(error: Exception, arguments: Sequence[str]) -> str | None:
    """Describe an error that the user can correct. Return None for a bug of ours."""
    if isinstance(error, ValueError | OSError | MemoryError | MissingExtra):
        return str(error) or "out of memory"
    if hasattr(error, "format_message"):  # typer's usage errors have no public base class
        return error.format_message()
    if type(error).__name__ == "OutOfMemoryError":  # torch's
        return f"the device is out of memory; lower {_ways_to_save_memory(arguments)}"
    return None


def _without_folders(argument: str) -> str:
    flag, equals, value = argument.partition("=")
    return flag + equals + short_name(value) if flag.startswith("--") else short_name(argument)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status. A user's mistake gets one line and status 2."""
    arguments = sys.argv[1:] if arguments is None else arguments
    if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may lack a token's characters
        sys.stdout.reconfigure(errors="backslashreplace")
    running = COMMAND.set(shlex.join([PROGRAM, *map(_without_folders, arguments)]))
    with warnings.catch_warnings():
        warnings.simplefilter("default", Notice)
        warnings.showwarning = lambda message, *_, **__: _one_line("notice", message)
        try:
            with needs_extra("models"):
                from structlens_fast.cli.app import app
                from structlens_fast.cli.inputs import spread_data

                return app(spread_data(arguments), prog_name=PROGRAM, standalone_mode=False) or 0
        except Exception as error:
            cause = _cause(error, arguments)
            if cause is None or os.environ.get("STRUCTLENS_FAST_TRACEBACK") == "1":
                raise
            _one_line("error", cause)
        finally:
            COMMAND.reset(running)
    return _USERS_MISTAKE


def run_as_program() -> int:
    """Run `main` in a process of its own, with less frequent garbage collection.

    Importing torch and transformers makes a million objects that never die. Looking for garbage
    among them again and again would take seconds.
    """
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    return main()
