"""Trains a tuned lens, and looks at one text through a lens."""
