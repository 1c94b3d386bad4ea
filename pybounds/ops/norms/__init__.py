"""`rms_norm`, `layer_norm` and their gradients. The rules are in Bounds/Norm.lean and Bounds/Norm/."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal, TypedDict

import numpy as np

from pybounds.arrays.convert import Array
from pybounds.graph.backward import Backward, Gradients
from pybounds.graph.description import Description, describe, node
from pybounds.graph.flow import FIRST, Flow, Role
from pybounds.graph.primitive import Primitive
from pybounds.graph.registry import register
from pybounds.ops.norms.backward import enclose_norm_gradient
from pybounds.ops.norms.forward import enclose_layer_norm, enclose_rms_norm, row_tiles
from pybounds.ops.norms.probes import gradient_probes, layer_norm_probes, norm_probes
from pybounds.ops.norms.spec import norm_shape


class _RmsNorm(TypedDict):
    eps: float


class _LayerNorm(_RmsNorm):
    variance: Literal["any", "two_pass"]


def _gradient(back: Backward) -> Gradients:
    x, _, *bias = back.inputs
    plain = replace(back.node, inputs=(x, describe(1.0), *(describe(0.0) for _ in bias)))
    wrt_x = node(f"{back.node.op}_gradient", [*back.inputs[:2], back.grad], **back.params)
    if back.eager_dtype and bias:
        # The mean and the scale are results of the operator too, and PyTorch's CPU kernel saves them narrow.
        plain, wrt_x = (each.using(intermediates=back.eager_dtype) for each in (plain, wrt_x))
    return (
        wrt_x,
        back.summed(back.grad * back.inner(plain), 1) if back.wanted[1] else None,
        *(back.summed(back.grad, 2) if back.wanted[2] else None for _ in bias),
    )


def _norm(name: str, **fields: Any) -> Primitive:
    return Primitive(
        name, shape=norm_shape, theorem=f"PyBounds.{name}", error_model="EM-NORM", tile=row_tiles, **fields
    )


def _normalised(node: Description, operands: Sequence[Array]) -> Array:
    x, gain, *bias = operands
    x = x - x.mean(-1, keepdims=True) if bias else x
    return x * gain / np.sqrt(np.mean(x * x, -1, keepdims=True) + node.params["eps"]) + sum(bias)


register(
    _norm(
        "rms_norm",
        operands=2,
        params=_RmsNorm,
        enclose=enclose_rms_norm,
        gradient=_gradient,
        probes=norm_probes,
        flow=Flow(Role.NORMALISES, FIRST, gains=(1,), plainly=_normalised),
    ),
    _norm(
        "layer_norm",
        operands=3,
        params=_LayerNorm,
        enclose=enclose_layer_norm,
        gradient=_gradient,
        probes=layer_norm_probes,
        flow=Flow(Role.NORMALISES, FIRST, gains=(1,), addend=2, plainly=_normalised),
    ),
    _norm(
        "rms_norm_gradient",
        operands=3,
        params=_RmsNorm,
        enclose=enclose_norm_gradient,
        probes=gradient_probes,
        flow=Flow(data=slice(2, 3), gains=(1,)),
    ),
    _norm(
        "layer_norm_gradient",
        operands=3,
        params=_LayerNorm,
        enclose=partial(enclose_norm_gradient, centres=True),
        probes=gradient_probes,
        flow=Flow(data=slice(2, 3), gains=(1,)),
    ),
)
