"""Chooses inputs on which the proved bounds are sharp, runs a kernel on them, and judges what it gives."""
