"""Encloses one addition, multiplication or division. The rules are in Bounds/Arithmetic.lean."""

import math
import sys
from collections.abc import Sequence
from typing import Any

from pybounds.arithmetic.accuracy import accuracy
from pybounds.arithmetic.formats import Rounder
from pybounds.arithmetic.machine import Machine
from pybounds.arithmetic.outward import Outward
from pybounds.arithmetic.rounding import binade, representable
from pybounds.arrays.convert import Array, Values
from pybounds.arrays.reads import usually_within
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.step import Step
from pybounds.graph.tiles import Tile
from pybounds.rules.operands import flushed, read_operands
from pybounds.rules.specials import choose, exactly, known, may_overflow, not_finite, overflowing


def _kept(step: Step, rounder: Rounder, value: Array) -> Array:
    """Where both the kernel and the checker leave `value` as it is."""
    least = rounder.format.min_normal if rounder.flush else sys.float_info.min
    return representable(value, rounder.format, step.xp) & ((abs(value) >= least) | (value == 0))


def _short(step: Step, dtype: str | None, value: Array) -> Values:
    """Where an operand is a float32 value, so that float64 multiplies two such exactly."""
    single = step.format("float32")
    return dtype in ("float32", "float16", "bfloat16") or representable(value, single, step.xp)


def _errs_everywhere(*operands: Enclosure) -> bool:
    return any((x.budget if isinstance(x.budget, float) else float(x.budget.min())) > 0 for x in operands)


def _flag(step: Step, exact: Array) -> Values:
    """The variable `inexact`."""
    if not step.xp.any(exact):
        return 1
    return 0 if step.xp.all(exact) else step.xp.astype(~exact, step.xp.float64)


def _budget(
    step: Step, theorem: str, x: Enclosure, y: Enclosure, *, divides: bool = False, **shared: Any
) -> Array:
    def variables(machine: Machine) -> dict[str, Any]:
        errors = {"x_error": machine.carried(x.budget), "y_error": machine.carried(y.budget)}
        return machine.units | errors | (_division_accuracy(machine) if divides else {})

    return step.budget(theorem, variables, **shared)


def _signed(x: Enclosure) -> Array:
    """Where the kernel's value surely has the sign of ours, or is as exactly zero or NaN."""
    return (x.budget == 0) | (x.budget < abs(x.value))


def enclose_sum(step: Step, tile: Tile, *, subtracts: bool = False) -> Enclosure:
    x, y = read_operands(step, tile)
    first, second = x.value, -y.value if subtracts else y.value
    value, rounder = first + second, step.rounder()
    inexact: Values = 1

    if not _errs_everywhere(x, y):
        # Taking the larger operand from a rounded sum is exact, so this test misses no rounding.
        unrounded = (value - first == second) & (value - second == first)
        inexact = _flag(step, unrounded & _kept(step, rounder, value))
    size = abs(value)
    budget = _budget(
        step, str(step.primitive.theorem), x, y, magnitude=Outward.rounded(size).upper, inexact=inexact
    )
    found = Enclosure(value, budget)
    if not float(size.max()) < rounder.format.max_finite:
        if not rounder.directed and step.xp.any(size == rounder.format.max_finite):
            found = Enclosure(value, _beside_greatest(step, y, x, _beside_greatest(step, x, y, budget)))
        found = exactly(step, found, not_finite(step, x, y), sure=known(x, y))
    # Adding a score to a mask of the least finite number rounds back to it, and does not overflow.
    error = found.budget if rounder.directed else x.budget + y.budget
    return may_overflow(step, found, overflowing(step, rounder, value, error))


def _beside_greatest(step: Step, x: Enclosure, y: Enclosure, budget: Array) -> Array:
    """Where `x` is the greatest number or its negative, as in a mask, the sum rounds by no more than `|y|`.

    The relative bound would reach past that number, and a later cast would seem to overflow.
    """
    greatest = step.rounder().format.max_finite
    near = step.budget(
        "PyBounds.cast_nearest_error",
        lambda machine: {"x_error": machine.carried(y.budget)},
        distance=abs(y.value),
        spacing=greatest,
    )
    return choose(step, (abs(x.value) == greatest) & (x.budget == 0) & (near < budget), near, budget)


def enclose_product(step: Step, tile: Tile) -> Enclosure:
    x, y = read_operands(step, tile)
    return product(step, x, y, [operand.dtype for operand in step.node.inputs])


def product(step: Step, x: Enclosure, y: Enclosure, dtypes: Sequence[str | None] = (None, None)) -> Enclosure:
    """`x * y`, rounded to `acc` or not at all."""
    value, rounder = x.value * y.value, step.rounder()
    sizes: dict[str, Any] = {"x_magnitude": abs(x.value), "y_magnitude": abs(y.value)}
    exact = (x.value == 0) | (y.value == 0)
    if not _errs_everywhere(x, y):
        short = _short(step, dtypes[0], x.value) & _short(step, dtypes[1], y.value)
        exact = exact | (_kept(step, rounder, value) & short)
    found = Enclosure(
        value, _budget(step, "PyBounds.multiply_error", x, y, inexact=_flag(step, exact), **sizes)
    )
    limit = rounder.format.max_finite / 4
    if usually_within(value, -limit, limit) and usually_within(found.budget, -math.inf, limit):
        return found
    if not step.xp.all(step.xp.isfinite(value)):
        sure = (_signed(x) & _signed(y)) | step.xp.isnan(x.value) | step.xp.isnan(y.value)
        found = exactly(step, found, not_finite(step, x, y), sure=sure & known(x, y))
    return may_overflow(step, found, overflowing(step, rounder, value, found.budget))


def enclose_quotient(step: Step, tile: Tile) -> Enclosure:
    xp, rounder = step.xp, step.rounder()
    x, y = read_operands(step, tile)
    if accuracy(step.kernel, "division").flush and not step.arithmetic.ftz:
        x, y = (flushed(step, operand, rounder.format.min_normal) for operand in (x, y))
    value, divisor = x.value / y.value, abs(y.value)
    sizes = {"magnitude": Outward.around(abs(value)).upper, "x_magnitude": abs(x.value), "divisor": divisor}
    budget = _budget(step, "PyBounds.divide_error", x, y, divides=True, **sizes)
    if not _errs_everywhere(x, y) and xp.any(exact := _divides_exactly(step, x, y, value)):
        rule, accurate = step.rule("PyBounds.divide_exact"), _division_accuracy(step.kernel)
        budget = xp.minimum(
            step.array(budget), step.array(rule.bound(inexact=_flag(step, exact), **accurate))
        )
    found, by_zero = Enclosure(value, budget), (divisor == 0) & (y.budget == 0)
    if xp.any(special := not_finite(step, x, y) | by_zero):
        # The sign of a computed zero depends on the order of the work, and so does that of x / 0.
        sign_known = ~by_zero | (not step.node.inputs[1].inputs) | (x.value == 0)
        sure = (_signed(x) & _signed(y) & sign_known) | xp.isnan(x.value) | ~xp.isfinite(y.value)
        found = exactly(step, found, special, sure=sure & known(x, y))
    found = may_overflow(step, found, overflowing(step, rounder, value, found.budget))
    # The reciprocal of a tiny divisor overflows, and that of a huge one may vanish beside an infinity.
    least = step.proofs.formula("PyBounds.leastDivisor").bound(
        limit=rounder.format.max_finite, **step.kernel.units, **_division_accuracy(step.kernel)
    )
    tiny = (divisor - y.budget <= least) & ~by_zero
    huge = (divisor * rounder.format.min_normal >= 1) & xp.isfinite(divisor)
    return may_overflow(step, found, tiny | (huge & xp.isinf(x.value)))


def _division_accuracy(machine: Machine) -> dict[str, Any]:
    """The rule counts the roundings itself, so a correctly rounded division has no more error."""
    found, rounder = accuracy(machine, "division"), machine.acc
    if machine.is_checker or (
        found.relative <= rounder.u and found.absolute <= max(rounder.eta, math.ulp(0))
    ):
        return {"relative": 0, "absolute": 0}
    return {"relative": found.relative, "absolute": found.absolute}


def _divides_exactly(step: Step, x: Enclosure, y: Enclosure, value: Array) -> Array:
    """Where exact operands have a power of two for a divisor, and nothing underflows."""
    inverse, rounder = 1 / y.value, step.rounder()
    power_of_two = abs(y.value) == binade(y.value, step.xp)
    kept = _kept(step, rounder, inverse) & _kept(step, rounder, value) & (value * y.value == x.value)
    return power_of_two & kept & (x.budget == 0) & (y.budget == 0)
