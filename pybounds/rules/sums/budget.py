"""Applies the rules for sums and dot products to what was measured."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pybounds.arithmetic.outward import upper_sum
from pybounds.arrays.convert import Array, Values
from pybounds.arrays.reads import usually
from pybounds.graph.enclosure import Enclosure, is_plain_zero
from pybounds.graph.step import Step
from pybounds.proofs.evaluate import BoundOf, Rule, combined_bound
from pybounds.rules.specials import not_finite, unknown
from pybounds.rules.summation import Count, Summation, most
from pybounds.rules.sums.totals import Totals


@dataclass(frozen=True)
class Measured:
    """The variables that `totals` gives, for a kernel that adds as `summation` says."""

    step: Step
    summation: Summation
    totals: Totals

    @cached_property
    def checker(self) -> Summation:
        return Summation.of(self.step.checker)

    @cached_property
    def magnitude(self) -> Array:
        return self.upper(self.totals.magnitude, single=self.totals.single)

    def upper(self, total: Array | None, *, single: bool = False) -> Values:
        """At least the true sum of magnitudes, from the one that the checker computed."""
        if total is None:
            return 0
        rule, variables = self._upper_rule(total, single)
        bound, step = rule.bound(**variables), self.step
        return bound if self._dense else step.xp.where(step.array(self.totals.terms) > 0, bound, 0.0)

    @cached_property
    def _dense(self) -> bool:
        """Whether no sum is known to have only zeros."""
        terms = self.totals.terms
        return bool((terms if isinstance(terms, int) else terms.min()) > 0)

    def _upper_rule(self, total: Values, single: bool) -> tuple[Rule, dict[str, Any]]:
        step, length = self.step, self.totals.length + 1
        checker = Summation(step.format("float32").rounder(flush=True)) if single else self.checker
        relative, absolute = step.once(
            ("magnitude error", single, length), lambda: checker.unchecked_error(step, length)
        )
        variables = {"relative": relative, "absolute": absolute, "total": total}
        return step.rule("PyBounds.magnitude_upper"), variables

    def exact(self, rule: str, **variables: Any) -> Values:
        """Where the kernel and the reference both give the exact result. A plain False if nowhere."""
        if self.totals.quantum is None:
            return False
        both = (self.summation, self.checker)
        variables = {
            "width": min(each.width for each in both),
            "least_quantum": max(each.least_quantum for each in both),
            "quantum": self.totals.quantum,
            "off_grid": 0,
            "magnitude": self.magnitude,
            **variables,
        }
        found = self.step.proofs.rule(rule).holds(**variables)
        if found is not False:
            self.step.rule(rule)
        return found

    def inexact_terms(self, exact: Values) -> Count:
        """The most terms in a sum that may round."""
        if isinstance(exact, bool):
            return 0 if exact else most(self.totals.terms)
        return most(self.step.xp.where(exact, 0.0, self.step.array(self.totals.terms)))

    def budget(
        self, theorem: str, exact: Values, input_error: Callable[[], Array], *, first: int = 1, **known: Any
    ) -> Values:
        """The bound of `theorem` for the kernel and for the reference, or zero where both are `exact`."""
        self.summation.require_bound(self.step, self.inexact_terms(exact), first=first)
        if exact is True:
            return 0.0
        rule, terms, length = self.step.rule(theorem), self.totals.terms, self.totals.length + 1
        kernel = rule.taken(self.summation.variables(terms, length, first=first)) | known
        reference = rule.taken(self.checker.variables(terms, length, first=first))
        # Evaluated together, the three linear formulas fold into one pass over the tile.
        folded = [self._upper_rule(self.totals.magnitude, self.totals.single)] if self._dense else []
        magnitude = BoundOf(0) if folded else self.magnitude
        uses = [
            (rule, kernel | {"magnitude": magnitude, "input_error": input_error()}),
            (rule, reference | {"magnitude": magnitude, "input_error": 0}),
        ]
        budget = combined_bound([*folded, *uses], self.step.rule("PyBounds.reference_error"))
        return self.zero_where(exact, self.typical(budget))

    def typical(self, budget: Array) -> Array:
        """`budget`, which is in proportion to the sums' bound; for an estimate, its typical share."""
        if self.totals.sample is None:
            return budget
        step, terms = self.step, self.totals.terms
        relative, absolute = self.summation.unchecked_error(step, terms, self.totals.length + 1)
        floor = absolute + self.totals.bias_error
        typical = self.totals.sample.relative_error(step, self.summation) * self.magnitude + floor
        share = step.array(typical / (relative * self.magnitude + absolute + self.dot_input_error()))
        return budget * step.xp.where(share < 1, share, 1.0)

    def zero_where(self, exact: Values, budget: Values) -> Values:
        if isinstance(exact, bool):
            return 0.0 if exact else budget
        return self.step.xp.where(exact, 0.0, self.step.array(budget))

    def enclosure(self, value: Array, budget: Array) -> Enclosure:
        """Adds what overflow, NaNs and infinities may do."""
        step, found = self.step, Enclosure(value, budget, self._overflow())
        if found.overflow is not None:
            # The reference may have overflowed too, and a directed rounding overflows to a finite number.
            found = unknown(
                step, found, found.overflow & (self.summation.acc.directed | not_finite(step, found))
            )
        return self.totals.specials.apply(step, found) if self.totals.specials else found

    def fits(self, magnitude: Array, total: Array, terms: Count | None = None) -> Array:
        """Where no subtotal can overflow, in sums of `magnitude` whose exact value is at most `total`."""
        terms = self.totals.terms if terms is None else terms
        relative, absolute = self.summation.unchecked_error(self.step, terms, self.totals.length + 1)
        rule = self.step.rule("PyBounds.subtotal_range")
        greatest = rule.bound(relative=relative, absolute=absolute, magnitude=magnitude, total=total)
        return greatest <= self.summation.max_finite

    def _overflow(self) -> Array | None:
        # Most sums are far inside the range, and one evaluation of the rule then serves all their tiles.
        totals, modest = self.totals, math.sqrt(self.summation.max_finite)
        terms = 2 ** most(totals.terms).bit_length()

        def all_fit() -> Array:
            rule, variables = self._upper_rule(modest, totals.single)
            return self.fits(magnitude := rule.bound(**variables), magnitude, terms)

        key = "fits", self.summation, terms, totals.single, totals.length
        if self.step.once(key, all_fit) and usually(totals.magnitude.max() <= modest):
            return None
        drift = self.step.total(self.dot_input_error(), self.reference_error())
        overflow = ~self.fits(self.magnitude, upper_sum(abs(self.totals.value), drift))
        return overflow if self.step.xp.any(overflow) else None

    def reference_error(self) -> Array:
        variables = self.checker.variables(self.totals.terms, self.totals.length + 1)
        rule = self.step.rule("PyBounds.dot_any_order")
        return rule.bound(magnitude=self.magnitude, input_error=0, **variables)

    def dot_input_error(self) -> Values:
        totals = self.totals
        if totals.from_a is None and totals.from_b is None and is_plain_zero(totals.bias_error):
            return 0
        return self.step.rule("PyBounds.dot_input_error").bound(
            from_a=self.upper(totals.from_a),
            from_b=self.upper(totals.from_b),
            bias_error=totals.bias_error,
            reference_error=0,
        )

    def sum_input_error(self) -> Values:
        if self.totals.from_a is None:
            return 0
        rule = self.step.rule("PyBounds.sum_input_error")
        return rule.bound(from_x=self.upper(self.totals.from_a), reference_error=0)
