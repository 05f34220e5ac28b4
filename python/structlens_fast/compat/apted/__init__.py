"""Replaces apted. Its trees and its config classes work here too."""

from structlens_fast.compat.apted import helpers
from structlens_fast.compat.apted.apted import APTED
from structlens_fast.compat.apted.config import Config, PerEditOperationConfig

__all__ = ["APTED", "Config", "PerEditOperationConfig", "helpers"]
