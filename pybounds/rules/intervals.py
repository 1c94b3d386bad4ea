"""Enclosures as the two ends of an interval, for ops that only compare and pick. They work in NumPy."""

import math
from dataclasses import dataclass

import numpy as np

from pybounds.arrays.convert import Array, to_numpy
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.step import Step
from pybounds.rules.specials import choose


@dataclass(frozen=True)
class Ends:
    """Lean's `Bracketed`. Where nothing is known, the ends are infinite."""

    value: Array
    low: Array
    high: Array

    @property
    def exact(self) -> bool:
        return self.low is self.high


def ends_of(step: Step, x: Enclosure) -> Ends:
    """Under `max_drops_nan`, a NaN may count as any number."""
    value = to_numpy(step.array(x.value))
    budget = np.broadcast_to(to_numpy(step.array(x.budget)), value.shape)
    if step.arithmetic.max_drops_nan:
        budget = np.where(np.isnan(value), math.inf, budget)
    if not budget.any():
        return Ends(value, value, value)
    (low, high), unknown = Enclosure(value, budget).ends(np), budget == math.inf
    return Ends(value, np.where(unknown, -math.inf, low), np.where(unknown, math.inf, high))


def between(step: Step, value: Array, bottom: Array, top: Array) -> Enclosure:
    """An element that the kernel picks, which lies between `bottom` and `top`. They may be NumPy arrays."""
    value, bottom, top = map(step.array, (value, bottom, top))
    xp = step.xp
    single = (bottom == top) | (xp.isnan(bottom) & xp.isnan(top))
    if xp.all(single):
        return Enclosure(value)
    budget = step.rule("PyBounds.sort_error").bound(bottom=bottom, top=top, centre=value)
    return Enclosure(value, choose(step, single, 0.0, budget))
