"""The interval that each stored element must lie in, and where the element stands in it."""

import math
import sys
from dataclasses import dataclass
from typing import Any

from pybounds.arithmetic.formats import Format, get_format
from pybounds.arithmetic.resolved import Resolved
from pybounds.arithmetic.rounding import round_to, ulp
from pybounds.arrays.convert import Array
from pybounds.arrays.dtypes import SUB_BYTE, is_float
from pybounds.graph.enclosure import Enclosure
from pybounds.judge.verdict import Status
from pybounds.proofs.store import Proofs


@dataclass(frozen=True)
class Store:
    """The kernel's last rounding, into its output."""

    format: Format | None
    """None for an integer or a bool."""
    directed: bool = False
    flush: bool = False
    saturates: bool = False
    """It may give the greatest finite number in place of an infinity."""

    @staticmethod
    def of(dtype: str, arithmetic: Resolved, proofs: Proofs) -> "Store":
        """Into an output of `dtype`, after a last step that is declared as `arithmetic`."""
        format, profile = get_format(dtype, proofs) if is_float(dtype) else None, arithmetic.profile
        flush = arithmetic.ftz or dtype in profile.flushed_stores
        return Store(format, arithmetic.directed, flush, dtype in profile.saturating_stores)

    @property
    def theorems(self) -> list[str]:
        names = ["PyBounds.store_interval_outward" if self.directed else "PyBounds.store_interval"]
        names += ["PyBounds.store_interval_flush"] * self.flush
        return [*names, "PyBounds.store_interval_overflow"] if self.format else []

    def rounding_error(self, x: Array, xp: Any) -> Array:
        """How far a value that is stored as `x` can lie from it, away from zero."""
        if self.format is None:
            return xp.full_like(x, 0.5)
        spacing = ulp(x, self.format, xp)
        return spacing if self.directed else spacing / 2


@dataclass(frozen=True)
class Elements:
    """The record of each element, as arrays of one shape."""

    actual: Array
    exact: Array
    low: Array
    high: Array
    allowance: Array
    """The proved bound, and the rounding of the store."""
    ratio: Array
    """The error over the allowance: above 1 just when the element is outside its interval."""
    status: Array
    """`Status` codes."""


def examine(actual: Array, enclosure: Enclosure, store: Store, xp: Any) -> Elements:
    """Applies the verdict rule to float64 values. Call with floating-point warnings off."""
    exact = enclosure.value
    budget = xp.zeros_like(exact) + enclosure.budget
    unknown, finite = xp.isinf(budget), xp.isfinite(exact)
    if store.format and store.format.name in SUB_BYTE:
        # With no code for a NaN, converters leave whatever they like.
        unknown = unknown | xp.isnan(exact)
    low, high, flushable = _ends(exact, budget, store, xp)
    low, high = xp.where(unknown, -math.inf, low), xp.where(unknown, math.inf, high)

    greatest = store.format.max_finite if store.format else math.inf
    over, under = high > greatest, low < -greatest
    has_infinity = store.format is None or store.format.has_infinity
    # A store that saturates or rounds inward leaves the greatest number where another leaves infinity.
    saturates = (finite & store.directed) | (store.saturates or not has_infinity)
    low = xp.where(saturates, low.clip(None, greatest), low)
    high = xp.where(saturates, high.clip(-greatest, None), high)
    low = xp.where(abs(low) > greatest, low * math.inf, low)
    high = xp.where(abs(high) > greatest, high * math.inf, high)

    inside = ((low <= actual) & (actual <= high)) | (flushable & (actual == 0)) | unknown
    inside |= xp.isnan(actual) & (xp.isnan(exact) if has_infinity else xp.isnan(exact) | over | under)
    low = xp.where(flushable, low.clip(None, 0.0), low)
    high = xp.where(flushable, high.clip(0.0, None), high)
    single = (low == high) | (~finite & ~unknown)
    may_overflow = (over | under) & ~single & ~(unknown & finite & xp.isfinite(actual))
    if enclosure.overflow is not None:
        inside |= enclosure.overflow & ~xp.isfinite(actual)
        may_overflow = may_overflow | enclosure.overflow

    narrow = single | ((low > 0) & (high <= 2 * low)) | ((high < 0) & (low >= 2 * high))
    status = xp.full_like(exact, Status.BELOW_RESOLUTION.value, dtype=xp.int8)
    status[narrow] = Status.CERTIFIED.value
    status[(low == 0) & (high == 0)] = Status.ZERO.value
    status[may_overflow] = Status.MAY_OVERFLOW.value
    status[~inside] = Status.MISMATCH.value
    nothing_finite = ~xp.isfinite(low) & single
    invalid = ~inside & (~xp.isfinite(actual) | ~finite | nothing_finite)
    status[invalid] = Status.INVALID.value

    allowance = budget + store.rounding_error(xp.minimum(abs(actual), abs(exact)), xp)
    ratio = abs(actual - exact) / allowance
    # The interval decides; the ratio is made to agree with it at ties and at the format's limits.
    passing = xp.where(xp.isfinite(ratio), ratio.clip(None, 1.0), 0.0)
    failing = ratio.clip(math.nextafter(1, 2), sys.float_info.max)
    ratio = xp.where(inside, passing, xp.where(invalid, math.inf, failing))
    return Elements(actual, exact, low, high, allowance, ratio, status)


def _ends(exact: Array, budget: Array, store: Store, xp: Any) -> tuple[Array, Array, Array]:
    """The rounded ends, with no upper limit, and where a store that flushes may also give zero."""
    format = store.format
    low, high = exact - budget, exact + budget
    # Those two were rounded to nearest, which is right only if the store does just that.
    if format is None or format.name != "float64" or store.directed:
        loose = (budget > 0) & xp.isfinite(exact)
        low = xp.where(loose, xp.nextafter(low, xp.full_like(low, -math.inf)), low)
        high = xp.where(loose, xp.nextafter(high, xp.full_like(low, math.inf)), high)
    never = xp.zeros_like(exact, dtype=xp.bool)
    if format is None:
        return xp.ceil(low), xp.floor(high), never
    flushable = (low < format.min_normal) & (high > -format.min_normal) if store.flush else never
    low = round_to(low, format, "down" if store.directed else "nearest", xp)
    return low, round_to(high, format, "up" if store.directed else "nearest", xp), flushable
