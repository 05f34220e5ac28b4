"""Thin wrappers of `logging`."""

from __future__ import annotations

import logging


def get_logger(name: str) -> logging.Logger:
    return logging.getLogger(name)


def setup_logging(
    log_level: str = "INFO",
    log_file: str | None = None,
    log_format: str = "%(asctime)s %(name)s %(levelname)s %(message)s",
) -> None:
    """Send the root logger to the console, and append it to `log_file` if that is given."""
    handlers: list[logging.Handler] = [logging.StreamHandler()]
    if log_file is not None:
        handlers.append(logging.FileHandler(log_file, encoding="utf-8"))
    logging.basicConfig(level=log_level.upper(), format=log_format, handlers=handlers, force=True)
