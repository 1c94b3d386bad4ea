"""The constants of a norm's sums, on either machine."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from pybounds.arithmetic.accuracy import accuracy
from pybounds.arithmetic.machine import Machine
from pybounds.arrays.convert import Array
from pybounds.graph.step import Step
from pybounds.rules.expansion import expansion_units
from pybounds.rules.summation import Count, Summation


@dataclass(frozen=True)
class Sums:
    step: Step
    summation: Summation
    units: dict[str, Any]
    """The variables `u`, `v`, `floor` and `division`."""
    root: float

    def adding(self, name: str, terms: Count, length: int) -> dict[str, Any]:
        """The variables `name_relative` and `name_absolute`, for so many nonzero terms among `length`."""

        def find() -> tuple[Array, Array]:
            return self.summation.error(self.step, terms, length)

        key = "adding", self.summation, terms, length
        relative, absolute = self.step.once(key, find) if isinstance(terms, int) else find()
        return {f"{name}_relative": relative, f"{name}_absolute": absolute}

    def sum_error(self, total: Array, count: int, steps: int) -> Array:
        """Of a sum of `count` products, of so many `steps` each, whose magnitudes come to `total`."""
        variables = self.units | {"division": 0} | self.adding("sum", count, count + 1)
        return self.step.rule("PyBounds.norm_sum").bound(total=total, count=count, steps=steps, **variables)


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
