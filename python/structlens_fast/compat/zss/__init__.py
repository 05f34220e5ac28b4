"""Replaces zss 1.2.0. Its nodes work here, and so do any others."""

from structlens_fast.compat.zss.compare import Operation, distance, simple_distance
from structlens_fast.compat.zss.simple_tree import Node

__all__ = ["Node", "Operation", "distance", "simple_distance"]
