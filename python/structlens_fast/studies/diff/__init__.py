"""Compares models, or corpora, by their trees."""
