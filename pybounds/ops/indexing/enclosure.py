"""Encloses slices and gathers, and finds the values of their indices."""

import math
from typing import Any

import numpy as np

from pybounds.arithmetic.declared import Arithmetic
from pybounds.arrays.convert import Array, to_numpy
from pybounds.arrays.dtypes import is_float
from pybounds.errors import Refusal, UsageError
from pybounds.graph import tiles
from pybounds.graph.description import Description, walk
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.evaluator import Evaluation
from pybounds.graph.step import Step
from pybounds.graph.tiles import Tile
from pybounds.rules.moves import MOST_FETCHED, moved, pick
from pybounds.rules.specials import choose


def enclose_slice(step: Step, tile: Tile) -> Enclosure:
    xp, steps = step.xp, step.params["steps"]
    ranges = [
        range(start + part.start * stride, start + part.stop * stride, stride)
        for part, start, stride in zip(tile, step.params["starts"], steps, strict=True)
    ]
    box = tuple(slice(min(chosen[0], chosen[-1]), max(chosen[0], chosen[-1]) + 1) for chosen in ranges)
    if math.prod(tiles.extent(box)) > max(MOST_FETCHED, 2 * math.prod(tiles.extent(tile))):
        return pick(step, np.ix_(*ranges))
    strided = tuple(slice(None, None, abs(stride)) for stride in steps)
    backward = tuple(axis for axis, stride in enumerate(steps) if stride < 0)

    def cut(part: Any) -> Any:
        return xp.flip(part[strided], axis=backward) if backward else part[strided]

    return moved(step, step.input(0, box).map(cut, xp))


def known_values(x: Description) -> Array:
    """The integers or conditions that `x` describes, as a NumPy array. No rounding may bear on them."""
    if any(np.any(part.error) or is_float(part.dtype or "") or part.traits.casts for part in walk(x)):
        raise Refusal(
            "Its integers or conditions depend on floating-point values. Select with where, or pass them "
            "as an input."
        )
    if x.array is not None:
        return to_numpy(x.array)
    evaluation = Evaluation(x, Arithmetic(profile="ieee", acc="float64"))
    with evaluation.running():
        return to_numpy(evaluation.enclose().value)


def checked_places(given: Array, size: int) -> Array:
    """A NumPy array of indices into an axis of `size`, counted from its start."""
    if (wrong := (given != np.floor(given)) | (given < -size) | (given >= size)).any():
        raise UsageError(f"Index {given[wrong].flat[0]:g} is out of range for an axis of size {size}.")
    return given.astype(np.int64) % size


def read_indices(step: Step, at: Enclosure, size: int) -> Array:
    """The same for an enclosure. An index in doubt may be any number, so zero stands in for it."""
    given = at.value if at.exact else choose(step, step.array(at.budget) > 0, 0.0, at.value)
    return np.asarray(checked_places(to_numpy(step.array(given)), size))


def enclose_take(step: Step, tile: Tile) -> Enclosure:
    source, count = step.node.inputs[0].shape, len(step.node.inputs) - 1
    kept = len(source) - count
    indices = [step.operand(1 + axis, tile[: len(tile) - kept]) for axis in range(count)]
    trailing = (..., *[None] * kept)
    leading = [read_indices(step, at, size)[trailing] for at, size in zip(indices, source, strict=False)]
    found = pick(step, [*leading, *np.ogrid[tile[len(tile) - kept :]]] if kept else leading)
    budget = found.budget
    for at in indices:
        if not at.exact:
            unsure = step.xp.broadcast_to(step.array(at.budget) > 0, at.value.shape)
            budget = choose(step, unsure[trailing], math.inf, budget)
    return Enclosure(found.value, budget)
