"""What each study returns and stores, with its statistics. NumPy and SciPy only."""
