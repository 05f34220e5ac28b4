"""Chooses blocks, removes them and repairs the rest (section 5, and beyond it)."""
