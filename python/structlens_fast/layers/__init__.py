"""Comparisons between layers: arrays in, no models."""
