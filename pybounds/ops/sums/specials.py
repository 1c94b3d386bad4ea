"""NaNs and infinities among the terms of a sum: which result is due, and which is merely possible."""

import math
from dataclasses import dataclass, fields
from typing import Any

from pybounds.arrays.convert import Array
from pybounds.graph.enclosure import Enclosure
from pybounds.ops.sums.operand import Operand


@dataclass(frozen=True)
class Specials:
    """Where a sum has a term of each kind. Each mask broadcasts to the tile."""

    nan: Array
    above: Array
    """Positive infinity."""
    below: Array
    either: Array
    """Not finite, but of no sure kind: an infinity times a number that may be zero."""
    possible: Array
    """An infinity or a NaN times padding, which a kernel may skip."""
    unknown: Array

    def __or__(self, other: "Specials | None") -> "Specials":
        if other is None:
            return self
        return Specials(*(getattr(self, field.name) | getattr(other, field.name) for field in fields(self)))

    def settle(self, finite: Enclosure, xp: Any) -> Enclosure:
        """The whole sum, from the enclosure of its finite terms."""
        nan = self.nan | (self.above & self.below)
        value = xp.where(self.above, math.inf, xp.where(self.below, -math.inf, finite.value))
        value = xp.where(nan | self.either, math.nan, value)
        due = self.above | self.below | self.either
        budget = xp.zeros_like(value) + finite.budget
        # Finite terms of unknown sum may have overflowed, which can turn an infinity into a NaN.
        overflow = self.either | self.possible | (due & (self.unknown | xp.isinf(budget)))
        if finite.overflow is not None:
            overflow = overflow | finite.overflow
        budget = xp.where(nan | due, 0.0, xp.where(self.unknown, math.inf, budget))
        overflow = overflow & ~nan
        return Enclosure(value, budget, overflow if xp.any(overflow) else None)


def among_terms(x: Operand, xp: Any) -> Specials | None:
    """Each element of `x` as a term of its own."""
    if not x.special:
        return None
    kinds = _kinds(x.held, xp)
    never = xp.zeros_like(kinds["nan"])
    above, below = (kinds["infinite"] & kinds[sign] for sign in ("positive", "negative"))
    return Specials(kinds["nan"], above, below, never, never, kinds["unknown"])


def among_products(a: Operand, b: Operand, xp: Any) -> Specials | None:
    if not (a.special or b.special):
        return None
    left, right = (_expanded_kinds(x, xp) for x in (a, b))

    def meet(first: str, second: str) -> Array:
        """Where a factor of one kind multiplies one of the other."""
        return (left[first] @ right[second] + left[second] @ right[first]) > 0

    return Specials(
        nan=meet("nan", "present") | meet("infinite", "zero"),
        above=meet("above", "positive") | meet("below", "negative"),
        below=meet("above", "negative") | meet("below", "positive"),
        either=meet("infinite", "unsigned"),
        possible=meet("special", "padding"),
        unknown=meet("unknown", "present"),
    )


def _kinds(x: Enclosure, xp: Any) -> dict[str, Array]:
    budget = xp.zeros_like(x.value) + x.budget
    known = budget < math.inf
    kinds = {
        "unknown": ~known,
        "nan": known & xp.isnan(x.value),
        "infinite": known & xp.isinf(x.value),
        "positive": x.value > budget,
        "negative": x.value < -budget,
        "zero": (x.value == 0) & (budget == 0),
    }
    return kinds | {"unsigned": ~(kinds["positive"] | kinds["negative"] | kinds["zero"])}


def _expanded_kinds(x: Operand, xp: Any) -> dict[str, Array]:
    kinds = _kinds(x.held, xp)
    kinds |= {
        "above": kinds["infinite"] & kinds["positive"],
        "below": kinds["infinite"] & kinds["negative"],
        "special": kinds["infinite"] | kinds["nan"] | kinds["unknown"],
        "present": xp.ones_like(kinds["nan"]),
    }
    expanded = {name: x.expand(xp.astype(mask, xp.float32)) for name, mask in kinds.items()}
    return expanded | {"padding": 1 - expanded["present"]}
