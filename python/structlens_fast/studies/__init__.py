"""One file or folder per command, and what they share: pipeline, scoring and least_squares."""
