"""Where a value inside a norm may overflow, by Bounds/Norm/*Range.lean, and rows that are not finite."""

import math
from dataclasses import replace

import numpy as np

from pybounds.arithmetic.outward import Outward
from pybounds.arrays.convert import Values
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.step import Step
from pybounds.ops.norms.rows import Measures, bound
from pybounds.ops.norms.statistics import Statistics
from pybounds.ops.norms.sums import sums_on
from pybounds.rules.expansion import largest_inner
from pybounds.rules.specials import exactly, known, may_overflow


class Overflow:
    """`variables` are the kernel's, for the rule that bounds every value inside the step."""

    def __init__(self, step: Step, found: Statistics, variables: Measures) -> None:
        self._step = step
        self._reach = bound(step, f"{step.node.op}_range", variables)
        limit = min(largest_inner(step), sums_on(step, step.kernel).summation.max_finite)
        lost = _in_welford(step, found, variables)
        if not np.all(self._reach <= limit):
            held = bound(step, f"{found.norm}_statistics_range", variables)
            # Where the kernel's sum has no bound, neither has the result, so it needs no excuse.
            lost = lost | ~(np.where(np.isfinite(held), held, variables["squares"]) <= limit)
        self._lost = lost

    def in_last_steps(self, result: Enclosure) -> Enclosure:
        """After such an overflow, the result is not finite."""
        step, large = self._step, self._reach > largest_inner(self._step)
        if not np.any(large):
            return result
        return may_overflow(
            step, result, step.backend.fetch(large) & known(result) & step.xp.isfinite(result.value)
        )

    def in_statistics(self, result: Enclosure, x: Enclosure) -> Enclosure:
        """After an overflow there, a kernel may give any number. With a NaN or an infinity in a row, what
        IEEE 754 gives is required."""
        if not np.any(self._lost):
            return result
        step, xp = self._step, self._step.xp
        special = xp.any(~xp.isfinite(x.value), axis=-1, keepdims=True)
        bounded = x.exact or xp.all(xp.zeros_like(x.value) + x.budget < math.inf, axis=-1, keepdims=True)
        overflowed = step.backend.fetch(self._lost) & ~special
        result = exactly(step, result, overflowed | special, sure=special & bounded)
        overflow = overflowed if result.overflow is None else (overflowed | result.overflow) & ~special
        return replace(result, overflow=overflow)


def _in_welford(step: Step, found: Statistics, variables: Measures) -> Values:
    """The rows in which a value inside one of Welford's updates may overflow."""
    if not variables.get("welford"):
        return False
    slack = found.read.get("slack", 0)
    width = (Outward.rounded(found.read["high"] - found.read["low"]) + slack + slack).upper
    return bound(step, "welford_range", variables | {"range": width}) > step.arithmetic.acc.max_finite
