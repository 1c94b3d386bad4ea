"""NaNs and infinities among the terms of a sum: which result is required, and which is merely possible."""

import math
from dataclasses import dataclass, fields, replace
from typing import Any

from pybounds.arrays.convert import Array
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.step import Step
from pybounds.graph.tiles import along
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
    # Only the few terms with a special factor matter.
    rows, columns = (x.expand(xp.astype(_is_special(x.held, xp), xp.float32)) for x in (a, b))
    rows, columns = xp.reshape(rows, (-1, rows.shape[-1])), xp.reshape(columns.mT, (-1, rows.shape[-1]))
    terms = xp.nonzero(xp.sum(rows, axis=0) + xp.sum(columns, axis=0))[0]
    left, right = _kinds_at(a, terms, -1, xp), _kinds_at(b, terms, -2, xp)

    def meet(first: str, second: str) -> Array:
        """Where a factor of one kind multiplies one of the other."""
        return (
            xp.concat([left[first], left[second]], axis=-1)
            @ xp.concat([right[second], right[first]], axis=-2)
            > 0
        )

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


def _is_special(x: Enclosure, xp: Any) -> Array:
    return ~xp.isfinite(x.value) | (x.budget == math.inf)


def _kinds_at(x: Operand, terms: Array, axis: int, xp: Any) -> dict[str, Array]:
    """As zeros and ones, at those places along the summed axis."""
    value, budget, present = (
        x.expand(part)[along(axis, terms)]
        for part in (x.held.value, xp.zeros_like(x.held.value) + x.held.budget, xp.ones_like(x.held.value))
    )
    kinds = _kinds(Enclosure(value, budget), xp)
    kinds |= {
        "above": kinds["infinite"] & kinds["positive"],
        "below": kinds["infinite"] & kinds["negative"],
        "special": kinds["infinite"] | kinds["nan"] | kinds["unknown"],
    }
    masks = {name: mask & (present > 0) for name, mask in kinds.items()} | {
        "present": present > 0,
        "padding": present == 0,
    }
    return {name: xp.astype(mask, xp.float32) for name, mask in masks.items()}
