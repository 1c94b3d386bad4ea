"""Outputs recorded from real GPU kernels."""

import os
from pathlib import Path

KEPT = Path(__file__).parent / "data" / "h100"


def h100_cases(pattern="*"):
    """The case files named `op.kernel.inputs` that match: the full set if it is at hand, else those kept."""
    folder = Path(os.environ.get("PYBOUNDS_H100_CASES") or KEPT)
    return sorted(folder.glob(f"{pattern}.safetensors"))


def h100_case(name):
    (path,) = h100_cases(name)
    return path
