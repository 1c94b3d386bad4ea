"""Arithmetic that rounds outward, for the magnitudes that a theorem takes bounds on."""

import math
import sys
from collections.abc import Callable
from functools import cached_property, reduce
from typing import Any

import numpy as np

from pybounds.arrays.convert import Values, is_torch

_ABOVE_ONE, _BELOW_ONE = math.nextafter(1, 2), math.nextafter(1, 0)
_LEAST = math.ulp(0)


class Outward:
    """Real numbers, zero or more, that lie between the float64 values `lower` and `upper`.

    Each end is computed when it is first asked for. An exact zero stays one.
    """

    __array_ufunc__ = None

    def __init__(self, lower: Callable[[], Values], upper: Callable[[], Values]) -> None:
        self._lower, self._upper = lower, upper

    @cached_property
    def lower(self) -> Values:
        return self._lower()

    @cached_property
    def upper(self) -> Values:
        return self._upper()

    @staticmethod
    def exact(size: "Values | Outward") -> "Outward":
        return size if isinstance(size, Outward) else Outward(lambda: size, lambda: size)

    @staticmethod
    def rounded(size: Values) -> "Outward":
        """The sum or the difference that float64 rounded to `size`."""
        return Outward(lambda: _down(size), lambda: size * _ABOVE_ONE)

    @staticmethod
    def around(x: Values) -> "Outward":
        """The result of any one correctly rounded operation. Its ends hold for a negative `x` too."""
        return Outward(lambda: _next(x, -math.inf), lambda: _next(x, math.inf))

    def __add__(self, other: "Values | Outward") -> "Outward":
        if isinstance(other, int | float) and other == 0:
            return self
        y = Outward.exact(other)
        return Outward(lambda: _down(self.lower + y.lower), lambda: (self.upper + y.upper) * _ABOVE_ONE)

    def __sub__(self, other: "Values | Outward") -> "Outward":
        """The difference, or zero if that is negative."""
        y = Outward.exact(other)
        return Outward(
            lambda: _down(self.lower - y.upper), lambda: _clipped((self.upper - y.lower) * _ABOVE_ONE, None)
        )

    # A product or a quotient may underflow, where a step of one part in 2^52 is too small to register.
    def __mul__(self, other: "Values | Outward") -> "Outward":
        y = Outward.exact(other)
        return Outward(
            lambda: _down(self.lower * y.lower - _LEAST),
            lambda: _above_underflow(self.upper * y.upper, (self.upper > 0) & (y.upper > 0)),
        )

    def __truediv__(self, other: "Values | Outward") -> "Outward":
        y = Outward.exact(other)
        return Outward(
            lambda: _down(self.lower / y.upper - _LEAST),
            lambda: _above_underflow(self.upper / y.lower, self.upper > 0),
        )

    def sqrt(self) -> "Outward":
        """Two steps outward, for a library whose root is faithful and not correctly rounded."""
        return Outward(
            lambda: _down(_down(_root(self.lower))), lambda: _root(self.upper) * _ABOVE_ONE * _ABOVE_ONE
        )


LOG_TWO = Outward.around(math.log(2))


def upper_sum(*sizes: Values) -> Values:
    """At least the sum of these magnitudes."""
    first, *rest = [size for size in sizes if not (isinstance(size, int | float) and size == 0)] or [0.0]
    return reduce(Outward.__add__, rest, Outward.exact(first)).upper


def _down(size: Values) -> Values:
    return _clipped(size * _BELOW_ONE, sys.float_info.max)


def _clipped(x: Values, greatest: float | None) -> Values:
    return x.clip(0, greatest) if hasattr(x, "clip") else float(np.clip(x, 0, greatest))


def _above_underflow(size: Values, positive: Any) -> Values:
    least = positive.double() if is_torch(positive) else positive
    return size * _ABOVE_ONE + least * _LEAST


def _root(x: Any) -> Values:
    return x.sqrt() if is_torch(x) else np.sqrt(x)


def _next(x: Any, toward: float) -> Values:
    return x.nextafter(x.new_full((), toward)) if is_torch(x) else np.nextafter(x, toward)
