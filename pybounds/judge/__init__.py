"""Judges an output against a description, and reports the verdict."""
