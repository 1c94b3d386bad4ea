"""What the elementwise functions share: reading the argument, applying a rule, and the special values."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

from pybounds.arithmetic.accuracy import Accuracy, accuracy_within, reference_error
from pybounds.arithmetic.erf import erf
from pybounds.arrays.convert import Array
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.evaluator import Step
from pybounds.graph.registry import primitive
from pybounds.graph.tiles import Tile
from pybounds.ops.operands import as_read, flushed

Variables = Mapping[str, Any]


@dataclass(frozen=True)
class Reference:
    """The float64 result, and a bound on its own error."""

    value: Array
    error: Array


class Call:
    """One function applied to one tile. The kernel's argument is within `x_error` of `x`."""

    def __init__(self, step: Step, argument: Enclosure) -> None:
        self.step, self.xp = step, step.xp
        self.x, self.x_error = argument.value, as_read(step, 0, argument).budget
        self._given = argument

    @cached_property
    def reach(self) -> Array:
        """At least the magnitude of the kernel's argument."""
        return abs(self.x) if self._given.exact else self.step.total(abs(self.x), self._given.budget)

    def accuracy(self, function: str, *, inner: bool = False) -> Accuracy:
        """Of the library's `function`, called at this argument, which a fast routine may read as zero."""
        found = accuracy_within(self.step, function, lambda: self.reach, inner=inner)
        if found.flush and not self.step.arithmetic.ftz:
            least = self.step.rounder(flush=True).format.min_normal
            if self.xp.any((abs(self.x) < least + self._given.budget) & (self.x != 0)):
                self.x_error = flushed(self.step, self._given, least).budget
        return found

    def library(self, function: str, x: Array) -> Reference:
        """A call of the checker's own library."""
        if function == "erf":
            value = erf(x, self.xp)
        elif function == "rsqrt":
            value = 1 / self.xp.sqrt(x)
        elif hasattr(self.xp, function):
            value = getattr(self.xp, function)(x)
        else:
            value = getattr(x, function)()
        return Reference(value, reference_error(self.step, function, value))

    def magnitude(self, reference: Reference) -> Array:
        """At least the magnitude of the exact result."""
        return self.step.total(abs(reference.value), reference.error)

    def greatest(self, *bounds: Any) -> Any:
        """The greatest of some numbers or arrays."""
        if not any(getattr(bound, "shape", None) for bound in bounds):
            return max(bounds)
        return reduce(self.xp.maximum, map(self.step.array, bounds))

    def up(self, x: Array) -> Array:
        """At least the exact result of the one operation that gave `x`."""
        return self.xp.nextafter(x, self.step.array(math.inf))

    def above(self, function: str, x: Array) -> Array:
        """At least an increasing function of the exact result of the one operation that gave `x`."""
        return self.magnitude(self.library(function, self.up(x)))

    def bound(self, **variables: Any) -> Array:
        """The bound of the op's theorem, which takes those of `variables` that it names."""
        assert self.step.primitive.theorem
        rule = self.step.rule(self.step.primitive.theorem)
        return rule.bound(**rule.taken({"x": self.x, "x_error": self.x_error, **variables}))

    def enclosure(
        self, reference: Reference, variables: Variables, *, root: float | None = None, doubtful: Any = None
    ) -> Enclosure:
        """The result. It is exactly zero at `root`; where `doubtful`, it may also be a NaN or an infinity."""
        step, xp, value = self.step, self.xp, reference.value
        budget = step.total(self.bound(magnitude=self.magnitude(reference), **variables), reference.error)
        budget = step.array(budget)
        if root is not None and xp.any(at_root := self.x == root):
            budget = xp.where(at_root & (self.x_error == 0), 0.0, budget)
        greatest = step.arithmetic.acc.max_finite
        if float(abs(value).max()) + float(budget.max()) <= greatest and xp.all(xp.isfinite(self.x)):
            return Enclosure(value, budget, doubtful)
        budget = xp.where(self._due(value), 0.0, xp.where(xp.isfinite(value), budget, math.inf))
        overflow = xp.isfinite(value) & xp.isfinite(budget) & (abs(value) + budget > greatest)
        return Enclosure(value, budget, overflow if doubtful is None else overflow | doubtful)

    def _due(self, value: Array) -> Array:
        """Where the result is settled: at a NaN, an infinity or a pole, or outside the domain."""
        xp, x, error = self.xp, self.x, self.step.array(self.x_error)
        due = ~xp.isfinite(x) & xp.isfinite(error)
        due |= xp.isinf(value) & (error == 0)
        # Every domain is a half-line to the right of 0 or of -1.
        edge = -1 if self.step.node.op == "log1p" else 0
        due |= xp.isnan(value) & (x + error < edge)
        if self.step.node.op in ("reciprocal", "rsqrt") and self.step.node.inputs[0].array is None:
            due &= x != 0  # The sign of a computed zero, and so of the infinity, is not known.
        return due


def function_primitive(name: str) -> Callable[[Callable[[Call], Enclosure]], None]:
    """Registers the rule for the nodes named `name`, under the theorem `PyBounds.NAME_error`."""

    def register(enclose: Callable[[Call], Enclosure]) -> None:
        def enclose_tile(step: Step, tile: Tile) -> Enclosure:
            return enclose(Call(step, step.input(0, tile)))

        primitive(name, theorem=f"PyBounds.{name}_error", error_model="EM-ELEM")(enclose_tile)

    return register
