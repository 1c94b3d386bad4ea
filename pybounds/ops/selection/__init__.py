"""Signs, comparisons and choices, which round nothing, with their gradients."""

import math
import operator
from functools import partial
from typing import Any, Literal, NotRequired, TypedDict

import numpy as np

from pybounds.arrays.convert import to_numpy
from pybounds.graph.backward import Backward, Gradients
from pybounds.graph.description import Description, tensor
from pybounds.graph.flow import EVERY, FIRST, Flow, Role
from pybounds.graph.primitive import Primitive, linear
from pybounds.graph.registry import register
from pybounds.ops.selection.enclosure import (
    enclose_comparison,
    enclose_either,
    enclose_extreme,
    enclose_sign,
    enclose_where,
)
from pybounds.ops.selection.spec import is_nan, where
from pybounds.rules.operands import broadcast_shape


class _Tie(TypedDict):
    tie: float


class _Relation(TypedDict):
    relation: Literal["less", "less_equal", "equal", "not_equal", "greater_equal", "greater"]


class _Either(TypedDict):
    regrouped: NotRequired[bool]


def _abs_gradient(back: Backward) -> Gradients:
    (x,) = back.inputs
    return (where(x > 0, back.grad, where(x < 0, -back.grad, 0)),)


def _extreme_gradient(back: Backward) -> Gradients:
    x, y = back.inputs
    larger, smaller = (x, y) if back.node.op == "maximum" else (y, x)

    # At a NaN, some kernels pass the gradient on and others do not.
    grad = where(is_nan(back.node), where(tensor(np.True_, error=1), back.grad, 0), back.grad)

    def share(wins: Description, loses: Description, tie: float) -> Description:
        if tie == 0:
            return where(wins <= loses, 0, grad)
        return where(wins < loses, 0, grad if tie == 1 else where(x == y, grad * tie, grad))

    tie = back.params["tie"]
    return back.each_summed(share(larger, smaller, tie), share(smaller, larger, 1 - tie))


def _where_gradient(back: Backward) -> Gradients:
    condition = back.inputs[0]
    return back.each_summed(None, where(condition, back.grad, 0), where(condition, 0, back.grad))


def _difference(step: Description) -> Description:
    return step.inputs[0] - step.inputs[1]


def _selection(name: str, theorem: str, **fields: Any) -> Primitive:
    return Primitive(
        name, shape=broadcast_shape, theorem=f"PyBounds.{theorem}_error", error_model="EM-ELEM", **fields
    )


def _one_hot(node: Description) -> dict[int, int]:
    """An index that is compared with each of 0, 1, 2, ... picks one of them."""
    for at, other in enumerate(reversed(node.inputs)):
        while other.traits.view and len(other.inputs) == 1:
            other = other.inputs[0]
        listed = node.params["relation"] in ("equal", "not_equal") and other.array is not None
        if listed and other.size > 1 and np.array_equal(to_numpy(other.array).ravel(), np.arange(other.size)):
            return {at: other.size}
    return {}


register(
    _selection(
        "negative",
        "negate",
        operands=1,
        enclose=partial(enclose_sign, operator.neg),
        gradient=lambda back: (-back.grad,),
        flow=Flow(Role.ADDS, FIRST, signs=(-1,)),
        changes_sign=True,
        degree=linear,
    ),
    _selection(
        "abs",
        "abs",
        operands=1,
        enclose=partial(enclose_sign, operator.abs),
        gradient=_abs_gradient,
        flow=Flow(Role.FUNCTION, FIRST),
        changes_sign=True,
        kink=lambda step: step.inputs[0],
    ),
    *(
        _selection(
            name,
            name,
            operands=2,
            params=_Tie,
            enclose=enclose_extreme,
            gradient=_extreme_gradient,
            flow=Flow(Role.CHOOSES, EVERY),
            picks=slice(None),
            kink=_difference,
        )
        for name in ("maximum", "minimum")
    ),
    _selection(
        "comparison",
        "compare",
        operands=2,
        params=_Relation,
        enclose=enclose_comparison,
        flow=Flow(indexes=_one_hot, compares=True),
        kink=_difference,
        jumps=True,
    ),
    _selection(
        "where",
        "where",
        operands=3,
        enclose=enclose_where,
        gradient=_where_gradient,
        flow=Flow(Role.CHOOSES, slice(1, None)),
        picks=slice(1, None),
        degree=lambda degrees: math.inf if degrees[0] else max(degrees),
    ),
    _selection(
        "either",
        "where",
        operands=2,
        params=_Either,
        enclose=enclose_either,
        flow=Flow(Role.ROUNDS, FIRST),
        gradient=lambda back: (back.grad, None),
        picks=slice(None),
        degree=linear,
    ),
)
