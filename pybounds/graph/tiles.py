"""Rectangular parts of an array. A tile has one slice for each axis, with its start and stop given."""

import itertools
import math
from collections.abc import Collection, Iterator
from typing import Any

from pybounds.errors import UsageError

Shape = tuple[int, ...]
Tile = tuple[slice, ...]

ELEMENTS = 2**15
"""The size of a default tile: a few float64 arrays of it fit a core's cache."""


def whole(shape: Shape) -> Tile:
    return tuple(slice(0, size) for size in shape)


def extent(tile: Tile) -> Shape:
    return tuple(part.stop - part.start for part in tile)


def key(tile: Tile) -> tuple[tuple[int, int], ...]:
    """A hashable form."""
    return tuple((part.start, part.stop) for part in tile)


def replaced(tile: Tile, axis: int, part: slice) -> Tile:
    axis %= len(tile)
    return (*tile[:axis], part, *tile[axis + 1 :])


def unbroadcast(tile: Tile, shape: Shape) -> Tile:
    """The part of an operand of `shape` that broadcasts to `tile`."""
    parts = tile[len(tile) - len(shape) :]
    return tuple(slice(0, 1) if size == 1 else part for part, size in zip(parts, shape, strict=True))


def tile_shape(shape: Shape, *, elements: int = ELEMENTS, entire: Collection[int] = ()) -> Shape:
    """About `elements` elements, taken from the last axes first. The axes `entire` are never split."""
    kept = {axis % len(shape) for axis in entire}
    room = elements // max(1, math.prod(shape[axis] for axis in kept))
    sizes = []
    for axis in reversed(range(len(shape))):
        sizes.append(max(1, shape[axis] if axis in kept else min(shape[axis], room)))
        room //= 1 if axis in kept else sizes[-1]
    return tuple(reversed(sizes))


def covering(region: Tile, shape: Shape, size: Shape) -> Iterator[Tile]:
    """The tiles that meet `region`, of the grid that cuts an array of `shape` into pieces of `size`."""
    return itertools.product(
        *(
            [
                slice(start, min(start + step, limit))
                for start in range(part.start // step * step, part.stop, step)
            ]
            if part.stop > part.start
            else []
            for part, limit, step in zip(region, shape, size, strict=True)
        )
    )


def grid(shape: Shape, size: Shape) -> Iterator[Tile]:
    return covering(whole(shape), shape, size)


def overlap(a: Tile, b: Tile) -> Tile:
    return tuple(slice(max(x.start, y.start), min(x.stop, y.stop)) for x, y in zip(a, b, strict=True))


def within(inner: Tile, outer: Tile) -> Tile:
    """`inner`, counted from the corner of `outer`."""
    return tuple(slice(x.start - y.start, x.stop - y.start) for x, y in zip(inner, outer, strict=True))


def normal_axis(axis: int, ndim: int) -> int:
    if isinstance(axis, bool) or not hasattr(axis, "__index__") or getattr(axis, "ndim", 0) > 0:
        raise UsageError(f"An axis is an integer, not {type(axis).__name__}.")
    if not -ndim <= axis < ndim:
        raise UsageError(f"Axis {axis!r} is out of range for {ndim} dimensions.")
    return int(axis) % ndim


def normal_axes(axis: Any, ndim: int) -> tuple[int, ...]:
    """One axis, a sequence of them, or all for None; in order."""
    given = range(ndim) if axis is None else axis if isinstance(axis, tuple | list | range) else [axis]
    axes = tuple(sorted(normal_axis(each, ndim) for each in given))
    if len(set(axes)) < len(axes):
        raise UsageError(f"The axes must be distinct, and {axis!r} names one twice.")
    return axes


def reduced(shape: Shape, axes: Collection[int], keepdims: bool) -> Shape:
    """What is left of `shape` by a reduction over `axes`."""
    if not isinstance(keepdims, bool):
        raise UsageError(f"keepdims must be True or False, not {keepdims!r}.")
    return tuple(1 if at in axes else size for at, size in enumerate(shape) if keepdims or at not in axes)


def along(axis: int, part: Any) -> tuple[Any, ...]:
    """An index that applies `part` to one axis."""
    return (..., part, *[slice(None)] * (-1 - axis)) if axis < 0 else (*[slice(None)] * axis, part)
