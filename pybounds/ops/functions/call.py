"""What the elementwise functions share: reading the argument, applying a rule, and the special values."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

from pybounds.arithmetic.accuracy import Accuracy, accuracy_within, reference_error
from pybounds.arithmetic.erf import erf, erfc
from pybounds.arithmetic.outward import Outward, upper_sum
from pybounds.arrays.convert import Array
from pybounds.arrays.reads import usually, usually_within
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.step import Step
from pybounds.proofs.evaluate import BoundOf, Rule, combined_bound
from pybounds.rules.operands import as_read, converted, flushed
from pybounds.rules.specials import exactly, known, may_overflow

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
        self.theorem = step.primitive.theorem
        """The rule for the kernel: the op's own, or a corollary of it."""
        self._given = converted(step, 0, argument)

    @cached_property
    def argument_size(self) -> Array:
        """At least the magnitude of the kernel's argument."""
        return self._given.magnitude.upper

    @cached_property
    def modest(self) -> bool:
        """Whether the kernel's argument is surely finite, and far from overflow in every format in use."""
        limit = self.modest_size
        return usually_within(self.x, -limit, limit) and usually_within(self.x_error, -math.inf, limit)

    @property
    def modest_size(self) -> float:
        return self.greatest_finite / 4

    @property
    def greatest_finite(self) -> float:
        arithmetic = self.step.arithmetic
        return min(format.max_finite for format in (arithmetic.acc, arithmetic.intermediates) if format)

    def accuracy(self, function: str, *, inner: bool = False) -> Accuracy:
        """Of the library's `function`, called at this argument, which a fast routine may read as zero."""
        found = accuracy_within(self.step.kernel, function, lambda: self.argument_size, inner=inner)
        if found.flush and not self.step.arithmetic.ftz:
            least = self.step.rounder(flush=True).format.min_normal
            if not usually((abs(self.x) >= least + self._given.budget) | (self.x == 0) | (self.x != self.x)):
                self.x_error = flushed(self.step, self._given, least).budget
        return found

    def library(self, function: str, x: Array) -> Reference:
        """A call of the checker's own library."""
        if function in ("erf", "erfc"):
            value = (erf if function == "erf" else erfc)(x, self.xp)
        elif function == "reciprocal":
            value = 1 / x
        elif function == "rsqrt":
            value = 1 / self.xp.sqrt(x)
        elif hasattr(self.xp, function):
            value = getattr(self.xp, function)(x)
        else:
            value = getattr(x, function)()
        return Reference(value, reference_error(self.step.checker, function, value))

    def magnitude(self, reference: Reference) -> Array:
        """At least the magnitude of the exact result."""
        return upper_sum(abs(reference.value), reference.error)

    def greatest(self, *bounds: Any) -> Any:
        """The greatest of some numbers or arrays."""
        if not any(getattr(bound, "shape", None) for bound in bounds):
            return max(bounds)
        return reduce(self.xp.maximum, map(self.step.array, bounds))

    def above(self, function: str, x: Array) -> Array:
        """At least an increasing function of the exact result of the one operation that gave `x`."""
        return self.magnitude(self.library(function, Outward.around(x).upper))

    def bound(self, **variables: Any) -> Array:
        """The bound of the op's theorem, which takes those of `variables` that it names."""
        return combined_bound([self._use(variables)])

    def _use(self, variables: Variables) -> tuple[Rule, Variables]:
        assert self.theorem
        rule = self.step.rule(self.theorem)
        return rule, rule.taken({"x": self.x, "x_error": self.x_error, **variables})

    def enclosure(
        self,
        reference: Reference,
        variables: Variables,
        *,
        root: float | None = None,
        edge: float = 0,
        doubtful: Any = None,
    ) -> Enclosure:
        """The result. It is exactly zero at `root`, and a NaN left of its domain's `edge`.

        Where `doubtful`, it may also be a NaN or an infinity.
        """
        step, xp, x, value = self.step, self.xp, self.x, reference.value
        magnitude = self.magnitude(reference)
        total = (
            step.rule("PyBounds.reference_error"),
            {"kernel_bound": BoundOf(0), "reference_bound": reference.error},
        )
        budget = combined_bound([self._use({**variables, "magnitude": magnitude}), total])
        found, error = Enclosure(value, step.array(budget)), step.array(self.x_error)
        if root is not None and xp.any(at_root := x == root):
            found = exactly(step, found, at_root & (error == 0))
        greatest = step.arithmetic.acc.max_finite
        sizes = magnitude, found.budget
        if not (self.modest and all(usually_within(size, -math.inf, greatest / 2) for size in sizes)):
            sure = (~xp.isfinite(x) & xp.isfinite(error)) | (xp.isinf(value) & (error == 0))
            sure |= xp.isnan(value) & (x + error < edge)
            found = exactly(step, found, sure | ~xp.isfinite(value), sure=sure)
            found = may_overflow(
                step, found, xp.isfinite(value) & known(found) & (abs(value) + found.budget > greatest)
            )
        return may_overflow(step, found, doubtful)
