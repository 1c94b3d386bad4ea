"""What the rules built on Model/Expansion.lean share: the units of a step, and where no rule applies."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import and_, or_
from typing import Any

from pybounds.arithmetic.formats import Format
from pybounds.arrays.convert import Array
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.evaluator import Step
from pybounds.ops.operands import choose


def narrow_format(step: Step) -> Format | None:
    """The declared format of inner values, if it loses anything."""
    inner = step.arithmetic.intermediates
    return None if inner is None or inner.holds(step.arithmetic.acc) else inner


def kernel_units(step: Step, *, inner: bool = True) -> dict[str, Any]:
    """The variables `u`, `v` and `floor`. Without `inner`, those of a step that stays in `acc`."""
    narrow = narrow_format(step) if inner else None
    rounders = [step.rounder(), *([step.rounder(narrow)] if narrow else [])]
    floor = max(rounder.eta / rounder.u for rounder in (*rounders, step.reference))
    return {"u": rounders[0].u, "v": rounders[-1].u if narrow else 0, "floor": floor}


def reference_units(step: Step) -> dict[str, Any]:
    return {"u": step.reference.u, "v": 0, "floor": step.reference.eta / step.reference.u}


def largest_inner(step: Step) -> float:
    """An inner value below this does not overflow."""
    return min(format.max_finite for format in (step.arithmetic.acc, narrow_format(step)) if format)


def peak(step: Step, x: Enclosure) -> Array:
    """At least the magnitudes that the kernel holds along the last axis. NaNs and infinities are left out."""
    xp = step.xp
    reach = abs(x.value) if x.exact else (abs(x.value) + x.budget) * math.nextafter(1, 2)
    if not reach.ndim:
        reach = reach.reshape(1)
    greatest = xp.max(reach, axis=-1, keepdims=True)
    if xp.all(xp.isfinite(greatest)):
        return greatest
    return xp.max(xp.where(xp.isfinite(reach), reach, 0.0), axis=-1, keepdims=True)


def with_overflow(step: Step, result: Enclosure, reach: Array) -> Enclosure:
    """Marks where a monomial or a partial product, of up to `reach`, may overflow."""
    # Half the range is left for the roundings on the way.
    mask = step.xp.asarray(reach > largest_inner(step) / 2)
    if not step.xp.any(mask):
        return result
    mask = mask & step.xp.isfinite(result.value)
    return replace(result, overflow=mask if result.overflow is None else mask | result.overflow)


def with_specials(step: Step, result: Enclosure, operands: Sequence[Enclosure]) -> Enclosure:
    """A NaN among the operands of a polynomial is due in its result. An infinity among exact operands
    leaves it not finite, though the arrangement decides between an infinity and a NaN."""
    xp = step.xp
    special = ~xp.isfinite(result.value)
    if not xp.any(special):
        return result
    known = [xp.asarray(x.budget < math.inf, device=step.device) for x in operands]
    nan = reduce(or_, (xp.isnan(x.value) & sure for x, sure in zip(operands, known, strict=True)))
    infinite = reduce(or_, (xp.isinf(x.value) for x in operands)) & reduce(and_, known) & ~nan
    budget = choose(step, special, choose(step, nan | infinite, 0.0, math.inf), result.budget)
    overflow = infinite if result.overflow is None else infinite | result.overflow
    return Enclosure(result.value, budget, overflow if xp.any(overflow) else None)
