"""`erf` and `erfc` in float64, which NumPy lacks. `erf` is a Taylor series about a point of a table."""

import math
from functools import cache
from typing import Any

import numpy as np

from pybounds.arrays.convert import Array

_POINTS_PER_UNIT = 1024
_DEGREE = 5
_SATURATES = 6


@cache
def _coefficients() -> list[Array]:
    """For each power, its coefficient at every point. The derivatives follow Hermite's recurrence."""
    points = np.arange(_SATURATES * _POINTS_PER_UNIT + 1) / _POINTS_PER_UNIT
    derivatives = [np.array([math.erf(point) for point in points])]
    derivatives.append(2 / math.sqrt(math.pi) * np.exp(-points * points))
    for order in range(1, _DEGREE):
        derivatives.append(-2 * points * derivatives[-1] - 2 * (order - 1) * derivatives[-2])
    return [derivative / math.factorial(order) for order, derivative in enumerate(derivatives)]


def erf(x: Any, xp: Any = np) -> Array:
    if xp is not np:
        return x.erf()
    size = np.minimum(np.abs(x), _SATURATES)
    nearest = np.rint(np.fmin(size, _SATURATES) * _POINTS_PER_UNIT)  # A NaN stays in `size` alone.
    offset, place = size - nearest / _POINTS_PER_UNIT, nearest.astype(np.intp)
    *lower, highest = _coefficients()
    total = highest.take(place)
    for coefficients in reversed(lower):
        total *= offset
        total += coefficients.take(place)
    return np.copysign(total, x)


def erfc(x: Any, xp: Any = np) -> Array:
    return np.vectorize(math.erfc, otypes=[np.float64])(x) if xp is np else x.erfc()
