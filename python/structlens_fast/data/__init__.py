"""Readers for texts and questions, and the prompt templates."""
