"""Notices a fast algorithm that mixes neighbouring inputs."""

from collections.abc import Iterator

import numpy as np

from pybounds.arithmetic.formats import get_format
from pybounds.arithmetic.resolved import resolve
from pybounds.arithmetic.rounding import ulp
from pybounds.arrays.dtypes import is_float
from pybounds.diagnose.evidence import Evidence, Hint
from pybounds.graph.passes import declared_for
from pybounds.proofs.store import load

_TRANSFORM_ROUNDINGS = 2**8
"""A transform's errors are taken to look like at most so many roundings of the largest output."""
_LEAK_ROUNDINGS = 2**4
"""The same, in the output's own format, for what reaches an element that should be zero."""


def mixed_errors(evidence: Evidence) -> Iterator[Hint]:
    """Errors that follow the size of the largest outputs, and not that of each element's own terms."""
    mixing = (
        (node, node.primitive.mixing(node))
        for node in evidence.nodes
        if node.inputs and node.primitive.mixing
    )
    steps = [(node, advice) for node, advice in mixing if advice]
    if not steps or not is_float(evidence.dtype):
        return
    (node, advice), seen, format = steps[-1], evidence.seen, get_format(evidence.dtype)
    largest = abs(seen.exact[np.isfinite(seen.exact)]).max(initial=0)
    excess = (abs(seen.actual - seen.exact) - ulp(seen.exact, format))[seen.wrong].max(initial=0)
    leaks = (seen.wrong & (seen.exact == 0) & (seen.allowance < format.min_normal)).any()
    acc = resolve(declared_for(node, evidence.arithmetic), load(), wide=node.wide).acc
    limit = max(_TRANSFORM_ROUNDINGS * acc.rounder().u, _LEAK_ROUNDINGS * format.rounder().u * bool(leaks))
    if 0 < excess <= limit * largest:
        spread = ", and some reach elements that must be zero" if leaks else ""
        yield Hint(
            "transform",
            f"The errors are about {excess / largest:.1g} of the largest output{spread}. {advice}",
        )
