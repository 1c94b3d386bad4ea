"""Check kernels against error bounds proved in Lean."""
