"""Weaker declarations that kernels for several ops need."""

from collections.abc import Iterator

from pybounds.graph.description import Description
from pybounds.graph.passes import stored_dtype
from pybounds.graph.primitive import Remedy


def stored_after_each(step: Description, each: str, count: int) -> Iterator[Remedy]:
    """For a kernel that adds into its 16-bit output `count` times."""
    if count > 1 and (dtype := stored_dtype(step.inputs[0])) in ("float16", "bfloat16"):
        cause = f"a sum stored in {dtype} after each {each}, as in PyTorch's own CPU convolutions"
        yield Remedy({"partials": dtype, "partial_roundings": count}, cause)
