"""From texts and a model to an `Analysis`. `analyze`, `diff` and `syntax` share it."""
