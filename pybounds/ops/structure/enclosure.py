"""Finds the region of an operand that a tile of a view comes from."""

import itertools
import math
import operator
from collections.abc import Iterator, Sequence

import numpy as np

from pybounds.graph import tiles
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.step import Step
from pybounds.graph.tiles import Shape, Tile
from pybounds.rules.moves import MOST_FETCHED, moved, pick


def enclose_transpose(step: Step, tile: Tile) -> Enclosure:
    axes = tuple(step.params["axes"])
    x = step.input(0, tuple(tile[axes.index(axis)] for axis in range(len(axes))))
    return moved(step, x.map(lambda part: step.xp.permute_dims(part, axes), step.xp))


def enclose_broadcast(step: Step, tile: Tile) -> Enclosure:
    return moved(step, step.operand(0, tile))


def enclose_concatenation(step: Step, tile: Tile) -> Enclosure:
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


def enclose_reshape(step: Step, tile: Tile) -> Enclosure:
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
