"""`erf` and `erfc` in float64, which NumPy lacks. `erf` integrates from the nearest point of a table."""

import math
from functools import cache
from typing import Any

import numpy as np

from pybounds.arrays.convert import Array

_POINTS_PER_UNIT = 2048
_SATURATES = 6
_ROUNDING = 1.5 * 2**52 / _POINTS_PER_UNIT
"""Adding this rounds to a point, whose number the sum's low bits then hold."""
_FIRST = np.float64(_ROUNDING - _SATURATES).view(np.int64)
_SLOPE = 2 / math.sqrt(math.pi)


@cache
def _table() -> Array:
    points = np.arange(-_SATURATES * _POINTS_PER_UNIT, _SATURATES * _POINTS_PER_UNIT + 1) / _POINTS_PER_UNIT
    # A negative zero is the one that leaves both zeros as they are.
    return np.array([math.erf(point or -0.0) for point in points.tolist()])


def erf(x: Any, xp: Any = np) -> Array:
    """Over a step h about m, exp(-t²) integrates to h exp(-m²) (1 + h² (2m² - 1) / 12), within h⁵ / 160."""
    if xp is not np:
        return x.erf()
    middle = np.reshape(x, -1).clip(-_SATURATES, _SATURATES)
    point = middle + _ROUNDING
    total = _table().take(point.view(np.int64) - _FIRST, mode="clip")  # A NaN stays in the step.
    point -= _ROUNDING
    step = middle - point
    middle += point
    middle *= middle
    middle *= -0.25
    rise = np.exp(middle, out=point)
    rise *= step
    middle += 0.5
    middle *= step
    middle *= step
    middle *= -_SLOPE / 6
    middle += _SLOPE
    rise *= middle
    total += rise
    return np.reshape(total, np.shape(x))


def erfc(x: Any, xp: Any = np) -> Array:
    return np.vectorize(math.erfc, otypes=[np.float64])(x) if xp is np else x.erfc()
