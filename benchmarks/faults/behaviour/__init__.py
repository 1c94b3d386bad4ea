"""Faults that values alone do not show: `python -m benchmarks.faults.behaviour`."""
