"""Signs, comparisons and choices, which round nothing. The rules are in Bounds/Selection.lean."""

import builtins
import math
import operator
from dataclasses import replace
from typing import Any

from pybounds.arrays.convert import Array
from pybounds.arrays.dtypes import is_float
from pybounds.errors import UsageError
from pybounds.graph.description import Description, describe
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.evaluator import Step
from pybounds.graph.registry import function, primitive
from pybounds.graph.tiles import Tile
from pybounds.ops.operands import at_least, at_most, choose, elementwise, read_operands, shared_dtype

_COMPARISONS = {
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
    return elementwise("negative", x, dtype=_float_dtype(describe(x)))


@function
def abs(x: Any) -> Description:
    """`|x|`."""
    return elementwise("abs", x, dtype=_float_dtype(describe(x)))


def extreme(op: str, x: Any, y: Any, *, tie: float) -> Description:
    """`tie` is the share of a gradient that goes to `x` where the two are equal, as in PyTorch."""
    x, y = describe(x), describe(y)
    return elementwise(op, x, y, dtype=shared_dtype(x, y), tie=tie)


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
    return elementwise("maximum", x, 0, dtype=describe(x).dtype, tie=0.0)


@function
def clamp(x: Any, min: Any = None, max: Any = None) -> Description:
    """`minimum(maximum(x, min), max)`. Either limit may be left out."""
    if min is None and max is None:
        raise UsageError("clamp needs a min, a max or both.")
    raised = describe(x) if min is None else extreme("maximum", x, min, tie=1.0)
    return raised if max is None else extreme("minimum", raised, max, tie=1.0)


def _register_comparison(relation: str) -> None:
    def build(x: Any, y: Any) -> Description:
        return elementwise("comparison", x, y, dtype="bool", relation=relation)

    build.__name__ = relation
    function(build)


for _relation in _COMPARISONS:
    _register_comparison(_relation)


def _truth(x: Any) -> Description:
    described = describe(x)
    return described if described.dtype == "bool" else described != 0


@function
def where(condition: Any, x: Any, y: Any) -> Description:
    """`x` where `condition` holds, else `y`. Where it is too close to call, the bound covers both."""
    x, y = describe(x), describe(y)
    return elementwise("where", _truth(condition), x, y, dtype=shared_dtype(x, y))


def is_nan(x: Description) -> Description:
    # `x != x` would be too close to call wherever `x` carries an error.
    return ~(x <= math.inf)


def either(x: Description, y: Description, *, regrouped: bool = False) -> Description:
    """One result, which a kernel may compute by either of two formulas.

    Its gradient follows the first; or, if they are `regrouped`, either of them.
    """
    result = elementwise("either", x, y)
    return replace(result, params={"regrouped": True}) if regrouped else result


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


@primitive("negative", theorem="PyBounds.negate_error", error_model="EM-ELEM")
@primitive("abs", theorem="PyBounds.abs_error", error_model="EM-ELEM")
def _enclose_sign(step: Step, tile: Tile) -> Enclosure:
    (x,) = read_operands(step, tile)
    value = -x.value if step.node.op == "negative" else builtins.abs(x.value)
    return Enclosure(value, step.rule(str(step.primitive.theorem)).bound(x_error=x.budget))


def _distance(step: Step, x: Array, y: Array, undefined: float) -> Array:
    distance = builtins.abs(x - y)
    return choose(step, step.xp.isnan(distance), undefined, distance)


@primitive("maximum", theorem="PyBounds.maximum_error", error_model="EM-ELEM")
@primitive("minimum", theorem="PyBounds.minimum_error", error_model="EM-ELEM")
def _enclose_extreme(step: Step, tile: Tile) -> Enclosure:
    x, y = read_operands(step, tile)
    value = getattr(step.xp, step.node.op)(x.value, y.value)

    def gap(operand: Enclosure) -> Array:
        # An exact operand's gap only matters as the winner's, which is zero.
        return 0 if operand.exact else at_most(_distance(step, value, operand.value, undefined=0.0))

    rule = step.rule(str(step.primitive.theorem))
    return Enclosure(value, rule.bound(x_error=x.budget, y_error=y.budget, x_gap=gap(x), y_gap=gap(y)))


@primitive("comparison", theorem="PyBounds.compare_error", error_model="EM-ELEM")
def _enclose_comparison(step: Step, tile: Tile) -> Enclosure:
    x, y = read_operands(step, tile)
    outcome = _COMPARISONS[step.params["relation"]](x.value, y.value)
    budget = step.rule("PyBounds.compare_error").bound(
        x_error=x.budget,
        y_error=y.budget,
        gap=lambda: at_most(_distance(step, x.value, y.value, undefined=math.inf)),
    )
    return Enclosure(step.xp.astype(step.xp.asarray(outcome), step.xp.float64), budget)


@primitive("where", theorem="PyBounds.where_error", error_model="EM-ELEM")
def _enclose_where(step: Step, tile: Tile) -> Enclosure:
    condition, x, y = (step.operand(index, tile) for index in range(3))
    holds, exact = condition.value != 0, x.exact and y.exact
    budget = step.rule("PyBounds.where_error").bound(
        condition_error=condition.budget,
        x_error=0 if exact else choose(step, holds, x.budget, y.budget),
        y_error=0 if exact else lambda: choose(step, holds, y.budget, x.budget),
        gap=lambda: at_least(_distance(step, x.value, y.value, undefined=math.inf)),
    )
    return Enclosure(step.xp.where(holds, x.value, y.value), budget)


@primitive("either", theorem="PyBounds.where_error", error_model="EM-ELEM")
def _enclose_either(step: Step, tile: Tile) -> Enclosure:
    x, y = step.operand(0, tile), step.operand(1, tile)
    alike = (x.value == y.value) | (step.xp.isnan(x.value) & step.xp.isnan(y.value))
    gap = choose(step, alike, 0.0, at_least(_distance(step, x.value, y.value, undefined=math.inf)))
    rule = step.rule("PyBounds.where_error")
    return Enclosure(x.value, rule.bound(condition_error=1, x_error=x.budget, y_error=y.budget, gap=gap))
