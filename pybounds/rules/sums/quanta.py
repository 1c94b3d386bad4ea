"""The quantum of a sum: a power of two that divides each of its terms."""

import math
import sys
from typing import Any

from pybounds.arithmetic.rounding import binade
from pybounds.arrays.convert import Array
from pybounds.arrays.reads import usually
from pybounds.rules.sums.operand import Operand
from pybounds.rules.sums.sparse import Multiply

COARSEST = 2.0**960
"""Serves for a sum with no nonzero term. Times `2 ** width`, it is still finite."""

_LEADING_BIT = 2**52
_LEAST_SAMPLE, _SAMPLE = 16, 64
_SHORT_OF_FULL = 0.99
"""The magnitudes may have been added up in float32."""


def lowest_bit(x: Array, xp: Any) -> Array:
    """The greatest power of two that divides each finite float64 value; infinite for zero."""
    significand = xp.asarray(x).view(xp.int64) | _LEADING_BIT
    significand &= -significand
    bit = xp.astype(xp.asarray(significand), xp.float64)
    bit *= 1 / _LEADING_BIT
    bit *= binade(x, xp).clip(sys.float_info.min, math.inf)
    bit[x == 0] = math.inf
    return bit


def of_terms(x: Operand, xp: Any) -> Array:
    """Each element's own. It is zero where the kernel's value is not known exactly."""
    quantum = lowest_bit(x.finite.value, xp).clip(None, COARSEST)
    return quantum if x.finite.exact else xp.where(xp.zeros_like(quantum) + x.finite.budget > 0, 0.0, quantum)


def may_fit(a: Operand, b: Operand, magnitude: Array, width: int, xp: Any) -> bool:
    """Whether a few leading terms leave room for any element to be exact. It only saves work."""

    def coarsest(x: Operand, axis: int) -> Array:
        if axis not in x.coarsest:
            count = min(max(x.value.shape[axis] // 8, _LEAST_SAMPLE), _SAMPLE)
            sample = x.value[..., :count] if axis == -1 else x.value[..., :count, :]
            x.coarsest[axis] = xp.min(lowest_bit(sample, xp), axis=axis).max()
        return x.coarsest[axis]

    return not usually(magnitude.min() > 2.0 ** (width + 1) * coarsest(a, -1) * coarsest(b, -2))


def of_products(a: Operand, b: Operand, magnitude: Array, width: int, xp: Any, multiply: Multiply) -> Array:
    """One for each element of `a @ b`. It is zero where a factor is not known exactly."""
    left, right = lowest_bit(a.value, xp), lowest_bit(b.value, xp)
    rows = xp.min(left, axis=-1, keepdims=True).clip(None, COARSEST)
    columns = xp.min(right, axis=-2, keepdims=True).clip(None, COARSEST)
    quantum = rows * columns
    if not xp.all(magnitude < 2.0**width * _SHORT_OF_FULL * quantum):
        # A row's lowest bit may never meet a column's. A sum of 16th powers is close enough to its
        # greatest term to tell which power of two that is, and is never below it.
        powers = multiply(
            _sixteenth_power(rows / left, left, xp), _sixteenth_power(columns / right, right, xp)
        )
        finest = binade(xp.sqrt(xp.sqrt(xp.sqrt(xp.sqrt(powers)))), xp).clip(2.0**-62, 1.0)
        quantum = quantum / finest
    for x, axis in ((a, -1), (b, -2)):
        if not x.finite.exact:
            quantum = xp.where(xp.any(x.error(xp) > 0, axis=axis, keepdims=True), 0.0, quantum)
    return quantum.clip(None, COARSEST)


def _sixteenth_power(ratio: Array, bit: Array, xp: Any) -> Array:
    power = ratio.clip(2.0**-31, math.inf)  # So that no product underflows.
    power *= xp.isfinite(bit)
    for _ in range(4):
        power *= power
    return power
