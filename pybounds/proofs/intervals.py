"""Interval arithmetic on float64 arrays, so that a formula's value is never rounded down.

Nonnegative operands, the usual kind, cost one array operation a step: their roundings are counted,
and paid for once at the end. A NaN end means that nothing is known.
"""

import math
import operator
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np

from pybounds.arrays.convert import Values

_STEP = sys.float_info.epsilon
_LEAST, _GREATEST = sys.float_info.min, sys.float_info.max
_MOST_ROUNDINGS = 2**20
_FAR_LARGER, _NARROW = 64, 2**10


@dataclass
class Interval:
    """Holds a value, once its ends are moved out by `roundings` relative steps of float64."""

    low: Values
    high: Values
    roundings: int = 0
    whole: bool = False
    """A count. Arithmetic on counts is exact."""
    known_nonnegative: bool = False

    @cached_property
    def least(self) -> float:
        return float(self.low.min()) if math.prod(self.low.shape) else math.inf

    @property
    def nonnegative(self) -> bool:
        return self.known_nonnegative or self.least >= 0

    @property
    def point(self) -> bool:
        return self.low is self.high


def _width(x: Interval) -> float:
    """So many roundings take the high end of `x` below its low end. NaN or infinite if none do."""
    ratio = np.where(x.high == x.low, 1.0, x.high / x.low)
    return 2 * (float(ratio.max(initial=1)) - 1) / _STEP + 4


class Intervals:
    """The operators of exported formulas, in one array namespace. Use under `np.errstate(all="ignore")`."""

    def __init__(self, xp: Any, device: Any) -> None:
        self.xp, self.device = xp, device

    def array(self, value: Any) -> Values:
        return self.xp.asarray(value, dtype=self.xp.float64, device=self.device)

    def exactly(self, value: Any, *, whole: bool = False) -> Interval:
        array = self.array(value)
        return Interval(array, array, whole=whole, known_nonnegative=whole)

    def between(self, low: float, high: float) -> Interval:
        if low == high:
            return self.exactly(low, whole=0 <= low < 2**32 and low == int(low))
        if low > 0 and math.nextafter(low, math.inf) == high < math.inf:
            array = self.array(high)
            return Interval(array, array, 1, known_nonnegative=True)
        return Interval(self.array(low), self.array(high))

    def upper(self, x: Interval) -> Values:
        return x.high * (1 + (x.roundings + 2) * _STEP) if x.roundings else x.high

    def lower(self, x: Interval) -> Values:
        return x.low * (1 - (x.roundings + 2) * _STEP) if x.roundings else x.low

    def widened(self, x: Interval) -> Interval:
        return Interval(self.lower(x), self.upper(x), known_nonnegative=True) if x.roundings else x

    def _outward(self, low: Values, high: Values) -> Interval:
        xp = self.xp
        low = xp.minimum(xp.minimum(low * (1 + _STEP), low * (1 - _STEP)), self.array(_GREATEST))
        high = xp.maximum(xp.maximum(high * (1 + _STEP), high * (1 - _STEP)), self.array(-_GREATEST))
        return Interval(low, high)

    def _counted(self, apply: Callable[..., Values], a: Interval, b: Interval, count: int) -> Interval | None:
        """The quick way. Only NumPy says when a result left the normal range, where counting fails."""
        if self.xp is not np or count > _MOST_ROUNDINGS or not (a.nonnegative and b.nonnegative):
            return None
        if a.point != b.point:
            wide, point = (b, a) if a.point else (a, b)
            if point.high.size >= _FAR_LARGER * wide.high.size and (more := _width(wide)) < _NARROW:
                # A row's coefficient then costs one pass over the tile, not one for each end.
                counted = Interval(wide.high, wide.high, known_nonnegative=True)
                return self._counted(apply, *((a, counted) if a.point else (counted, b)), count + int(more))
        least, most = (b.high, b.low) if apply is operator.truediv else (b.low, b.high)
        try:
            with np.errstate(under="raise", over="raise"):
                high = apply(a.high, most)
                low = high if a.point and b.point else apply(a.low, least)
        except FloatingPointError:
            return None
        return Interval(low, high, count, known_nonnegative=True)

    def _corners(self, apply: Callable[..., Values], a: Interval, b: Interval) -> Interval:
        """A product or quotient of any signs and sizes. Exact zeros stay zeros."""
        xp, a, b = self.xp, self.widened(a), self.widened(b)
        if apply is operator.mul and a.nonnegative and b.nonnegative and not (a.point and b.point):
            pairs = [(a.low, b.low), (a.high, b.high)]
        else:
            pairs = [(x, y) for x in (a.low, a.high)[a.point :] for y in (b.low, b.high)[b.point :]]
        lows, highs = [], []
        for x, y in pairs:
            result = apply(x, y)
            underflowed = (abs(result) < _LEAST) & (x != 0) & (y != 0)
            negative = (x < 0) != (y < 0)
            lows.append(xp.where(underflowed, xp.where(negative, self.array(-_LEAST), 0.0), result))
            highs.append(xp.where(underflowed, xp.where(negative, 0.0, self.array(_LEAST)), result))
        return self._outward(reduce(xp.minimum, lows), reduce(xp.maximum, highs))

    def add(self, a: Interval, b: Interval) -> Interval:
        if a.whole and b.whole:
            return self.exactly(a.low + b.low, whole=True)
        if quick := self._counted(operator.add, a, b, max(a.roundings, b.roundings) + 1):
            return quick
        return self._outward(self.lower(a) + self.lower(b), self.upper(a) + self.upper(b))

    def sub(self, a: Interval, b: Interval) -> Interval:
        if a.whole and b.whole:
            return self.exactly(a.low - b.low)
        return self._outward(self.lower(a) - self.upper(b), self.upper(a) - self.lower(b))

    def mul(self, a: Interval, b: Interval, *, exact: bool = False) -> Interval:
        """`exact` says that one factor is a power of two."""
        if a.whole and b.whole:
            product = self.exactly(a.low * b.low, whole=True)
            if self.xp.all(product.low < 1 / _STEP):
                return product
        count = a.roundings + b.roundings + (not exact)
        return self._counted(operator.mul, a, b, count) or self._corners(operator.mul, a, b)

    def div(self, a: Interval, b: Interval) -> Interval:
        if b.least > 0 and (quick := self._counted(operator.truediv, a, b, a.roundings + b.roundings + 1)):
            return quick
        xp, quotient = self.xp, self._corners(operator.truediv, a, b)
        # Lean's x / 0 is 0, and so is 0 / x.
        zero = ((b.low == 0) & (b.high == 0)) | ((a.low == 0) & (a.high == 0))
        pole = (b.low <= 0) & (b.high >= 0)
        low, high = xp.where(pole, -math.inf, quotient.low), xp.where(pole, math.inf, quotient.high)
        return Interval(xp.where(zero, 0.0, low), xp.where(zero, 0.0, high))

    def abs(self, x: Interval) -> Interval:
        if x.known_nonnegative:
            return x
        xp = self.xp
        if x.point:
            size = abs(x.low)
            return Interval(size, size, known_nonnegative=True)
        low = xp.maximum(xp.maximum(x.low, -x.high), self.array(0.0))
        return Interval(low, xp.maximum(-x.low, x.high), known_nonnegative=True)

    def _pick(self, choose: Callable[..., Values], a: Interval, b: Interval) -> Interval:
        signless = a.known_nonnegative and b.known_nonnegative
        if (a.roundings or b.roundings) and not (signless := a.nonnegative and b.nonnegative):
            a, b = self.widened(a), self.widened(b)
        high = choose(a.high, b.high)
        low = high if a.point and b.point else choose(a.low, b.low)
        return Interval(low, high, max(a.roundings, b.roundings), a.whole and b.whole, signless)

    def max(self, a: Interval, b: Interval) -> Interval:
        return self._pick(self.xp.maximum, a, b)

    def min(self, a: Interval, b: Interval) -> Interval:
        return self._pick(self.xp.minimum, a, b)

    def where(self, mask: Values, a: Interval, b: Interval) -> Interval:
        return self._pick(lambda x, y: self.xp.where(mask, x, y), a, b)

    def if_le(
        self, a: Interval, b: Interval, then: Callable[[], Interval], otherwise: Callable[[], Interval]
    ) -> Interval:
        xp = self.xp
        surely = self.upper(a) <= self.lower(b)
        if xp.all(surely):
            return then()
        surely_not = self.lower(a) > self.upper(b)
        if xp.all(surely_not):
            return otherwise()
        chosen = self.where(surely, then(), otherwise())
        if xp.all(decided := surely | surely_not):
            return chosen
        either = Interval(
            self.lower(self.min(then(), otherwise())), self.upper(self.max(then(), otherwise()))
        )
        return self.where(decided, chosen, either)

    def monus(self, a: Interval, b: Interval) -> Interval:
        return self.exactly(self.xp.maximum(a.high - b.high, self.array(0.0)), whole=True)

    def floordiv(self, a: Interval, b: Interval) -> Interval:
        return self.exactly(self.xp.where(b.high == 0, 0.0, self.xp.floor(a.high / b.high)), whole=True)

    def pow(self, base: Interval, count: Interval) -> Interval:
        return self._repeat(self.mul, 1, base, count)

    def growth(self, u: Interval, count: Interval) -> Interval:
        return self._repeat(lambda a, b: self.add(self.add(a, b), self.mul(a, b)), 0, u, count)

    def _repeat(self, join: Callable[..., Interval], unit: int, base: Interval, count: Interval) -> Interval:
        """`base` joined to itself `count` times, by squaring."""
        xp, size = self.xp, math.prod(count.high.shape)
        most = int(count.high.max()) if size else 0
        if size and count.least == most:
            count = self.exactly(most, whole=True)
        elif not base.high.shape and most - count.least < size / 4:
            # Far fewer counts than elements: work each out once.
            first = int(count.least)
            table = self._repeat(join, unit, base, self.exactly(np.arange(first, most + 1), whole=True))
            places = xp.astype(count.high - first, xp.int64)
            high = table.high[places]
            low = high if table.point else table.low[places]
            return Interval(low, high, table.roundings, table.whole, table.nonnegative)
        result, left = self.exactly(unit, whole=True), count.high
        for bit in range(most.bit_length()):
            base = join(base, base) if bit else base
            half = xp.floor(left / 2)
            if xp.any(odd := left != 2 * half):
                joined = join(result, base)
                result = joined if xp.all(odd) else self.where(odd, joined, result)
            left = half
        return result
