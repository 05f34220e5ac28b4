"""Scores a model on texts, questions or summaries, for every study that needs a verdict."""
