"""`evaluate`: score models on questions, summaries and plain text."""
