"""Finds the kernel input behind a step's operand, so that a probe can set operands of fused specs too."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from pybounds.arithmetic.declared import Arithmetic
from pybounds.arrays.backend import Backend
from pybounds.arrays.convert import Array
from pybounds.graph.description import CONSTANT, Description, describe
from pybounds.graph.evaluator import Evaluation
from pybounds.graph.registry import find_primitive

_NEUTRAL = {"add": 0.0, "subtract": 0.0, "multiply": 1.0, "divide": 1.0}


@dataclass(frozen=True)
class Feed:
    """An operand is `scale` times the elements of the input `name`, once the inputs `neutral` are set."""

    name: str
    shape: tuple[int, ...]
    moves: tuple[Description, ...] = ()
    """The views between the input and the operand, the nearest to the input first."""
    casts: tuple[str, ...] = ()
    scale: float = 1.0
    neutral: tuple[tuple[str, float], ...] = ()
    squared: bool = False
    """The operand is the square of that, so a probe's values can be met only roughly."""

    def pull_back(self, values: Array, rest: Array) -> Array:
        """The input that gives the operand `values`. Elements that it does not read come from `rest`."""
        values = _whole_root(values) if self.squared else values
        values = values if self.scale == 1 else values / self.scale
        if not self.moves:
            return np.broadcast_to(values, self.shape)
        moved = describe(np.arange(math.prod(self.shape), dtype=np.float64).reshape(self.shape))
        for move in self.moves:
            moved = replace(move, inputs=(moved,))
        evaluation = Evaluation(moved, Arithmetic(profile="ieee"), backend=Backend())
        with evaluation.running():
            places = evaluation.enclose().value.astype(np.intp)
        pulled = np.array(rest, np.float64, order="C").reshape(-1)
        pulled[places] = np.broadcast_to(values, places.shape)
        return pulled.reshape(self.shape)


def _whole_root(values: Array) -> Array:
    """Roots that are whole multiples of one power of two, if the values are, so that squares stay exact."""
    sizes = abs(values)
    least = sizes[sizes > 0].min(initial=math.inf)
    unit = 2.0 ** math.floor(math.log2(least) / 2) if least < math.inf else 1.0
    roots, whole = np.sqrt(sizes), np.isfinite(sizes).all() and np.all(sizes % unit**2 == 0)
    return np.sign(values) * (np.floor(roots / unit) * unit if whole else roots)


def trace(operand: Description, free: Mapping[int, str]) -> Feed | None:
    """`free` names the leaves that a probe may choose, by their `id`."""
    if id(operand) in free:
        return Feed(free[id(operand)], operand.shape)
    if operand.op in _NEUTRAL:
        return _through_arithmetic(operand, free)
    if len(operand.inputs) != 1 or (feed := trace(operand.inputs[0], free)) is None:
        return None
    if operand.op == "cast":
        return replace(feed, casts=(*feed.casts, operand.params["format"]))
    if operand.op == "negative":
        return replace(feed, scale=-feed.scale)
    if find_primitive(operand.op).view:
        return replace(feed, moves=(*feed.moves, operand))
    return None


def _through_arithmetic(operand: Description, free: Mapping[int, str]) -> Feed | None:
    neutral = _NEUTRAL[operand.op]
    for carrier, other in [operand.inputs, operand.inputs[::-1]][
        : 2 if operand.op in ("add", "multiply") else 1
    ]:
        if carrier.shape != operand.shape or (feed := trace(carrier, free)) is None or feed.squared:
            continue
        if carrier is other and operand.op == "multiply":
            return replace(feed, squared=True)
        if other.op == CONSTANT and neutral and 0 < abs(factor := other.params["value"]) < math.inf:
            return replace(
                feed, scale=feed.scale * factor if operand.op == "multiply" else feed.scale / factor
            )
        if (beside := trace(other, free)) is not None and beside.name != feed.name:
            return replace(
                feed, neutral=(*feed.neutral, *beside.neutral, (beside.name, neutral / beside.scale))
            )
        if other.op == CONSTANT or beside is not None:
            return feed
    return None
