"""How a kernel adds: Lean's `Summation`, and the variables of Bounds/Accumulate/Variables.lean."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Any

from pybounds.arithmetic.formats import Format, Rounder, get_format
from pybounds.arithmetic.machine import Machine
from pybounds.arithmetic.profiles import MatrixUnit, Profile
from pybounds.arithmetic.resolved import Resolved
from pybounds.arrays.convert import Array
from pybounds.arrays.dtypes import is_float
from pybounds.errors import Refusal, UsageError
from pybounds.graph.step import Step
from pybounds.proofs.counts import Count as Count
from pybounds.proofs.store import last_loaded


@dataclass(frozen=True)
class Summation:
    acc: Rounder
    unit: MatrixUnit | None = None
    partials: Rounder | None = None
    passes: int = 0
    depth: int | None = None
    interval: int | None = None
    """Terms between promotions to `wide`."""
    wide: Rounder | None = None

    @staticmethod
    def of(machine: Machine, *dtypes: Any) -> "Summation":
        """How a machine adds plain numbers or, given their types (None if unknown), products of operands."""
        return _summation(machine.arithmetic, dtypes, machine.format, machine.rounder)

    @staticmethod
    def under(arithmetic: Resolved, *dtypes: Any) -> "Summation":
        """The same, from a declaration alone."""

        def rounder(format: Format, *, flush: bool) -> Rounder:
            return format.rounder(directed=arithmetic.directed, flush=flush)

        return _summation(arithmetic, dtypes, get_format, rounder)

    @property
    def rounders(self) -> list[Rounder]:
        return [rounder for rounder in (self.acc, self.partials, self.wide) if rounder]

    @cached_property
    def cut(self) -> Fraction:
        """The relative loss of one cut by the matrix unit."""
        if not self.unit:
            return Fraction(0)
        loss = last_loaded().formula("PyBounds.unitCut").bound(precision=self.unit.precision)
        return Fraction(float(loss))

    @property
    def block(self) -> int:
        """The most terms that one addition adds to an accumulator."""
        return self.unit.block_size if self.unit else 1

    @property
    def unit_floor(self) -> Fraction:
        # An underflow unit of zero marks the evaluation in which nothing underflows.
        return Fraction(self.acc.format.min_normal if self.unit and self.acc.eta else 0)

    @property
    def width(self) -> int:
        """A sum is exact if its magnitudes total less than `2 ** width` times its terms' common quantum."""
        return min([r.format.precision for r in self.rounders] + ([self.unit.precision] if self.unit else []))

    @property
    def least_quantum(self) -> float:
        """That quantum must be at least this."""
        least = (r.format.min_normal if r.flush else r.format.min_subnormal for r in self.rounders)
        return max(*least, float(self.cut * self.unit_floor))

    @property
    def max_finite(self) -> float:
        """No subtotal may be larger."""
        return min(rounder.format.max_finite for rounder in self.rounders)

    def variables(self, terms: Count, length: int, *, first: int = 1) -> dict[str, Any]:
        """For `terms` nonzero terms among `length`. `first` is 0 if no term is rounded before it is added."""
        count = last_loaded().count
        shape = {"terms": terms, "first": first, "depth": self.depth or 0, "interval": self.interval or 0}
        return {
            "u": self.acc.u,
            "eta": self.acc.eta,
            "cut": self.cut,
            "unit_floor": self.unit_floor,
            "partial_u": self.partials.u if self.partials else 0,
            "partial_eta": self.partials.eta if self.partials else 0,
            "wide_u": self.wide.u if self.wide else 0,
            "wide_eta": self.wide.eta if self.wide else 0,
            "terms": terms,
            "steps": count("stepsOfSum", **shape),
            "roundings": count("roundingsOfSum", **shape),
            "cuts": count("cutsOfSum", block=self.block, **shape),
            "passes": self.passes,
            "promotions": count("promotionsOfSum", length=length, **shape),
        }

    def error(self, step: Step, terms: Count, length: int | None = None) -> tuple[Array, Array]:
        """`relative` and `absolute`: a sum errs by at most `relative * magnitude + absolute`."""
        self.require_bound(step, terms)
        return self.unchecked_error(step, terms, length)

    def unchecked_error(self, step: Step, terms: Count, length: int | None = None) -> tuple[Array, Array]:
        """`error`, with no refusal of a vacuous accumulator."""
        variables = self.variables(terms, most(terms) + 1 if length is None else length)
        first, second = step.rule("PyBounds.summation_relative"), step.rule("PyBounds.summation_absolute")
        relative = first.bound(**first.taken(variables))
        return relative, second.bound(relative=relative, **second.taken(variables))

    def require_bound(self, step: Step, terms: Count, *, first: int = 1) -> None:
        """Refuses an accumulator that is too narrow for so many nonzero terms."""
        count = most(terms)
        # No tensor is too long for a depth of 64, and the power costs time beyond that.
        limited = self.depth and self.depth < 64 and not self.interval
        if limited and count > step.proofs.count("termsAtDepth", depth=self.depth, block=self.block):
            raise UsageError(f"{step.node.op}: no sum of {count} terms has a depth of only {self.depth}.")
        variables = self.variables(count, count, first=first)
        if step.proofs.rule("PyBounds.dot_any_order").holds(**variables):
            return
        met = f"{variables['roundings']} roundings to {self.acc.format.name}"
        if self.partials:
            met += f" and {self.passes} to {self.partials.format.name}"
        raise Refusal(
            f"{step.node.op}: the bound is vacuous (K1b). One of {count} nonzero terms can meet {met}, "
            "whose unit roundoffs add up to 1 or more. Accumulate in a wider format, declare the kernel's "
            "depth= or promote_every=, or check it on sparse inputs, as pybounds.probe does."
        )


def upper(step: Step, total: Array, terms: int) -> Array:
    """At least a sum of so many magnitudes, or products of two, which came to `total` in float64."""
    checker = Summation.of(step.checker)
    relative, absolute = step.checker.once(("upper", terms), lambda: checker.unchecked_error(step, terms + 1))
    return step.rule("PyBounds.magnitude_upper").bound(total=total, relative=relative, absolute=absolute)


def most(count: Count) -> int:
    return count if isinstance(count, int) else int(count.max())


def operand_format(arithmetic: Resolved, own: Format | None) -> Format | None:
    """The format in which an operand enters a product, if it is known."""
    cut = arithmetic.operands
    return own if cut is None or (own and cut.holds(own)) else cut


def capped(x: Any, limit: float | None) -> Array:
    """A number or an array, held to `limit` if there is one."""
    if limit is None:
        return x
    held: Any = x.clip(None, limit) if hasattr(x, "clip") else min(x, limit)
    return held


def _summation(
    arithmetic: Resolved,
    dtypes: Sequence[Any],
    format_of: Callable[[Any], Format],
    rounder: Callable[..., Rounder],
) -> Summation:
    own = [format_of(d) if d and (isinstance(d, Format) or is_float(d)) else None for d in dtypes]
    formats = [format for each in own if (format := operand_format(arithmetic, each))]
    if formats and all(f.name in arithmetic.profile.unmodelled_products for f in formats):
        raise Refusal(
            f"{arithmetic.profile.name} adds products of {formats[0].name} in a way that no theorem covers: "
            "its matrix unit is inexact even on small integers. If this kernel uses only FMAs, pass "
            f"profile=pybounds.Profile('fma', 'no matrix unit', functions={arithmetic.profile.functions!r})."
        )
    flush = arithmetic.ftz or any(f.name in arithmetic.profile.flushed_products for f in formats)
    wide = arithmetic.acc if arithmetic.acc.name == "float64" else format_of("float32")
    # Float64 products run as chains of FMAs, on matrix units too.
    plain = not formats or arithmetic.acc.name == "float64"
    return Summation(
        acc=rounder(arithmetic.acc, flush=flush),
        unit=None if plain else _matrix_unit(arithmetic.profile, formats, format_of),
        partials=rounder(arithmetic.partials, flush=flush) if arithmetic.partials else None,
        passes=arithmetic.partial_roundings,
        depth=arithmetic.depth,
        interval=arithmetic.promote_every,
        wide=rounder(wide, flush=flush) if arithmetic.promote_every else None,
    )


def _matrix_unit(
    profile: Profile, formats: list[Format], format_of: Callable[[Any], Format]
) -> MatrixUnit | None:
    """One that admits each unit that could take these operands, widened if need be."""
    usable = [
        unit
        for unit in profile.units
        if all(any(format_of(name).holds(format) for name in unit.operands) for format in formats)
    ]
    if not usable:
        return None
    coarsest = min(usable, key=lambda unit: unit.precision)
    return replace(coarsest, block_size=max(unit.block_size for unit in usable))
