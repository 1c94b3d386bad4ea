"""Mutates Triton kernels' source mechanically, and scores `probe` and the usual tolerances on the mutants."""
