"""Text to token ids, and back to readable pieces."""
