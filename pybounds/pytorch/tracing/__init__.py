"""Runs a reference on tensors that hold no data, and records its ATen operators.

`torch.export` cannot serve: it stops where a reference reads an integer, and takes milliseconds for each
operator of a loop.
"""
