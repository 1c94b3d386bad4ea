"""Addition, subtraction, multiplication and division, with their gradients."""

import math
from functools import partial
from typing import Any

from pybounds.graph.backward import Backward, Gradients
from pybounds.graph.flow import EVERY, FIRST, Flow, Role
from pybounds.graph.primitive import Primitive, bilinear, linear
from pybounds.graph.registry import register
from pybounds.ops.arithmetic import spec as spec
from pybounds.ops.arithmetic.enclosure import enclose_product, enclose_quotient, enclose_sum
from pybounds.rules.operands import broadcast_shape


def _add_gradient(back: Backward) -> Gradients:
    return back.each_summed(back.grad, back.grad)


def _subtract_gradient(back: Backward) -> Gradients:
    first, second = back.each_summed(back.grad, back.grad)
    return first, None if second is None else -second


def _multiply_gradient(back: Backward) -> Gradients:
    x, y = back.inputs
    return back.each_summed(back.grad * y, back.grad * x)


def _divide_gradient(back: Backward) -> Gradients:
    x, y = back.inputs
    return back.each_summed(back.grad / y, -back.grad * back.inner(back.inner(x / y) / y))


def _operator(name: str, **fields: Any) -> Primitive:
    theorem = f"PyBounds.{name}_error"
    return Primitive(
        name,
        operands=2,
        shape=broadcast_shape,
        reads_once=True,
        theorem=theorem,
        error_model="EM-ELEM",
        **fields,
    )


register(
    _operator(
        "add",
        enclose=enclose_sum,
        gradient=_add_gradient,
        flow=Flow(Role.ADDS, EVERY),
        degree=linear,
        neutral=0.0,
    ),
    _operator(
        "subtract",
        enclose=partial(enclose_sum, subtracts=True),
        gradient=_subtract_gradient,
        flow=Flow(Role.ADDS, EVERY, signs=(1, -1)),
        degree=linear,
        neutral=0.0,
    ),
    _operator(
        "multiply",
        enclose=enclose_product,
        gradient=_multiply_gradient,
        flow=Flow(Role.MULTIPLIES, EVERY),
        degree=bilinear,
        neutral=1.0,
    ),
    _operator(
        "divide",
        enclose=enclose_quotient,
        gradient=_divide_gradient,
        flow=Flow(Role.MULTIPLIES, FIRST, signs=(1, -1)),
        degree=lambda degrees: math.inf if degrees[1] else degrees[0],
        neutral=1.0,
        kink=lambda quotient: quotient.inputs[1],
        pole=True,
    ),
)
