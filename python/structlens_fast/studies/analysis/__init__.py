"""`analyze`: compare the layers of one model."""
