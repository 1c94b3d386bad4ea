"""Moving elements. Each keeps its budget, by `move_error`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pybounds.arrays.convert import Array
from pybounds.graph import tiles
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.flow import Flow, Role
from pybounds.graph.primitive import Primitive, linear
from pybounds.graph.step import Step
from pybounds.graph.tiles import Tile

MOST_FETCHED = 2**21
"""The most elements that are fetched at once for the sake of a few of them."""


def moved(step: Step, x: Enclosure) -> Enclosure:
    if x.exact:
        return x
    return Enclosure(x.value, step.rule("PyBounds.move_error").bound(x_error=x.budget))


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


def view_primitive(name: str, *, picks: slice = slice(1), **fields: Any) -> Primitive:
    """One that only moves the elements of its first operand, or of those that it `picks`."""
    return Primitive(
        name,
        view=True,
        picks=picks,
        **{"flow": Flow(Role.MOVES, picks), "operands": 1, "degree": linear, **fields},
    )
