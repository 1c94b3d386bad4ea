"""Reshaping, transposing, broadcasting and joining. Each element keeps its budget (`move_error`)."""

import itertools
import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from pybounds.arrays.convert import Array
from pybounds.errors import UsageError
from pybounds.graph import tiles
from pybounds.graph.description import Description, describe, node
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.evaluator import Step
from pybounds.graph.registry import function, primitive
from pybounds.graph.tiles import Shape, Tile
from pybounds.ops.operands import common_shape, shared_dtype

MOST_FETCHED = 2**21
"""The most elements that are fetched at once for the sake of a few of them."""


def integers(what: str, given: Any) -> tuple[int, ...]:
    try:
        return tuple(map(operator.index, given if isinstance(given, Sequence) else [given]))
    except TypeError:
        raise UsageError(f"{what} must be integers, not {given!r}.") from None


def moved(step: Step, x: Enclosure) -> Enclosure:
    if x.exact:
        return x
    return Enclosure(x.value, step.rule("PyBounds.move_error").bound(x_error=x.budget))


@function
def reshape(x: Any, shape: Any) -> Description:
    """The elements of `x` in row-major order, in a new shape. One size may be -1."""
    x, sizes = describe(x), integers("A shape's sizes", shape)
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
    given = range(x.ndim)[::-1] if axes is None else integers("Axes", axes)
    order = tuple(tiles.normal_axis(axis, x.ndim) for axis in given)
    if sorted(order) != list(range(x.ndim)):
        raise UsageError(
            f"transpose needs each of the {x.ndim} axes once, as in NumPy, not {axes}. "
            "To swap the last two, use .mT."
        )
    if order == tuple(range(x.ndim)):
        return describe(x)
    return node("transpose", [x], (x.shape[axis] for axis in order), dtype=x.dtype, axes=order)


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
    x, sizes = describe(x), integers("A shape's sizes", shape)
    if min(sizes, default=0) < 0 or common_shape("broadcast_to", x.shape, sizes) != sizes:
        raise UsageError(f"A description of shape {x.shape} cannot be broadcast to {sizes}.")
    return x if sizes == x.shape else node("broadcast_to", [x], sizes, dtype=x.dtype)


@function
def concatenate(parts: Sequence[Any], axis: int = 0) -> Description:
    """`parts`, joined along an existing axis."""
    described = [describe(part) for part in parts]
    if not described:
        raise UsageError("concatenate needs at least one part.")
    axis = tiles.normal_axis(axis, described[0].ndim)
    if len({(part.ndim, part.shape[:axis], part.shape[axis + 1 :]) for part in described}) > 1:
        shapes = ", ".join(str(part.shape) for part in described)
        raise UsageError(f"concatenate: the shapes {shapes} differ off axis {axis}.")
    shape = list(described[0].shape)
    shape[axis] = sum(part.shape[axis] for part in described)
    filled = [part for part in described if part.shape[axis]] or described[:1]
    if len(filled) == 1:
        return filled[0]
    return node("concatenate", filled, shape, dtype=shared_dtype(*filled), axis=axis)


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
    return node("detach", [x], x.shape, dtype=x.dtype)


@primitive("transpose", view=True)
def _enclose_transpose(step: Step, tile: Tile) -> Enclosure:
    axes = tuple(step.params["axes"])
    x = step.input(0, tuple(tile[axes.index(axis)] for axis in range(len(axes))))
    return moved(step, x.map(lambda part: step.xp.permute_dims(part, axes), step.xp))


@primitive("detach", view=True)
@primitive("broadcast_to", view=True)
def _enclose_broadcast(step: Step, tile: Tile) -> Enclosure:
    return moved(step, step.operand(0, tile))


@primitive("concatenate", view=True)
def _enclose_concatenation(step: Step, tile: Tile) -> Enclosure:
    xp, axis, parts, start = step.xp, step.params["axis"], [], 0
    for index, operand in enumerate(step.node.inputs):
        low, high = max(tile[axis].start - start, 0), min(tile[axis].stop - start, operand.shape[axis])
        if low < high:
            parts.append(step.input(index, tiles.replaced(tile, axis, slice(low, high))))
        start += operand.shape[axis]
    value = xp.concat([part.value for part in parts], axis=axis)
    if all(part.exact for part in parts):
        return Enclosure(value)
    budgets = [xp.broadcast_to(step.array(part.budget), part.value.shape) for part in parts]
    return moved(step, Enclosure(value, xp.concat(budgets, axis=axis)))


def _groups(old: Shape, new: Shape) -> Iterator[tuple[slice, slice]]:
    """The shortest runs of axes, in each of the shapes, that hold the same elements."""
    olds, news = ([1, *itertools.accumulate(shape, operator.mul)] for shape in (old, new))
    # Axes of size one repeat a product. They join the run before them, or form a first run.
    ends = [(0, 0)] + [
        (len(olds) - 1 - olds[::-1].index(size), len(news) - 1 - news[::-1].index(size))
        for size in sorted({*olds} & {*news})
    ]
    return ((slice(a, c), slice(b, d)) for (a, b), (c, d) in itertools.pairwise(ends))


def _flat(corner: Sequence[int], shape: Shape) -> int:
    return sum(index * math.prod(shape[axis + 1 :]) for axis, index in enumerate(corner))


def _box(first: int, last: int, shape: Shape) -> Iterator[slice]:
    """The least tile of `shape` that holds the elements `first` to `last`, and no gaps between them."""
    spread = False
    for axis, size in enumerate(shape):
        low, high = (place // math.prod(shape[axis + 1 :]) % size for place in (first, last))
        yield slice(0, size) if spread else slice(low, high + 1)
        spread = spread or low < high


@primitive("reshape", view=True)
def _enclose_reshape(step: Step, tile: Tile) -> Enclosure:
    xp, old, new = step.xp, step.node.inputs[0].shape, step.node.shape
    region: list[slice] = []
    lengths, runs = [], []
    for olds, news in _groups(old, new):
        first = _flat([part.start for part in tile[news]], new[news])
        last = _flat([part.stop - 1 for part in tile[news]], new[news])
        box = tuple(_box(first, last, old[olds]))
        offset = first - _flat([part.start for part in box], old[olds])
        region += box
        lengths.append(math.prod(tiles.extent(box)))
        runs.append(slice(offset, offset + last - first + 1))
    extent = tiles.extent(tile)
    unbroken = math.prod(tiles.extent(tuple(runs))) == math.prod(extent)
    if unbroken and math.prod(lengths) <= max(MOST_FETCHED, 2 * math.prod(extent)):
        x = step.input(0, tuple(region))
        return moved(step, x.map(lambda part: xp.reshape(xp.reshape(part, lengths)[tuple(runs)], extent), xp))
    places = np.ravel_multi_index(np.ogrid[tile], new)
    return pick(step, np.unravel_index(places, old))


def pick(step: Step, coordinates: Sequence[Array]) -> Enclosure:
    """The elements of the first input at `coordinates`: a NumPy array of places for each of its axes."""
    xp, operand = step.xp, step.node.inputs[0]

    def within(box: Tile, places: Sequence[Array]) -> tuple[Array, ...]:
        shifted = (np.asarray(place - part.start) for place, part in zip(places, box, strict=True))
        return tuple(xp.asarray(place, device=step.device) for place in shifted)

    def fetch(box: Tile, places: Sequence[Array]) -> Enclosure:
        chosen = within(box, places)
        return step.input(0, box).map(lambda part: part[chosen], xp)

    box = tuple(slice(int(places.min()), int(places.max()) + 1) for places in coordinates)
    if operand.dtype not in ("int64", "uint64") and (raw := step.raw(0, box)) is not None:
        return Enclosure(step.array(raw[within(box, coordinates)]))
    if math.prod(tiles.extent(box)) <= MOST_FETCHED:
        return moved(step, fetch(box, coordinates))
    coordinates = np.broadcast_arrays(*coordinates)
    value, budget = (xp.zeros(coordinates[0].shape, dtype=xp.float64, device=step.device) for _ in range(2))
    for block in tiles.covering(box, operand.shape, tiles.tile_shape(operand.shape, elements=MOST_FETCHED)):
        inside = np.logical_and.reduce(
            [(part.start <= at) & (at < part.stop) for at, part in zip(coordinates, block, strict=True)]
        )
        if inside.any():
            places = [at[inside] for at in coordinates]
            found = fetch(tuple(slice(int(at.min()), int(at.max()) + 1) for at in places), places)
            mask = xp.asarray(inside, device=step.device)
            value[mask], budget[mask] = found.value, found.budget
    return moved(step, Enclosure(value, budget))
