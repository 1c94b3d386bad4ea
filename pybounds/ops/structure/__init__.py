"""Reshaping, transposing, broadcasting and joining, with their gradients."""

import itertools
import sys
from typing import TypedDict

from pybounds.graph.backward import Backward, Gradients
from pybounds.graph.registry import register
from pybounds.graph.tiles import along
from pybounds.ops.structure.enclosure import (
    enclose_broadcast,
    enclose_concatenation,
    enclose_reshape,
    enclose_transpose,
)
from pybounds.ops.structure.spec import (
    broadcast_target,
    concatenated_shape,
    reshape,
    reshaped,
    transpose,
    transposed_shape,
)
from pybounds.rules.moves import view_primitive
from pybounds.rules.operands import first_shape


class _Axes(TypedDict):
    axes: tuple[int, ...]


class _Axis(TypedDict):
    axis: int


def _transpose_gradient(back: Backward) -> Gradients:
    axes = list(back.params["axes"])
    return (transpose(back.grad, [axes.index(axis) for axis in range(len(axes))]),)


def _concatenate_gradient(back: Backward) -> Gradients:
    axis = back.params["axis"]
    ends = itertools.accumulate((part.shape[axis] for part in back.inputs), initial=0)
    return [back.grad[along(axis, slice(start, stop))] for start, stop in itertools.pairwise(ends)]


register(
    view_primitive(
        "reshape",
        shape=reshaped,
        enclose=enclose_reshape,
        gradient=lambda back: (reshape(back.grad, back.inputs[0].shape),),
    ),
    view_primitive(
        "transpose",
        params=_Axes,
        shape=transposed_shape,
        enclose=enclose_transpose,
        gradient=_transpose_gradient,
    ),
    view_primitive(
        "broadcast_to",
        shape=broadcast_target,
        enclose=enclose_broadcast,
        gradient=lambda back: (back.summed(back.inner(back.grad), 0),),
    ),
    view_primitive("detach", shape=first_shape, enclose=enclose_broadcast, gradient=lambda back: (None,)),
    view_primitive(
        "concatenate",
        operands=range(1, sys.maxsize),
        params=_Axis,
        shape=concatenated_shape,
        enclose=enclose_concatenation,
        gradient=_concatenate_gradient,
        picks=slice(None),
    ),
)
