"""NaNs and infinities among the terms of a sum: which result is required, and which is merely possible."""

import math
from dataclasses import dataclass, fields, replace
from typing import Any

from pybounds.arrays.convert import Array
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.step import Step
from pybounds.rules.specials import choose, exactly, may_overflow, unknown
from pybounds.rules.sums.operand import Operand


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

    def apply(self, step: Step, finite: Enclosure) -> Enclosure:
        """The whole sum, from the enclosure of its finite terms."""
        nan, infinite = self.nan | (self.above & self.below), self.above | self.below | self.either
        value = choose(step, nan | self.either, math.nan, choose(step, self.above, math.inf, -math.inf))
        found = exactly(step, unknown(step, finite, self.unknown), nan | infinite, value)
        # Finite terms of unknown sum may have overflowed, which can turn an infinity into a NaN.
        doubtful = self.either | self.possible | (infinite & (self.unknown | (finite.budget == math.inf)))
        if finite.overflow is not None:
            doubtful = doubtful | finite.overflow
        return may_overflow(step, replace(found, overflow=None), doubtful & ~nan)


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
