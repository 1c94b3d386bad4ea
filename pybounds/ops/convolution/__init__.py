"""Convolution, transposed convolution and their gradients, lowered to the one contraction."""

import math
from collections.abc import Iterator
from typing import Any, TypedDict

from pybounds.graph.description import Description
from pybounds.graph.flow import Flow, Role
from pybounds.graph.primitive import Primitive, Remedy, bilinear
from pybounds.graph.registry import register
from pybounds.ops.convolution.enclosure import convolution_tile, enclose_convolution
from pybounds.ops.convolution.gradient import convolution_gradient, transposed_gradient
from pybounds.ops.convolution.probes import convolution_probes
from pybounds.ops.convolution.spec import (
    FORWARD,
    GRAD_INPUT,
    GRAD_WEIGHT,
    TRANSPOSED,
    convolution_shape,
    geometry_of,
    rank_of,
)
from pybounds.rules.remedies import stored_after_each


class _Options(TypedDict):
    stride: tuple[int, ...]
    padding: tuple[tuple[int, int], ...]
    dilation: tuple[int, ...]
    groups: int


class _Transposed(_Options):
    output_padding: tuple[int, ...]


class _GradInput(_Options):
    input_shape: tuple[int, ...]


class _GradWeight(_Options):
    weight_shape: tuple[int, ...]


def _stored_by_tap(step: Description) -> Iterator[Remedy]:
    return stored_after_each(step, "position of the kernel", math.prod(step.inputs[1].shape[2:]))


def _stored_by_image(step: Description) -> Iterator[Remedy]:
    return stored_after_each(step, "image of the batch", math.prod(geometry_of(step).batch))


def _transforms(step: Description) -> str | None:
    if math.prod(geometry_of(step).weight_shape[2:]) == 1:
        return None
    return (
        "That looks like a Winograd or FFT convolution, which mixes neighbouring inputs and has no proved "
        "bound. If it is one, select a direct or an implicit-GEMM algorithm."
    )


def _summed_axes(node: Description, operand: int) -> tuple[int, ...]:
    geometry, ndim = geometry_of(node), node.inputs[operand].ndim
    taps = range(ndim - len(geometry.axes), ndim)
    if node.op in GRAD_WEIGHT:
        return (*range(len(geometry.batch)), *taps)
    return (int(node.op in FORWARD), *taps) if operand else (len(geometry.batch),)


def _multiply_adds(step: Description) -> int:
    geometry = geometry_of(step)
    return math.prod(geometry.output_shape) * math.prod(geometry.weight_shape[1:])


def _convolution(name: str, operands: int | range = range(2, 4), **fields: Any) -> Primitive:
    return Primitive(
        name,
        operands=operands,
        shape=convolution_shape,
        enclose=enclose_convolution,
        theorem="PyBounds.conv3d_any_order" if rank_of(name) == 3 else "PyBounds.conv2d_any_order",
        error_model="EM-DOT",
        tile=convolution_tile,
        uses_context=True,
        probes=convolution_probes,
        flow=Flow(Role.CONTRACTS, slice(2), addend=2, summed=_summed_axes),
        multiply_adds=_multiply_adds,
        mixing=_transforms,
        product=True,
        degree=bilinear,
        **fields,
    )


register(
    *(_convolution(name, params=_Options, gradient=convolution_gradient) for name in FORWARD),
    *(
        _convolution(name, params=_Transposed, gradient=transposed_gradient, remedies=_stored_by_tap)
        for name in TRANSPOSED
    ),
    *(_convolution(name, operands=2, params=_GradInput, remedies=_stored_by_tap) for name in GRAD_INPUT),
    *(_convolution(name, operands=2, params=_GradWeight, remedies=_stored_by_image) for name in GRAD_WEIGHT),
)
