"""Calls kernels: in their own framework, on guarded buffers, and in worker processes."""
