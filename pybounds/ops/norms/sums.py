"""The constants of a norm's sums, on either machine."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from pybounds.arithmetic.accuracy import accuracy
from pybounds.arithmetic.machine import Machine
from pybounds.arrays.convert import Array
from pybounds.graph.step import Step
from pybounds.rules.expansion import expansion_units
from pybounds.rules.summation import Count, Summation, upper


@dataclass(frozen=True)
class Sums:
    step: Step
    summation: Summation
    units: dict[str, Any]
    """The variables `u`, `v`, `floor` and `division`."""
    root: float

    def adding(self, terms: Count) -> dict[str, Any]:
        """The variables `sum_relative` and `sum_absolute`, for so many nonzero terms."""

        def find() -> dict[str, Any]:
            relative, absolute = self.summation.error(
                self.step, terms, self.step.node.inputs[0].shape[-1] * 2
            )
            return {"sum_relative": relative, "sum_absolute": absolute}

        return self.step.once(("adding", self.summation, terms), find) if isinstance(terms, int) else find()

    def sum_error(self, total: Array, terms: Count, **cost: Any) -> Array:
        """Of a sum of squares of at most `total`. `cost` has the `steps` of each, and any other units."""
        variables = self.units | {"division": 0} | cost | self.adding(terms)
        return self.step.rule("PyBounds.norm_sum").bound(total=total, count=terms, **variables)


def sums_on(step: Step, machine: Machine, *, inner: bool = True) -> Sums:
    def build() -> Sums:
        division, units = accuracy(machine, "division"), expansion_units(machine, inner=inner)
        if not machine.is_checker:
            units["floor"] = max(
                units["floor"], Fraction(float(division.absolute)) / Fraction(float(division.relative))
            )
        roots = ("sqrt",) if machine.is_checker else ("sqrt", "rsqrt")
        root = max(float(accuracy(machine, name).relative) for name in roots)
        return Sums(step, Summation.of(machine), units | {"division": division.relative}, root)

    return machine.once(("norm sums", inner), build)


def row_total(step: Step, sizes: Array, others: Array | None = None) -> Array:
    """At least the sum along the last axis of `sizes`, or of their products with `others`."""
    xp = step.xp
    if others is None:
        total = xp.sum(sizes, axis=-1, keepdims=True)
        return xp.where(total == 0, 0.0, upper(step, total, sizes.shape[-1]))
    sizes, others = xp.broadcast_arrays(step.array(sizes), step.array(others))
    return upper(step, xp.vecdot(sizes, others)[..., None], sizes.shape[-1])
