"""Attention and its gradient. See Bounds/Attention.lean."""
