"""Builds signs, comparisons and choices."""

import math
import operator
from typing import Any

from pybounds.arrays.dtypes import is_float
from pybounds.errors import UsageError
from pybounds.graph.description import Description, describe, node
from pybounds.graph.registry import function
from pybounds.rules.operands import shared_dtype

COMPARISONS = {
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "greater_equal": operator.ge,
    "greater": operator.gt,
}


def _float_dtype(x: Description) -> str | None:
    return x.dtype if x.dtype and is_float(x.dtype) else None


@function
def negative(x: Any) -> Description:
    """`-x`."""
    return node("negative", [x], dtype=_float_dtype(describe(x)))


@function
def abs(x: Any) -> Description:
    """`|x|`."""
    return node("abs", [x], dtype=_float_dtype(describe(x)))


def extreme(op: str, x: Any, y: Any, *, tie: float) -> Description:
    """`tie` is the share of a gradient that goes to `x` where the two are equal, as in PyTorch."""
    x, y = describe(x), describe(y)
    return node(op, [x, y], dtype=shared_dtype(x, y), tie=tie)


@function
def maximum(x: Any, y: Any) -> Description:
    """The greater of `x` and `y`, or NaN if either is."""
    return extreme("maximum", x, y, tie=0.5)


@function
def minimum(x: Any, y: Any) -> Description:
    """The lesser of `x` and `y`, or NaN if either is."""
    return extreme("minimum", x, y, tie=0.5)


@function
def relu(x: Any) -> Description:
    """`maximum(x, 0)`."""
    return node("maximum", [x, 0], dtype=describe(x).dtype, tie=0.0)


@function
def clamp(x: Any, min: Any = None, max: Any = None) -> Description:
    """`minimum(maximum(x, min), max)`. Either limit may be left out."""
    if min is None and max is None:
        raise UsageError("clamp needs a min, a max or both.")
    raised = describe(x) if min is None else extreme("maximum", x, min, tie=1.0)
    return raised if max is None else extreme("minimum", raised, max, tie=1.0)


def _register_comparison(relation: str) -> None:
    def build(x: Any, y: Any) -> Description:
        return node("comparison", [x, y], dtype="bool", relation=relation)

    build.__name__ = relation
    function(build)


for _relation in COMPARISONS:
    _register_comparison(_relation)


def _truth(x: Any) -> Description:
    described = describe(x)
    return described if described.dtype == "bool" else described != 0


@function
def where(condition: Any, x: Any, y: Any) -> Description:
    """`x` where `condition` holds, else `y`. Where it is too close to call, the bound covers both."""
    x, y = describe(x), describe(y)
    return node("where", [_truth(condition), x, y], dtype=shared_dtype(x, y))


def is_nan(x: Description) -> Description:
    # `x != x` would be too close to call wherever `x` carries an error.
    return ~(x <= math.inf)


def either(x: Description, y: Description, *, regrouped: bool = False) -> Description:
    """One result, which a kernel may compute by either of two formulas.

    Its gradient follows the first; or, if they are `regrouped`, either of them.
    """
    return node("either", [x, y], regrouped=True) if regrouped else node("either", [x, y])


@function
def logical_and(x: Any, y: Any) -> Description:
    """`x & y`, for conditions."""
    return where(_condition(x), _condition(y), False)


@function
def logical_or(x: Any, y: Any) -> Description:
    """`x | y`, for conditions."""
    return where(_condition(x), True, _condition(y))


@function
def logical_not(x: Any) -> Description:
    """`~x`, for a condition."""
    return where(_condition(x), False, True)


def _condition(x: Any) -> Description:
    described = describe(x)
    if described.dtype != "bool":
        raise UsageError("&, | and ~ take conditions, such as `x > 0` or an array of bool.")
    return described
