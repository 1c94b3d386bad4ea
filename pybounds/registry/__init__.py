"""Registered kernels: what each promises, on which theorem, and whether that was checked on this code."""
