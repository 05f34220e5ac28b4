"""Trees, similarity and influence for every layer of a model."""
