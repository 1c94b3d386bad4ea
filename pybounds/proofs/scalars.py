"""Intervals of rationals: the part of a formula that holds no array is worked out in these."""

import math
import sys
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

_KEPT_BITS = 256
_HUGE = Fraction(2) ** 8192


class Span(NamedTuple):
    """A closed interval. Only a long power makes its ends differ."""

    low: Fraction
    high: Fraction

    @staticmethod
    def of(value: Fraction | float) -> "Span":
        exact = Fraction(value)
        return Span(exact, exact)

    @property
    def _point(self) -> bool:
        return self.low == self.high

    def plus(self, other: "Span") -> "Span":
        low = self.low + other.low
        return Span(low, low if self._point and other._point else self.high + other.high)

    def times(self, other: "Span") -> "Span":
        if self._point and other._point:
            product = self.low * other.low
            return Span(product, product)
        corners = [a * b for a in self for b in other]
        return Span(min(corners), max(corners))

    def shortened(self) -> "Span":
        return Span(_cut_down(self.low), -_cut_down(-self.high))


ZERO, ONE, MINUS_ONE = Span.of(0), Span.of(1), Span.of(-1)


def _cut_down(value: Fraction) -> Fraction:
    top, bottom = value.numerator.bit_length(), value.denominator.bit_length()
    if top <= _KEPT_BITS:
        return value
    unit = Fraction(2) ** (top - bottom - _KEPT_BITS)
    return math.floor(value / unit) * unit


@lru_cache(maxsize=4096)
def power(base: Span, count: int, *, growth: bool) -> Span | None:
    """`base ** count`, or with `growth`, `(1 + base) ** count - 1`. None if it is far out of range."""

    def join(a: Span, b: Span) -> Span:
        return (a.times(b).plus(a).plus(b) if growth else a.times(b)).shortened()

    result = ZERO if growth else ONE
    for bit in f"{count:b}":
        result = join(result, result)
        if bit == "1":
            result = join(result, base)
        size = max(-result.low, result.high)
        if size > _HUGE or 0 < size < 1 / _HUGE:
            return None
    return result


def round_up(value: Fraction) -> float:
    """The least float64 that is at least `value` and is not subnormal."""
    if abs(value) > sys.float_info.max:
        return math.inf if value > 0 else -sys.float_info.max
    if abs(value) < sys.float_info.min:
        return sys.float_info.min if value > 0 else 0.0
    nearest = float(value)
    return nearest if nearest >= value else math.nextafter(nearest, math.inf)


def round_down(value: Fraction) -> float:
    return 0.0 - round_up(-value)


def parse_dyadic(text: str) -> Fraction:
    """A constant as the exporter writes it: `m*2^e`."""
    significand, _, exponent = text.partition("*2^")
    return int(significand) * Fraction(2) ** int(exponent or 0)
