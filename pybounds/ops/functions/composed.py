"""Functions whose bounds are those of the usual formula for them. A library's own routine is as accurate."""

import math
from typing import Any

import numpy as np

from pybounds.graph.backward import Backward, Gradients
from pybounds.graph.description import Description, call, describe, node, tensor
from pybounds.graph.primitive import Primitive
from pybounds.graph.registry import function, register
from pybounds.ops.functions.elementary import cos, exp, exp2, log, sin
from pybounds.ops.selection.spec import is_nan, maximum, minimum, where
from pybounds.rules.operands import broadcast_shape


@function
def tan(x: Any) -> Description:
    """`sin(x) / cos(x)`."""
    return sin(x) / cos(x)


@function
def ldexp(x: Any, exponent: Any) -> Description:
    """`x * exp2(exponent)`."""
    return describe(x) * exp2(exponent)


@function
def copysign(x: Any, y: Any) -> Description:
    """`|x|` with the sign of `y`. The sign of a NaN, or of a computed zero, may be either."""
    size, y = abs(describe(x)), describe(y)
    negative = where(y == 0, 1 / y < 0, where(is_nan(y), tensor(np.True_, error=1), y < 0))
    return where(negative, -size, size)


def _unless_nan(x: Description, y: Description, found: Description) -> Description:
    return where(is_nan(y), x, where(is_nan(x), y, found))


@function
def fmax(x: Any, y: Any) -> Description:
    """The greater of `x` and `y`. If just one is a NaN, the other."""
    return _unless_nan(describe(x), describe(y), maximum(x, y))


@function
def fmin(x: Any, y: Any) -> Description:
    """The lesser of `x` and `y`. If just one is a NaN, the other."""
    return _unless_nan(describe(x), describe(y), minimum(x, y))


@function
def general_power(x: Any, y: Any) -> Description:
    """Any `x ** y`: `exp(y * log|x|)`, with the signs and the special cases of C's `pow`."""
    x, y = describe(x), describe(y)
    size, whole = exp(y * log(abs(x))), call("trunc", y) == y
    odd = whole & (2 * call("trunc", y * 0.5) != y)
    found = where(
        (x < 0) & (x > -math.inf) & ~whole, math.nan, where((x <= 0) & odd, copysign(size, x), size)
    )
    one = (y == 0) | (x == 1) | ((x == -1) & (abs(y) == math.inf))
    return node("power", [x, y, where(one, 1, found)])


def _power_gradient(back: Backward) -> Gradients:
    x, y, _ = back.inputs
    slope = back.inner(y * back.inner(general_power(x, back.inner(y - 1))))
    growth = where((x == 0) & (y >= 0), 0, back.inner(back.saved * back.inner(log(x))))
    return back.each_summed(where(y == 0, 0, back.grad * slope), back.grad * growth, None)


register(
    # Its last operand is its result. The special cases in that would give the wrong gradient.
    Primitive(
        "power",
        operands=3,
        shape=broadcast_shape,
        enclose=lambda step, tile: step.operand(2, tile),
        gradient=_power_gradient,
        picks=slice(2, None),
    )
)
