"""Finds how far a count or a real variable can grow before a bound is too large."""

import struct
from collections.abc import Callable

MOST = 2**48
"""The search for a count stops here."""


def largest_count(fits: Callable[[int], bool], least: int = 0, most: int = MOST) -> int | None:
    """The last count from `least` to `most` that fits, where none fits after one that does not."""
    if not fits(least):
        return None
    low, high = least, most + 1
    while high - low > 1:
        # Doubling first keeps clear of counts far beyond the answer, which are slow to evaluate.
        middle = min((low + high) // 2, 2 * low + 1)
        low, high = (middle, high) if fits(middle) else (low, middle)
    return low


def largest_real(fits: Callable[[float], bool]) -> float | None:
    """The same over the finite floats from zero, which are in the order of their bit patterns."""

    def value(bits: int) -> float:
        return float(struct.unpack("d", struct.pack("q", bits))[0])

    bits = largest_count(lambda bits: fits(value(bits)), most=0x7FEF_FFFF_FFFF_FFFF)
    return None if bits is None else value(bits)
