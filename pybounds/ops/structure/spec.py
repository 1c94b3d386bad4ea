"""Builds reshapes, transposes, broadcasts and joins, and gives their shapes."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from pybounds.errors import UsageError
from pybounds.graph import tiles
from pybounds.graph.description import Description, describe, node
from pybounds.graph.registry import function
from pybounds.graph.tiles import Shape
from pybounds.rules.operands import checked_integers, common_shape, shared_dtype


@function
def reshape(x: Any, shape: Any) -> Description:
    """The elements of `x` in row-major order, in a new shape. One size may be -1."""
    x, sizes = describe(x), checked_integers("A shape's sizes", shape)
    known = math.prod(size for size in sizes if size != -1)
    if sizes.count(-1) == 1 and known:
        sizes = tuple(x.size // known if size == -1 else size for size in sizes)
    if min(sizes, default=0) < 0 or math.prod(sizes) != x.size:
        raise UsageError(f"A description of shape {x.shape} cannot be reshaped to {shape}.")
    source = x.inputs[0] if x.op == "reshape" else x
    return source if sizes == source.shape else node("reshape", [source], sizes, dtype=x.dtype)


@function
def transpose(x: Any, axes: Any = None) -> Description:
    """`x` with its axes in the order `axes`; by default reversed."""
    x = describe(x)
    given = range(x.ndim)[::-1] if axes is None else checked_integers("Axes", axes)
    order = tuple(tiles.normal_axis(axis, x.ndim) for axis in given)
    if sorted(order) != list(range(x.ndim)):
        raise UsageError(
            f"transpose needs each of the {x.ndim} axes once, as in NumPy, not {axes}. "
            "To swap the last two, use .mT."
        )
    if order == tuple(range(x.ndim)):
        return describe(x)
    return node("transpose", [x], dtype=x.dtype, axes=order)


def move_axis(x: Description, source: int, destination: int) -> Description:
    order = list(range(x.ndim))
    order.insert(tiles.normal_axis(destination, x.ndim), order.pop(tiles.normal_axis(source, x.ndim)))
    return transpose(x, order)


def rows(x: Description, axes: Iterable[int]) -> Description:
    """`x` with `axes` merged into one, which comes last."""
    merged = sorted(tiles.normal_axis(axis, x.ndim) for axis in axes)
    kept = [axis for axis in range(x.ndim) if axis not in merged]
    length = math.prod(x.shape[axis] for axis in merged)
    return reshape(transpose(x, [*kept, *merged]), [*(x.shape[axis] for axis in kept), length])


@function
def broadcast_to(x: Any, shape: Any) -> Description:
    """`x`, repeated along new leading axes and along its axes of size one."""
    x, sizes = describe(x), checked_integers("A shape's sizes", shape)
    return x if sizes == x.shape else node("broadcast_to", [x], sizes, dtype=x.dtype)


@function
def concatenate(parts: Sequence[Any], axis: int = 0) -> Description:
    """`parts`, joined along an existing axis."""
    described = [describe(part) for part in parts]
    if not described:
        raise UsageError("concatenate needs at least one part.")
    axis = tiles.normal_axis(axis, described[0].ndim)
    _joined_shape([part.shape for part in described], axis)
    filled = [part for part in described if part.shape[axis]] or described[:1]
    if len(filled) == 1:
        return filled[0]
    return node("concatenate", filled, dtype=shared_dtype(*filled), axis=axis)


@function
def stack(parts: Sequence[Any], axis: int = 0) -> Description:
    """`parts`, joined along a new axis."""
    described = [describe(part) for part in parts]
    axis = tiles.normal_axis(axis, described[0].ndim + 1) if described else 0
    return concatenate([reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in described], axis)


def pad_axis(x: Description, axis: int, before: int, after: int, value: Any = 0.0) -> Description:
    def border(size: int) -> Description:
        shape = list(x.shape)
        shape[axis] = size
        return broadcast_to(value, shape)

    return concatenate([border(before), x, border(after)], axis)


def detach(x: Description) -> Description:
    """`x`, through which no gradient flows."""
    return node("detach", [x], dtype=x.dtype)


def reshaped(step: Description) -> Shape:
    if step.size != step.inputs[0].size:
        raise UsageError(f"A description of shape {step.inputs[0].shape} cannot be reshaped to {step.shape}.")
    return step.shape


def transposed_shape(step: Description) -> Shape:
    (x,), axes = step.inputs, step.params["axes"]
    if sorted(axes) != list(range(x.ndim)):
        raise UsageError(f"transpose needs each of the {x.ndim} axes once, not {axes}.")
    return tuple(x.shape[axis] for axis in axes)


def broadcast_target(step: Description) -> Shape:
    (x,), sizes = step.inputs, step.shape
    if min(sizes, default=0) < 0 or common_shape("broadcast_to", x.shape, sizes) != sizes:
        raise UsageError(f"A description of shape {x.shape} cannot be broadcast to {sizes}.")
    return sizes


def concatenated_shape(step: Description) -> Shape:
    return _joined_shape([part.shape for part in step.inputs], step.params["axis"])


def _joined_shape(shapes: Sequence[Shape], axis: int) -> Shape:
    if not 0 <= axis < len(shapes[0]) or len({(len(x), x[:axis], x[axis + 1 :]) for x in shapes}) > 1:
        raise UsageError(f"concatenate: the shapes {', '.join(map(str, shapes))} differ off axis {axis}.")
    return (*shapes[0][:axis], sum(shape[axis] for shape in shapes), *shapes[0][axis + 1 :])
