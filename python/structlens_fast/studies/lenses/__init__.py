"""`lens train` and `lens show`: fit a tuned lens, and look through a lens."""
