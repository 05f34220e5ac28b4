"""Drop-in replacements: one module for each library whose spanning-tree code is replaced."""
