"""Explanations of a mismatch that are particular to convolutions. They never change the verdict."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from pybounds.arithmetic.rounding import ulp
from pybounds.arrays.convert import to_numpy
from pybounds.judge.comparison import Comparison
from pybounds.judge.interval import examine
from pybounds.judge.tally import Tally
from pybounds.judge.verdict import Status
from pybounds.ops.convolution.functions import CONVOLUTIONS, FORWARD, GRAD_WEIGHT, geometry_of

_MOST_TILES = 4
_TRANSFORM_ROUNDINGS = 2**8
"""A transform's errors are taken to look like at most so many roundings of the largest output."""
_LEAK_ROUNDINGS = 2**4
"""The same, in the output's own format, for what reaches an element that should be zero."""


def stored_sums(comparison: Comparison) -> Iterator[tuple[dict[str, Any], str]]:
    """The declaration, and its cause, for a kernel that adds into its 16-bit output again and again."""
    for node in comparison.evaluation.nodes:
        dtype = node.inputs[0].dtype if node.op in CONVOLUTIONS and node.op not in FORWARD else None
        if dtype in ("float16", "bfloat16"):
            geometry, by_image = geometry_of(node), node.op in GRAD_WEIGHT
            count = math.prod(geometry.batch if by_image else geometry.weight_shape[2:])
            each = "image of the batch" if by_image else "position of the kernel"
            cause = f"a sum stored in {dtype} after each {each}, as in PyTorch's own CPU convolutions"
            if count > 1:
                yield {"partials": dtype, "partial_roundings": count}, cause


def transform(comparison: Comparison, tally: Tally) -> str | None:
    """Notices errors that follow the size of the largest outputs, not that of each element's own terms."""
    steps = [
        step
        for step in comparison.evaluation.steps
        if step.node.op in CONVOLUTIONS and math.prod(geometry_of(step.node).weight_shape[2:]) > 1
    ]
    if not steps or (format := comparison.store.format) is None:
        return None
    largest, excess, leaks = 0.0, 0.0, False
    with comparison.evaluation.running():
        xp = comparison.backend.xp
        for tile in tally.failing_tiles[:_MOST_TILES]:
            actual = comparison.backend.widen(comparison.out[tile])
            found = examine(actual, comparison.evaluation.enclose(tile), comparison.store, xp)
            exact, low, high = (to_numpy(x) for x in (found.exact, found.low, found.high))
            failing = to_numpy(found.status) >= Status.MISMATCH
            largest = max(largest, abs(exact[np.isfinite(exact)]).max(initial=0))
            error = abs(to_numpy(actual) - exact) - ulp(exact, format)
            excess = float(np.max(error[failing], initial=excess))
            leaks = leaks or bool(np.any(failing & (low == 0) & (high == 0)))
    comparison.evaluation.forget()
    limit = _TRANSFORM_ROUNDINGS * steps[-1].arithmetic.acc.rounder().u
    if leaks:
        limit = max(limit, _LEAK_ROUNDINGS * format.rounder().u)
    if not 0 < excess <= limit * largest:
        return None
    return (
        f"The errors are at most {excess / largest:.1g} of the largest output"
        f"{', and some reach elements that must be zero' if leaks else ''}. That looks like a Winograd or FFT "
        "convolution, which mixes neighbouring inputs and has no proved bound. If it is one, select a direct "
        "or an implicit-GEMM algorithm."
    )
