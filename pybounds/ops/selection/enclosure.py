"""Encloses signs, comparisons and choices. The rules are in Bounds/Selection.lean."""

import math
from collections.abc import Callable

from pybounds.arithmetic.outward import Outward
from pybounds.arrays.convert import Array, Values
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.step import Step
from pybounds.graph.tiles import Tile
from pybounds.ops.selection.spec import COMPARISONS
from pybounds.rules.operands import converted, read_operands
from pybounds.rules.specials import choose, may_overflow, unknown, without_nans


def enclose_sign(change: Callable[[Array], Array], step: Step, tile: Tile) -> Enclosure:
    (x,) = read_operands(step, tile)
    return Enclosure(change(x.value), step.rule(str(step.primitive.theorem)).bound(x_error=x.budget))


def _distance(step: Step, x: Array, y: Array, undefined: float) -> Array:
    distance = abs(x - y)
    return choose(step, step.xp.isnan(distance), undefined, distance)


def enclose_extreme(step: Step, tile: Tile) -> Enclosure:
    x, y = read_operands(step, tile)
    if not step.arithmetic.max_drops_nan:
        return _extreme(step, x, y)
    (x, x_nan), (y, y_nan) = (without_nans(step, each, largest=step.node.op == "maximum") for each in (x, y))
    return unknown(step, may_overflow(step, _extreme(step, x, y), x_nan | y_nan), x_nan & y_nan, math.nan)


def _extreme(step: Step, x: Enclosure, y: Enclosure) -> Enclosure:
    value = getattr(step.xp, step.node.op)(x.value, y.value)

    def gap(operand: Enclosure) -> Values:
        # An exact operand's gap only matters as the winner's, which is zero.
        return (
            0
            if operand.exact
            else Outward.rounded(_distance(step, value, operand.value, undefined=0.0)).lower
        )

    rule = step.rule(str(step.primitive.theorem))
    return Enclosure(value, rule.bound(x_error=x.budget, y_error=y.budget, x_gap=gap(x), y_gap=gap(y)))


def enclose_comparison(step: Step, tile: Tile) -> Enclosure:
    x, y = read_operands(step, tile)
    outcome = COMPARISONS[step.params["relation"]](x.value, y.value)
    budget = step.rule("PyBounds.compare_error").bound(
        x_error=x.budget,
        y_error=y.budget,
        gap=lambda: Outward.rounded(_distance(step, x.value, y.value, undefined=math.inf)).lower,
    )
    return Enclosure(step.xp.astype(step.xp.asarray(outcome), step.xp.float64), budget)


def enclose_where(step: Step, tile: Tile) -> Enclosure:
    condition, x, y = step.operand(0, tile), *(converted(step, at, step.operand(at, tile)) for at in (1, 2))
    holds, exact = condition.value != 0, x.exact and y.exact
    budget = step.rule("PyBounds.where_error").bound(
        condition_error=condition.budget,
        x_error=0 if exact else choose(step, holds, x.budget, y.budget),
        y_error=0 if exact else lambda: choose(step, holds, y.budget, x.budget),
        gap=lambda: Outward.rounded(_distance(step, x.value, y.value, undefined=math.inf)).upper,
    )
    return Enclosure(step.xp.where(holds, x.value, y.value), budget)


def enclose_either(step: Step, tile: Tile) -> Enclosure:
    x, y = step.operand(0, tile), step.operand(1, tile)
    alike = (x.value == y.value) | (step.xp.isnan(x.value) & step.xp.isnan(y.value))
    gap = choose(
        step, alike, 0.0, Outward.rounded(_distance(step, x.value, y.value, undefined=math.inf)).upper
    )
    rule = step.rule("PyBounds.where_error")
    return Enclosure(x.value, rule.bound(condition_error=1, x_error=x.budget, y_error=y.budget, gap=gap))
