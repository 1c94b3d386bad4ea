"""Elementwise functions: single calls of a math library, and the activations built from them."""
