"""The command line: parse, call a study, print. Heavy imports wait until a command runs."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Sequence

from structlens_fast.about import MissingExtra, needs_extra
from structlens_fast.feedback import Notice

_USERS_MISTAKE = 2


def _one_line(prefix: str, message: object) -> None:
    text = "".join(c if c.isprintable() else " " for c in str(message))
    print(f"{prefix}: {text}", file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command. A user's mistake gets one line and exit status 2."""
    with warnings.catch_warnings():
        warnings.simplefilter("default", Notice)
        warnings.showwarning = lambda message, *_, **__: _one_line("notice", message)
        try:
            with needs_extra("models"):
                from structlens_fast.cli.app import app
                from structlens_fast.cli.inputs import spread_data

                given = spread_data(sys.argv[1:] if arguments is None else arguments)
                return app(given, prog_name="structlens-fast", standalone_mode=False) or 0
        except (ValueError, OSError, MemoryError, MissingExtra) as error:
            _one_line("error", str(error) or "out of memory")
        except Exception as error:
            # typer's usage errors have no public base class across its versions.
            if hasattr(error, "format_message"):
                _one_line("error", error.format_message())
            elif type(error).__name__ == "OutOfMemoryError":  # torch's
                _one_line(
                    "error", "the device is out of memory; lower --max-tokens or --batch-size"
                )
            else:
                raise
    return _USERS_MISTAKE
