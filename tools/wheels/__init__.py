"""Build the wheels of every platform on Linux, and test them."""
