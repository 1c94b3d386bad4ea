"""Elementwise functions: single calls of a math library, and the activations built from them."""

from collections.abc import Callable
from functools import partial
from typing import Any, NotRequired, TypedDict

from pybounds.graph.backward import Backward
from pybounds.graph.description import Description
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.flow import FIRST, Flow, Role
from pybounds.graph.primitive import Primitive
from pybounds.graph.registry import register
from pybounds.ops.functions import activations, gradient, probes
from pybounds.ops.functions import composed as composed
from pybounds.ops.functions.call import Call
from pybounds.ops.functions.elementary import enclose_call, enclose_reciprocal, enclose_rsqrt
from pybounds.rules.operands import first_shape


class _Tanh(TypedDict):
    cancels: NotRequired[bool]


class _Softplus(TypedDict):
    threshold: float


def library_function(
    name: str,
    enclose: Callable[[Call], Enclosure],
    formula: Callable[[Backward, Description], Description],
    sweep: probes.Sweep | None = None,
    edge: float | None = None,
    **fields: Any,
) -> Primitive:
    """A function of one operand, under `PyBounds.NAME_error`. `formula` gives that operand's gradient."""
    if edge is not None:
        fields["kink"] = lambda step: step.inputs[0] - edge if edge else step.inputs[0]
    return Primitive(
        name,
        operands=1,
        shape=first_shape,
        reads_once=True,
        enclose=lambda step, tile: enclose(Call(step, step.input(0, tile))),
        theorem=f"PyBounds.{name}_error",
        error_model="EM-ELEM",
        gradient=lambda back: (formula(back, back.inputs[0]),),
        probes=partial(probes.function_probes, sweep=sweep, edge=edge),
        flow=Flow(Role.FUNCTION, FIRST, positive=edge is not None or fields.get("pole", False)),
        **fields,
    )


_odd = partial(enclose_call, root=0)

register(
    library_function("exp", partial(enclose_call, peak="exp"), gradient.exp_gradient, probes.EXP_LIMITS),
    library_function("exp2", partial(enclose_call, peak="exp2"), gradient.exp2_gradient, probes.EXP2_LIMITS),
    library_function(
        "expm1", partial(enclose_call, root=0, peak="exp"), gradient.expm1_gradient, probes.EXP_LIMITS
    ),
    library_function(
        "log", partial(enclose_call, root=1), gradient.log_gradient, probes.NEAR_ONE, edge=0, pole=True
    ),
    library_function(
        "log1p",
        partial(enclose_call, root=0, edge=-1),
        gradient.log1p_gradient,
        probes.NEAR_MINUS_ONE,
        edge=-1,
        pole=True,
    ),
    library_function("sqrt", partial(enclose_call, root=0), gradient.sqrt_gradient, edge=0),
    library_function("rsqrt", enclose_rsqrt, gradient.rsqrt_gradient, edge=0, pole=True),
    library_function(
        "reciprocal",
        enclose_reciprocal,
        gradient.reciprocal_gradient,
        kink=lambda step: step.inputs[0],
        pole=True,
    ),
    library_function("sin", _odd, gradient.sin_gradient, probes.RIGHT_ANGLES),
    library_function("cos", enclose_call, gradient.cos_gradient, probes.RIGHT_ANGLES),
    library_function("erf", _odd, gradient.erf_gradient),
    library_function("erfc", enclose_call, lambda back, x: -gradient.erf_gradient(back, x)),
    library_function("tanh", activations.enclose_tanh, gradient.tanh_gradient, params=_Tanh),
    library_function("sigmoid", activations.enclose_sigmoid, gradient.sigmoid_gradient, probes.EXP_LIMITS),
    library_function("silu", activations.enclose_silu, gradient.silu_gradient, probes.EXP_LIMITS),
    library_function("gelu", activations.enclose_gelu, gradient.gelu_gradient),
    library_function(
        "gelu_tanh", activations.enclose_gelu_tanh, gradient.gelu_tanh_gradient, aliases=("gelu",)
    ),
    library_function(
        "softplus",
        activations.enclose_softplus,
        gradient.softplus_gradient,
        probes.EXP_LIMITS,
        params=_Softplus,
    ),
)
