"""What the checker measures of a tile of sums. A long sum is measured in stretches, which add up."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pybounds.arrays.convert import Array, Values
from pybounds.graph.step import Step
from pybounds.rules.summation import Count, Summation
from pybounds.rules.sums import quanta, rough, sparse, specials
from pybounds.rules.sums.operand import Operand, unchanged
from pybounds.rules.typical import LONGEST, Sample

_SMALL = 2**20
"""Up to so many products, no shortcut is worth what it gives away."""
_LONGEST_SINGLE = 2**16
"""Float32 magnitudes loosen the bound of a sum this long by 0.4%."""
_FEW_ZEROS = 1 / 64


@dataclass(frozen=True)
class Totals:
    """Each array is as the checker computed it, with its own rounding error, and broadcasts to `value`."""

    value: Array
    magnitude: Array
    single: bool
    """Whether any of `magnitude` was computed in float32."""
    terms: Count
    """At least the number of nonzero terms."""
    length: int
    quantum: Array | None
    """None if no sum is exact."""
    from_a: Array | None = None
    """What the errors of the first factors carry into the sum."""
    from_b: Array | None = None
    bias_error: Values = 0.0
    specials: "specials.Specials | None" = None
    sample: Sample | None = None
    """Only where the typical error is wanted."""

    @staticmethod
    def empty(zeros: Array) -> "Totals":
        return Totals(zeros, zeros, False, 0, 0, zeros + quanta.COARSEST)

    def joined(self, other: "Totals", xp: Any) -> "Totals":
        known = self.quantum is not None and other.quantum is not None
        return Totals(
            value=self.value + other.value,
            magnitude=self.magnitude + other.magnitude,
            single=self.single or other.single,
            terms=self.terms + other.terms,
            length=self.length + other.length,
            quantum=xp.minimum(self.quantum, other.quantum) if known else None,
            from_a=_plus(self.from_a, other.from_a),
            from_b=_plus(self.from_b, other.from_b),
            specials=self.specials | other.specials if self.specials else other.specials,
            sample=self.sample.joined(other.sample, xp)
            if self.sample and other.sample
            else self.sample or other.sample,
        )

    def with_bias(self, bias: Operand, xp: Any) -> "Totals":
        """The same sums with one more term, which is the last to be joined."""
        own = Totals(
            value=bias.finite.value,
            magnitude=bias.sizes,
            single=bias.sizes.dtype == self.magnitude.dtype == xp.float32,
            terms=xp.astype(bias.sizes > 0, xp.float64) if bias.has_zeros else 1,
            length=0,
            quantum=None if self.quantum is None else quanta.of_terms(bias, xp),
            specials=specials.among_terms(bias, xp),
        )
        return replace(self.joined(own, xp), bias_error=bias.finite.budget)


def measure(step: Step, a: Operand, b: Operand, summation: Summation, length: int | None = None) -> Totals:
    """`a @ b`, for stacks of matrices. They may be one stretch of sums of `length` terms."""
    xp, count = step.xp, a.value.shape[-1]
    if count == 0:
        return Totals.empty(a.value @ b.value)
    shape = (
        *np.broadcast_shapes(a.value.shape[:-2], b.value.shape[:-2]),
        a.value.shape[-2],
        b.value.shape[-1],
    )
    small = max(step.node.size, math.prod(shape)) * (length or count) <= _SMALL
    multiply = sparse.multiplier(a, b, xp)
    single = a.sizes.dtype == b.sizes.dtype == xp.float32 and (length or count) <= _LONGEST_SINGLE
    single = single and not small
    value = quantum = None
    if (by_norms := rough.magnitudes(step, a, b, summation.width)) is not None:
        magnitude, single = by_norms, False
    else:
        magnitude = multiply(a.size, b.size) if single else multiply(_wide(a.size, xp), _wide(b.size, xp))
    if by_norms is None and (small or quanta.may_fit(a, b, magnitude, summation.width, xp)):
        quantum = quanta.of_products(a, b, magnitude, summation.width, xp, multiply)
        if single and _exact_in_single(step, magnitude, quantum, count):
            value = _wide(multiply(*(xp.astype(x.value, xp.float32) for x in (a, b))), xp)
            magnitude = _wide(magnitude, xp)
        elif single:  # Sums that just fill the accumulator need the closer magnitudes.
            magnitude = multiply(_wide(a.size, xp), _wide(b.size, xp))
        single = False
    return Totals(
        value=multiply(a.value, b.value) if value is None else value,
        magnitude=magnitude,
        single=single,
        terms=_terms(a, b, xp, multiply, roughly=not small and summation.acc.format.precision >= 24),
        length=count,
        quantum=quantum,
        from_a=None if a.finite.exact else multiply(a.error(xp), _wide(b.size, xp)),
        from_b=None if b.finite.exact else multiply(abs(a.value), b.error(xp)),
        specials=specials.among_products(a, b, xp),
        sample=Sample((a, b)) if step.typical and (length or count) <= LONGEST else None,
    )


def _exact_in_single(step: Step, magnitude: Array, quantum: Array, count: int) -> bool:
    """Whether float32 adds up every sum, and its magnitudes, with no rounding. `magnitude` is its own."""
    checker = Summation(step.format("float32").rounder(flush=True))
    relative, absolute = checker.unchecked_error(step, count + 1)
    rule = step.rule("PyBounds.magnitude_upper")
    above = rule.bound(relative=relative, absolute=absolute, total=float(magnitude.max()))
    limits = {"width": checker.width, "least_quantum": checker.least_quantum, "off_grid": 0}
    exact = step.proofs.rule("PyBounds.dot_exact").holds(
        magnitude=above, quantum=float(quantum.min()), **limits
    )
    return bool(exact and above <= checker.max_finite)


def _terms(a: Operand, b: Operand, xp: Any, multiply: sparse.Multiply, *, roughly: bool) -> Count:
    count = a.value.shape[-1]

    def nonzeros(x: Operand, axis: int) -> tuple[Array, Array] | None:
        if not x.has_zeros and (x.expand is unchanged or (roughly and x.lightly_padded)):
            return None
        mask = xp.astype(x.size > 0, xp.float32 if count < 2**24 else xp.float64)
        counts = xp.sum(mask, axis=axis, keepdims=True)
        return None if count - float(counts.min()) <= roughly * _FEW_ZEROS * count else (mask, counts)

    left, right = nonzeros(a, -1), nonzeros(b, -2)
    if left and right:
        return _wide(multiply(left[0], right[0]), xp)
    return _wide(one[1], xp) if (one := left or right) else int(count)


def _wide(x: Array, xp: Any) -> Array:
    return xp.astype(x, xp.float64, copy=False)


def _plus(x: Array | None, y: Array | None) -> Array | None:
    return y if x is None else x if y is None else x + y
