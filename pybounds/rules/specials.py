"""Puts NaNs, infinities and overflows into an enclosure. Every op does so through these."""

import math
from functools import reduce
from operator import and_, or_

from pybounds.arithmetic.formats import Rounder
from pybounds.arithmetic.rounding import round_to
from pybounds.arrays.convert import Array, Values
from pybounds.arrays.reads import usually
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.step import Step


def choose(step: Step, mask: Array, chosen: Values, otherwise: Values) -> Array:
    """`where` in float64, whichever of its arguments are plain numbers."""
    if isinstance(mask, bool):
        return chosen if mask else otherwise
    return step.xp.where(mask, step.array(chosen), step.array(otherwise))


def anywhere(step: Step, mask: Array | None) -> bool:
    return mask if isinstance(mask, bool) else mask is not None and bool(step.xp.any(mask))


def known(*operands: Enclosure) -> Array:
    """Where each of `operands` has a bound."""
    return reduce(and_, (x.budget < math.inf for x in operands))


def not_finite(step: Step, *operands: Enclosure) -> Array:
    return reduce(or_, (~step.xp.isfinite(x.value) for x in operands))


def exactly(
    step: Step, found: Enclosure, where: Array, value: Values | None = None, *, sure: Values = True
) -> Enclosure:
    """`where` no rounding is involved, the kernel must hold just `value`, by default that of `found`.

    That is so only if it is `sure`. If not, nothing is known there.
    """
    if not anywhere(step, where):
        return found
    budget = choose(step, where, choose(step, sure, 0.0, math.inf), found.budget)
    return Enclosure(
        found.value if value is None else choose(step, where, value, found.value), budget, found.overflow
    )


def unknown(step: Step, found: Enclosure, where: Values, value: Values | None = None) -> Enclosure:
    """`where` the kernel may hold anything. Reports show `value` there."""
    return exactly(step, found, where, value, sure=False)


def may_overflow(step: Step, found: Enclosure, where: Values | None) -> Enclosure:
    """`where` the kernel may hold any NaN or infinity instead."""
    if not anywhere(step, where):
        return found
    return Enclosure(found.value, found.budget, where if found.overflow is None else where | found.overflow)


def within_range(step: Step, found: Enclosure, held: Values, limit: float) -> Enclosure:
    """`found`, which may overflow where `held`, a rule's bound on the inner values, is above `limit`."""
    if usually(fits := held <= limit):
        return found
    return may_overflow(
        step, found, ~step.xp.asarray(fits, device=step.device) & known(found) & step.xp.isfinite(found.value)
    )


def overflowing(step: Step, rounder: Rounder, value: Array, error: Array) -> Array | None:
    """Where a finite `value`, held up to `error` off, may overflow on being rounded. None if nowhere."""
    xp, size = step.xp, abs(value) + error
    if usually(size < rounder.format.max_finite):
        return None
    rounded = round_to(size, rounder.format, "up" if rounder.directed else "nearest", xp)
    mask = xp.isfinite(value) & ~(rounded <= rounder.format.max_finite)
    return mask if xp.any(mask) else None


def of_polynomial(step: Step, found: Enclosure, *operands: Enclosure) -> Enclosure:
    """A NaN among the operands of a polynomial must show in its result. An infinity among exact operands
    leaves it not finite, though the arrangement decides between an infinity and a NaN."""
    xp, special = step.xp, not_finite(step, found)
    if not xp.any(special):
        return found
    nan = reduce(or_, (xp.isnan(x.value) & known(x) for x in operands))
    infinite = reduce(or_, (xp.isinf(x.value) for x in operands)) & known(*operands) & ~nan
    return may_overflow(step, exactly(step, found, special, sure=nan | infinite), infinite)


def without_nans(step: Step, x: Enclosure, *, largest: bool) -> tuple[Enclosure, Array]:
    """`x` for an extreme that drops a NaN: each becomes what cannot win. Also where they were."""
    nan = step.xp.isnan(x.value)
    return Enclosure(choose(step, nan, -math.inf if largest else math.inf, x.value), x.budget), nan
