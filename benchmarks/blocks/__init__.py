"""Whole blocks of networks, with a fault in one product at a time."""
