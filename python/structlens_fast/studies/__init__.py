"""Experiments on models, and their results on disk."""
