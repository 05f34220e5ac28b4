"""The authors' logging helpers."""

from structlens_fast.compat.structlens.utils.logging_config import get_logger, setup_logging

__all__ = ["get_logger", "setup_logging"]
