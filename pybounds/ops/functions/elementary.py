"""The functions that a kernel gets from one call of its math library."""

import math
from typing import Any

from pybounds.arithmetic.accuracy import accuracy, reference_error
from pybounds.graph.description import Description
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.registry import function
from pybounds.ops.functions.call import Call, Reference, function_primitive
from pybounds.ops.operands import elementwise


@function
def exp(x: Any) -> Description:
    """The exponential."""
    return elementwise("exp", x)


@function
def exp2(x: Any) -> Description:
    """Two to the power `x`."""
    return elementwise("exp2", x)


@function
def expm1(x: Any) -> Description:
    """`exp(x) - 1`, with its relative accuracy kept near zero."""
    return elementwise("expm1", x)


@function
def log(x: Any) -> Description:
    """The natural logarithm."""
    return elementwise("log", x)


@function
def log1p(x: Any) -> Description:
    """`log(1 + x)`, with its relative accuracy kept near zero."""
    return elementwise("log1p", x)


@function
def sqrt(x: Any) -> Description:
    """The square root."""
    return elementwise("sqrt", x)


@function
def rsqrt(x: Any) -> Description:
    """`1 / sqrt(x)`, by one call or by those two steps."""
    return elementwise("rsqrt", x)


@function
def reciprocal(x: Any) -> Description:
    """`1 / x`."""
    return elementwise("reciprocal", x)


@function
def sin(x: Any) -> Description:
    """The sine, of an angle in radians."""
    return elementwise("sin", x)


@function
def cos(x: Any) -> Description:
    """The cosine, of an angle in radians."""
    return elementwise("cos", x)


@function
def erf(x: Any) -> Description:
    """The error function."""
    return elementwise("erf", x)


def _one_call(name: str, *, root: float | None = None, peak: str | None = None) -> None:
    """Registers a function that is zero at `root`, and whose slope the function `peak` bounds."""

    @function_primitive(name)
    def enclose(call: Call) -> Enclosure:
        promised = call.accuracy(name)
        variables = {"relative": promised.relative, "absolute": promised.absolute}
        if peak:
            variables["peak"] = lambda: call.above(peak, call.x + call.x_error)
            variables["log_two"] = math.nextafter(math.log(2), 1)
        if name == "reciprocal":
            reference = Reference(value := 1 / call.x, reference_error(call.step, "division", value))
        else:
            reference = call.library(name, call.x)
        return call.enclosure(reference, variables, root=root if promised.exact_zero else None)


_one_call("exp", peak="exp")
_one_call("exp2", peak="exp2")
_one_call("expm1", root=0, peak="exp")
_one_call("log", root=1)
_one_call("log1p", root=0)
_one_call("sqrt", root=0)
_one_call("reciprocal")
_one_call("sin", root=0)
_one_call("cos")
_one_call("erf", root=0)


@function_primitive("rsqrt")
def _rsqrt(call: Call) -> Enclosure:
    library, root = call.accuracy("rsqrt"), call.accuracy("sqrt", inner=True)
    division = accuracy(call.step, "division")
    reference = call.library("rsqrt", call.x)
    variables = {
        "relative": library.relative,
        "root_relative": root.relative,
        "division_relative": division.relative,
        "absolute": call.greatest(library.absolute, division.absolute),
    }
    found = call.enclosure(reference, variables)
    inner = call.step.arithmetic.intermediates
    if inner is None:
        return found
    # The theorem has the square root neither underflow nor overflow.
    size = reference.value
    strays = ((size > 0.5 / inner.min_normal) | (size < 2 / inner.max_finite)) & (found.budget > 0)
    return Enclosure(found.value, call.xp.where(strays, math.inf, found.budget), found.overflow)
