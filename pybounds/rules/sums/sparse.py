"""Matrix products that skip the zeros of a factor which has only a few terms in each sum, as probes do."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from pybounds.arrays.convert import Array
from pybounds.rules.sums.operand import Operand

Multiply = Callable[[Array, Array], Array]

_SPARSE = 200
"""A dense product adds up about so many terms in the time that it takes to gather one."""


def multiplier(a: Operand, b: Operand, xp: Any) -> Multiply:
    """`x @ y`, for finite arrays that are zero wherever `a` and `b` are."""
    if xp is np and a.size.ndim == b.size.ndim == 2 and min(*a.size.shape, *b.size.shape) >= _SPARSE:
        if a.has_zeros and (by_rows := _gathering(a.size)):
            return by_rows
        if b.has_zeros and (by_columns := _gathering(b.size.T)):
            return lambda x, y: np.ascontiguousarray(by_columns(y.T, np.ascontiguousarray(x.T)).T)
    return operator.matmul


def _gathering(sizes: Array) -> Multiply | None:
    nonzero = sizes > 0
    most = int(np.count_nonzero(nonzero, axis=1).max())
    if not 0 < most * _SPARSE <= sizes.shape[1]:
        return None
    # Each row's nonzeros first. Zeros fill up the shorter rows.
    columns = np.argsort(~nonzero, axis=1, kind="stable")[:, :most]

    def multiply(x: Array, y: Array) -> Array:
        weights = np.take_along_axis(x, columns, axis=1)
        total: Array = weights[:, :1] * y[columns[:, 0]]
        for term in range(1, most):
            total += weights[:, term, None] * y[columns[:, term]]
        return total

    return multiply
