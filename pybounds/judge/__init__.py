"""Judges an output against a description, and reports the verdict."""

import pybounds.ops  # noqa: F401  A case file may name any op.
