"""Explanations of a mismatch that are particular to convolutions. They never change the verdict."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from pybounds.arithmetic.rounding import ulp
from pybounds.arrays.convert import to_numpy
from pybounds.graph.description import Description
from pybounds.judge.comparison import Comparison
from pybounds.judge.interval import examine
from pybounds.judge.tally import Tally
from pybounds.judge.verdict import Status
from pybounds.ops.casts import stored_dtype
from pybounds.ops.convolution.functions import CONVOLUTIONS, GRAD_INPUT, GRAD_WEIGHT, TRANSPOSED, geometry_of

_MOST_TILES = 4
_TRANSFORM_ROUNDINGS = 2**8
"""A transform's errors are taken to look like at most so many roundings of the largest output."""
_LEAK_ROUNDINGS = 2**4
"""The same, in the output's own format, for what reaches an element that should be zero."""


def stored_sums(comparison: Comparison) -> Iterator[tuple[dict[str, Any], str]]:
    """The declaration, and its cause, for a kernel that adds into its 16-bit output again and again."""
    for node in comparison.evaluation.nodes:
        count, each = _stores(node)
        if count > 1 and (dtype := stored_dtype(node.inputs[0])) in ("float16", "bfloat16"):
            cause = f"a sum stored in {dtype} after each {each}, as in PyTorch's own CPU convolutions"
            yield {"partials": dtype, "partial_roundings": count}, cause


def _stores(node: Description) -> tuple[int, str]:
    """How often such a kernel stores each sum of this step, and after what."""
    is_bias_gradient = node.op == "sum" and node.params["axis"] in [(0, 2), (0, 2, 3)]
    if is_bias_gradient or (node.op in GRAD_WEIGHT and geometry_of(node).batch):
        return node.inputs[0].shape[0], "image of the batch"
    if node.op in (*GRAD_INPUT, *TRANSPOSED):
        return math.prod(node.inputs[1].shape[2:]), "position of the kernel"
    return 1, "sum"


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
    spread = ", and some reach elements that must be zero" if leaks else ""
    return (
        f"The errors are about {excess / largest:.1g} of the largest output{spread}. That looks like a "
        "Winograd or FFT convolution, which mixes neighbouring inputs and has no proved bound. If it is "
        "one, select a direct or an implicit-GEMM algorithm."
    )
