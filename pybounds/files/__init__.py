"""Reads and writes tensors in files. Knows nothing of bounds."""
