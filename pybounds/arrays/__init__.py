"""Arrays of NumPy, torch and JAX, and the names of their types. Knows nothing of bounds."""
