"""The operators `+`, `-`, `*`, `/` and `**`."""

from typing import Any

from pybounds.graph.description import Description, call, describe, node
from pybounds.graph.registry import function
from pybounds.ops.structure.spec import broadcast_to


@function
def add(x: Any, y: Any) -> Description:
    """`x + y`."""
    return node("add", [x, y])


@function
def subtract(x: Any, y: Any) -> Description:
    """`x - y`."""
    return node("subtract", [x, y])


@function
def multiply(x: Any, y: Any) -> Description:
    """`x * y`."""
    return node("multiply", [x, y])


@function
def divide(x: Any, y: Any) -> Description:
    """`x / y`, by a division or by a multiplication with the reciprocal."""
    return node("divide", [x, y])


@function
def power(x: Any, exponent: Any) -> Description:
    """`x ** exponent`: a product for a whole exponent, a root for ±0.5, else `exp(exponent * log(x))`."""
    x, exponent = describe(x), describe(exponent)
    number = exponent.constant
    if number is None and not (x.constant or 0) > 0:
        return call("general_power", x, exponent)
    if number is not None and number.is_integer():
        return _whole_power(x, int(number))
    if number in (0.5, -0.5):
        return call("sqrt" if number == 0.5 else "rsqrt", x)
    return call("exp", exponent * call("log", x))


def _whole_power(x: Description, count: int) -> Description:
    if count < 0:
        return 1 / _whole_power(x, -count)
    if count < 2:
        return x if count else broadcast_to(1.0, x.shape)
    half = _whole_power(x, count // 2)
    return half * half * x if count % 2 else half * half
