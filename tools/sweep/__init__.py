"""Tries every causal model type of the installed transformers, and lists them in the docs."""
