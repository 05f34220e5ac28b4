"""What is installed: the version, the kernels in use and the optional extras."""

from __future__ import annotations

import importlib.metadata
import platform
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from structlens_fast import _core
from structlens_fast._types import JsonObject

__version__ = "0.1.0"

PROGRAM = "structlens-fast"
#: How a stored file names its writer.
WRITTEN_BY = f"{PROGRAM} {__version__}"
_PACKAGES = (
    "numpy",
    "scipy",
    "scikit-learn",
    "torch",
    "transformers",
    "tokenizers",
    "accelerate",
    "peft",
)
#: The command that is running. The arguments of a caller's own program are not ours to record.
COMMAND: ContextVar[str | None] = ContextVar("command", default=None)


def is_written_by_us(record: JsonObject) -> bool:
    """Whether any release of this package wrote `record`."""
    return str(record.get("written_by")).startswith(PROGRAM)


def build_info() -> JsonObject:
    """The version, the compiler, the instruction set in use, and those that this CPU can run."""
    return {
        "version": __version__,
        "compiler": _core.compiler,
        "isa": _core.current_isa(),
        "available_isas": _core.available_isas(),
    }


def versions() -> dict[str, str]:
    """For a bug report: this build, the system, and the installed packages that results rest on."""
    found = {
        PROGRAM: __version__,
        "kernels": f"{_core.current_isa()}, built by {_core.compiler}",
        "python": platform.python_version(),
        "system": platform.platform(),
    }
    for package in _PACKAGES:
        with suppress(importlib.metadata.PackageNotFoundError):
            found[package] = importlib.metadata.version(package)
    return found


def provenance(revisions: Mapping[str, str | None]) -> JsonObject:
    """What a paper needs to say of a run. `revisions` has each model's commit on the hub."""
    return {"versions": versions(), "revisions": dict(revisions), "command": COMMAND.get()}


class MissingExtra(ModuleNotFoundError):
    """An optional dependency is not installed."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turns a failed import into one line that names the install command."""
    try:
        yield
    except MissingExtra:
        raise
    except ModuleNotFoundError as error:
        message = f"{error.name} is not installed; run: pip install '{PROGRAM}[{extra}]'"
        raise MissingExtra(message, name=error.name) from None
