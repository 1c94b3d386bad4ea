"""The functions that a kernel gets from one call of its math library."""

from typing import Any

from pybounds.arithmetic.accuracy import accuracy
from pybounds.arithmetic.outward import LOG_TWO
from pybounds.graph.description import Description, node
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.registry import function
from pybounds.ops.functions.call import Call
from pybounds.rules.specials import choose, unknown


@function
def exp(x: Any) -> Description:
    """The exponential."""
    return node("exp", [x])


@function
def exp2(x: Any) -> Description:
    """Two to the power `x`."""
    return node("exp2", [x])


@function
def expm1(x: Any) -> Description:
    """`exp(x) - 1`, with its relative accuracy kept near zero."""
    return node("expm1", [x])


@function
def log(x: Any) -> Description:
    """The natural logarithm."""
    return node("log", [x])


@function
def log1p(x: Any) -> Description:
    """`log(1 + x)`, with its relative accuracy kept near zero."""
    return node("log1p", [x])


@function
def sqrt(x: Any) -> Description:
    """The square root."""
    return node("sqrt", [x])


@function
def rsqrt(x: Any) -> Description:
    """`1 / sqrt(x)`, by one call or by those two steps."""
    return node("rsqrt", [x])


@function
def reciprocal(x: Any) -> Description:
    """`1 / x`."""
    return node("reciprocal", [x])


@function
def sin(x: Any) -> Description:
    """The sine, of an angle in radians."""
    return node("sin", [x])


@function
def cos(x: Any) -> Description:
    """The cosine, of an angle in radians."""
    return node("cos", [x])


@function
def erf(x: Any) -> Description:
    """The error function."""
    return node("erf", [x])


@function
def erfc(x: Any) -> Description:
    """`1 - erf(x)`, with its relative accuracy kept in the tail."""
    return node("erfc", [x])


def enclose_call(
    call: Call, *, root: float | None = None, edge: float = 0, peak: str | None = None
) -> Enclosure:
    """A function that is zero at `root`, and whose slope the function `peak` bounds."""
    name = call.step.node.op
    promised = call.accuracy(name)
    variables = {"relative": promised.relative, "absolute": promised.absolute}
    if peak:
        variables["peak"] = lambda: call.above(peak, call.x + call.x_error)
        variables["log_two"] = LOG_TWO.upper
    return call.enclosure(
        call.library(name, call.x), variables, root=root if promised.exact_zero else None, edge=edge
    )


def _at_signed_pole(call: Call, found: Enclosure) -> Enclosure:
    """The sign of a computed zero, and so of the infinity, is not known."""
    return unknown(call.step, found, call.step.node.inputs[0].array is None and call.x == 0)


def enclose_reciprocal(call: Call) -> Enclosure:
    return _at_signed_pole(call, enclose_call(call))


def enclose_rsqrt(call: Call) -> Enclosure:
    library, root = call.accuracy("rsqrt"), call.accuracy("sqrt", inner=True)
    division = accuracy(call.step.kernel, "division")
    reference = call.library("rsqrt", call.x)
    variables = {
        "relative": library.relative,
        "root_relative": root.relative,
        "division_relative": division.relative,
        "absolute": call.greatest(library.absolute, division.absolute),
    }
    found = _at_signed_pole(call, call.enclosure(reference, variables))
    inner = call.step.arithmetic.intermediates
    if inner is None:
        return found
    # The theorem has the square root neither underflow nor overflow.
    inside = call.step.rule("PyBounds.root_range").holds(
        x=call.x,
        x_error=call.x_error,
        relative=root.relative,
        least=inner.min_normal,
        greatest=inner.max_finite,
    )
    return unknown(call.step, found, choose(call.step, inside, 0.0, found.budget) > 0)
