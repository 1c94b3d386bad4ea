"""One evaluation of a compiled formula: its array operations, and the checks that they stayed in range."""

import math
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from pybounds.arrays.convert import Values
from pybounds.arrays.reads import GUESSES, Guesses

Operator = Callable[[Values, Values], Values]

_IN_PLACE = {
    operator.add: operator.iadd,
    operator.sub: operator.isub,
    operator.mul: operator.imul,
    operator.truediv: operator.itruediv,
}


class Unsuited(Exception):
    """A value is negative, leaves the normal range, or is too close to call."""


def combine(apply: Operator, a: Values, b: Values, overwrite: bool) -> Values:
    """`apply(a, b)`. Overwriting `a` keeps the work in the cache."""
    fits = overwrite and (isinstance(b, float) or a.shape == b.shape)
    return (_IN_PLACE[apply] if fits else apply)(a, b)


def scaled(x: Values, factor: float, overwrite: bool) -> Values:
    """A product that may underflow."""
    with np.errstate(under="ignore"):
        return combine(operator.mul, x, factor, overwrite)


class Frame:
    """On the host, where NumPy reports an underflow or an overflow."""

    def __init__(self, read: Callable[[int], Values], xp: Any = np) -> None:
        self.read, self.xp = read, xp
        self.values: dict[object, Values] = {}

    def number(self, value: float) -> Values:
        return np.float64(value)

    def require_nonnegative(self, x: Values) -> None:
        if not (x.min() if x.shape else x) >= 0:
            raise Unsuited

    def require(self, mask: Values) -> None:
        if not mask.all():
            raise Unsuited

    def product(self, apply: Operator, a: Values, b: Values, overwrite: bool) -> Values:
        return combine(apply, a, b, overwrite)

    def power(self, base: Values, count: int) -> Values:
        result = base
        for bit in f"{count:b}"[1:]:
            result = combine(operator.mul, result, result, result is not base)
            if bit == "1":
                result *= base
        return result

    def choose(self, mask: Values, then: Callable[[], Values], otherwise: Callable[[], Values]) -> Values:
        if not (chosen := np.count_nonzero(mask)):
            return otherwise()
        return then() if chosen == mask.size else np.where(mask, then(), otherwise())

    def finish(self) -> None:
        pass


class DeviceFrame(Frame):
    """On a device. The checks are read by the host together: at the end, or with the caller's guesses."""

    def __init__(self, read: Callable[[int], Values], xp: Any, device: Any) -> None:
        super().__init__(read, xp)
        self._device, self._guesses = device, GUESSES.get() or Guesses()

    def number(self, value: float) -> Values:
        return self.xp.full((), value, dtype=self.xp.float64, device=self._device)

    def require_nonnegative(self, x: Values) -> None:
        self._guesses.within(x, 0, math.inf)

    def require(self, mask: Values) -> None:
        self._guesses.everywhere(mask)

    def product(self, apply: Operator, a: Values, b: Values, overwrite: bool) -> Values:
        alone = apply is operator.truediv or isinstance(b, float) or b is a
        return self._in_range(apply(a, b), a if alone else self.xp.minimum(a, b))

    def power(self, base: Values, count: int) -> Values:
        """The powers on the way lie between the base and the result."""
        return self._in_range(super().power(base, count), base)

    def _in_range(self, result: Any, least_factor: Any) -> Values:
        """Below the normal range, only the product of a zero is within its counted roundings."""
        self._guesses.within(result.sub(least_factor.sign(), alpha=sys.float_info.min), 0, sys.float_info.max)
        return result

    def choose(self, mask: Values, then: Callable[[], Values], otherwise: Callable[[], Values]) -> Values:
        return self.xp.where(mask, then(), otherwise())

    def finish(self) -> None:
        if self._guesses is not GUESSES.get() and not self._guesses.confirmed():
            raise Unsuited
