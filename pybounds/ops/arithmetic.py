"""Addition, subtraction, multiplication, division and powers. The rules are in Bounds/Arithmetic.lean."""

import math
import sys
from collections.abc import Sequence
from typing import Any

from pybounds.arithmetic.accuracy import accuracy
from pybounds.arithmetic.formats import Rounder
from pybounds.arithmetic.rounding import binade, representable
from pybounds.arrays.convert import Array
from pybounds.errors import Refusal
from pybounds.graph.description import CONSTANT, Description, describe
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.evaluator import Step
from pybounds.graph.registry import find_function, function, primitive
from pybounds.graph.tiles import Tile
from pybounds.ops.operands import at_least, choose, elementwise, flushed, overflowing, read_operands
from pybounds.ops.structure import broadcast_to


@function
def add(x: Any, y: Any) -> Description:
    """`x + y`."""
    return elementwise("add", x, y)


@function
def subtract(x: Any, y: Any) -> Description:
    """`x - y`."""
    return elementwise("subtract", x, y)


@function
def multiply(x: Any, y: Any) -> Description:
    """`x * y`."""
    return elementwise("multiply", x, y)


@function
def divide(x: Any, y: Any) -> Description:
    """`x / y`, by a division or by a multiplication with the reciprocal."""
    return elementwise("divide", x, y)


@function
def power(x: Any, exponent: Any) -> Description:
    """`x ** exponent`: a product for a whole exponent, a root for ±0.5, else `exp(exponent * log(x))`."""
    x, exponent = describe(x), describe(exponent)
    number = exponent.params["value"] if exponent.op == CONSTANT else None
    if number is None and not (x.op == CONSTANT and x.params["value"] > 0):
        raise Refusal("A power has a theorem only if its exponent is a number, or its base a positive one.")
    if number is not None and number.is_integer():
        return _whole_power(x, int(number))
    if number in (0.5, -0.5):
        result: Description = find_function("sqrt" if number == 0.5 else "rsqrt")(x)
    else:
        result = find_function("exp")(exponent * find_function("log")(x))
    return result


def _whole_power(x: Description, count: int) -> Description:
    if count < 0:
        return 1 / _whole_power(x, -count)
    if count < 2:
        return x if count else broadcast_to(1.0, x.shape)
    half = _whole_power(x, count // 2)
    return half * half * x if count % 2 else half * half


def _kept(step: Step, rounder: Rounder, value: Array) -> Array:
    """Where both the kernel and the checker leave `value` as it is."""
    least = rounder.format.min_normal if rounder.flush else sys.float_info.min
    return representable(value, rounder.format, step.xp) & ((abs(value) >= least) | (value == 0))


def _short(step: Step, dtype: str | None, value: Array) -> Array:
    """Where an operand is a float32 value, so that float64 multiplies two such exactly."""
    single = step.format("float32")
    return dtype in ("float32", "float16", "bfloat16") or representable(value, single, step.xp)


def _errs_everywhere(*operands: Enclosure) -> bool:
    return any((x.budget if isinstance(x.budget, float) else float(x.budget.min())) > 0 for x in operands)


def _flag(step: Step, exact: Array) -> Array:
    """The variable `inexact`."""
    if not step.xp.any(exact):
        return 1
    return 0 if step.xp.all(exact) else step.xp.astype(~exact, step.xp.float64)


def _budget(step: Step, op: str, x: Enclosure, y: Enclosure, **variables: Any) -> Array:
    rounder, own = step.rounder(), step.reference
    reference = {"u": own.u, "eta": own.eta, "x_error": 0, "y_error": 0}
    if "relative" in variables:
        reference |= {"relative": 0, "absolute": 0}
    variables |= {"u": rounder.u, "eta": rounder.eta, "x_error": x.budget, "y_error": y.budget}
    return step.budget(f"PyBounds.{op}_error", reference=reference, **variables)


def _signed(x: Enclosure) -> Array:
    """Where the kernel's value surely has the sign of ours, or is as exactly zero or NaN."""
    return (x.budget == 0) | (x.budget < abs(x.value))


def _settled(step: Step, x: Enclosure, y: Enclosure, budget: Array, special: Array, sure: Array) -> Array:
    """Where `special`, no rounding is involved: the result is due if `sure`, and otherwise unknown."""
    known = sure & (x.budget < math.inf) & (y.budget < math.inf)
    return choose(step, special, choose(step, known, 0.0, math.inf), budget)


def _not_finite(step: Step, x: Enclosure, y: Enclosure) -> Array:
    return ~(step.xp.isfinite(x.value) & step.xp.isfinite(y.value))


@primitive("add", theorem="PyBounds.add_error", error_model="EM-ELEM")
@primitive("subtract", theorem="PyBounds.subtract_error", error_model="EM-ELEM")
def _enclose_sum(step: Step, tile: Tile) -> Enclosure:
    x, y = read_operands(step, tile)
    first, second = x.value, y.value if step.node.op == "add" else -y.value
    value, rounder = first + second, step.rounder()
    inexact = 1
    if not _errs_everywhere(x, y):
        # Taking the larger operand from a rounded sum is exact, so this test misses no rounding.
        unrounded = (value - first == second) & (value - second == first)
        inexact = _flag(step, unrounded & _kept(step, rounder, value))
    budget = _budget(step, step.node.op, x, y, magnitude=at_least(abs(value)), inexact=inexact)
    if not rounder.directed and step.xp.any(abs(value) == rounder.format.max_finite):
        budget = _beside_greatest(step, y, x, _beside_greatest(step, x, y, budget))
    if not step.xp.all(step.xp.isfinite(value)):
        budget = _settled(step, x, y, budget, _not_finite(step, x, y), sure=True)
    # Adding a score to a mask of the least finite number rounds back to it, and does not overflow.
    error = budget if rounder.directed else x.budget + y.budget
    return Enclosure(value, budget, overflowing(step, rounder, value, error))


def _beside_greatest(step: Step, x: Enclosure, y: Enclosure, budget: Array) -> Array:
    """Where `x` is the greatest number or its negative, as in a mask, the sum rounds by no more than `|y|`.

    The relative bound would reach past that number, and a later cast would seem to overflow.
    """
    greatest = step.rounder().format.max_finite
    variables = {"x_error": y.budget, "distance": abs(y.value), "spacing": greatest}
    near = step.budget("PyBounds.cast_nearest_error", reference={"x_error": 0}, **variables)
    return choose(step, (abs(x.value) == greatest) & (x.budget == 0) & (near < budget), near, budget)


@primitive("multiply", theorem="PyBounds.multiply_error", error_model="EM-ELEM")
def _enclose_product(step: Step, tile: Tile) -> Enclosure:
    x, y = read_operands(step, tile)
    return product(step, x, y, [operand.dtype for operand in step.node.inputs])


def product(step: Step, x: Enclosure, y: Enclosure, dtypes: Sequence[str | None] = (None, None)) -> Enclosure:
    """`x * y`, rounded to `acc` or not at all."""
    value, rounder = x.value * y.value, step.rounder()
    exact = (x.value == 0) | (y.value == 0)
    if not _errs_everywhere(x, y):
        short = _short(step, dtypes[0], x.value) & _short(step, dtypes[1], y.value)
        exact = exact | (_kept(step, rounder, value) & short)
    sizes = {"x_magnitude": abs(x.value), "y_magnitude": abs(y.value)}
    budget = _budget(step, "multiply", x, y, inexact=_flag(step, exact), **sizes)
    if not step.xp.all(step.xp.isfinite(value)):
        sure = (_signed(x) & _signed(y)) | step.xp.isnan(x.value) | step.xp.isnan(y.value)
        budget = _settled(step, x, y, budget, _not_finite(step, x, y), sure)
    return Enclosure(value, budget, overflowing(step, rounder, value, budget))


@primitive("divide", theorem="PyBounds.divide_error", error_model="EM-ELEM")
def _enclose_quotient(step: Step, tile: Tile) -> Enclosure:
    xp, rounder = step.xp, step.rounder()
    x, y = read_operands(step, tile)
    if accuracy(step, "division").flush and not step.arithmetic.ftz:
        x, y = (flushed(step, operand, rounder.format.min_normal) for operand in (x, y))
    value, divisor = x.value / y.value, abs(y.value)
    accurate = _division_accuracy(step)
    magnitude = xp.nextafter(abs(value), step.array(math.inf))
    budget = _budget(
        step, step.node.op, x, y, magnitude=magnitude, x_magnitude=abs(x.value), divisor=divisor, **accurate
    )
    if not _errs_everywhere(x, y) and xp.any(exact := _divides_exactly(step, x, y, value)):
        budget = xp.minimum(
            step.array(budget),
            step.array(step.rule("PyBounds.divide_exact").bound(inexact=_flag(step, exact), **accurate)),
        )
    by_zero = (divisor == 0) & (y.budget == 0)
    if xp.any(special := _not_finite(step, x, y) | by_zero):
        # The sign of a computed zero depends on the order of the work, and so does that of x / 0.
        sign_known = ~by_zero | (not step.node.inputs[1].inputs) | (x.value == 0)
        sure = (_signed(x) & _signed(y) & sign_known) | xp.isnan(x.value) | xp.isnan(y.value)
        budget = _settled(step, x, y, budget, special, sure | xp.isinf(y.value))
    overflow = overflowing(step, rounder, value, budget)
    # The reciprocal of a tiny divisor overflows, and that of a huge one may vanish beside an infinity.
    tiny = ((divisor - y.budget) * rounder.format.max_finite <= 2) & ~by_zero
    huge = (divisor * rounder.format.min_normal >= 1) & xp.isfinite(divisor)
    if xp.any(extreme := tiny | (huge & xp.isinf(x.value))):
        overflow = extreme if overflow is None else overflow | extreme
    return Enclosure(value, budget, overflow)


def _division_accuracy(step: Step) -> dict[str, Any]:
    """The rule counts the roundings itself, so a correctly rounded division has no more error."""
    found, rounder = accuracy(step, "division"), step.rounder()
    if found.relative <= rounder.u and found.absolute <= max(rounder.eta, math.ulp(0)):
        return {"relative": 0, "absolute": 0}
    return {"relative": found.relative, "absolute": found.absolute}


def _divides_exactly(step: Step, x: Enclosure, y: Enclosure, value: Array) -> Array:
    """Where exact operands have a power of two for a divisor, and nothing underflows."""
    inverse, rounder = 1 / y.value, step.rounder()
    power_of_two = abs(y.value) == binade(y.value, step.xp)
    kept = _kept(step, rounder, inverse) & _kept(step, rounder, value) & (value * y.value == x.value)
    return power_of_two & kept & (x.budget == 0) & (y.budget == 0)
