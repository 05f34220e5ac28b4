"""Safe writes, and the folders that hold results, lenses and pruned models."""
