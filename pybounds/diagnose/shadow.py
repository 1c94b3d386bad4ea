"""Shadow evaluations: the spec in float64, with noise of each step's typical error added as it goes."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from pybounds.arithmetic.rounding import round_to
from pybounds.arrays.convert import Array
from pybounds.arrays.dtypes import is_float
from pybounds.graph.description import Description
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.evaluator import Evaluation, Evaluator
from pybounds.graph.step import Step
from pybounds.graph.tiles import Tile

Noise = Callable[[Step, Array], Array]
"""For a step's values, a factor of about 1 in size for each."""

_RUNS = 8
_AT_JUMPS = 8.0
"""A kernel's rounding may cross a jump, as of a comparison. Some shadow must then cross it too."""


class _Typical(Evaluator):
    typical = True


class _Shadow(_Typical):
    """Each step's budget, for exact inputs, becomes noise on its value. The root keeps its budget."""

    def __init__(self, plain: Evaluation, noisy: set[int], noise: Noise) -> None:
        super().__init__(plain.backend, plain.proofs)
        self._plain, self._noisy, self._noise = plain, noisy, noise

    def _apply(self, step: Step, tile: Tile) -> Enclosure:
        if id(step.node) in self._noisy:
            return super()._apply(step, tile)
        # No noise reaches the first steps, so all the shadows share them.
        return self.finished(
            step, tile, self._plain.evaluator.region(self._plain.sources[id(step.node)], tile)
        )

    def finished(self, step: Step, tile: Tile, found: Enclosure) -> Enclosure:
        if step.node is self._plain.root or found.exact or is_discrete(step.node):
            return found
        xp, value = self.backend.xp, found.value
        budget = xp.zeros_like(value) + found.budget
        noisy = xp.where(xp.isfinite(value), value + budget * self._noise(step, value), value)
        return Enclosure(xp.where(budget < math.inf, noisy, math.nan), overflow=found.overflow)


def is_discrete(node: Description) -> bool:
    return node.dtype is not None and not is_float(node.dtype)


def _reached_by_noise(nodes: list[Description]) -> set[int]:
    """The nodes, by `id`, that come after a step which may round."""
    noisy: set[int] = set()
    for node in nodes:
        if any(id(x) in noisy or (x.inputs and x.primitive.theorem) for x in node.inputs):
            noisy.add(id(node))
    return noisy


def typical_errors(evaluation: Evaluation, tile: Tile, exact: Array) -> Iterator[Array]:
    """Ever safer estimates of the error that a correct kernel has in `tile`, whose value is `exact`.

    Each is the largest so far, and infinite where nothing is known. Call inside `evaluation.running()`.
    """
    root, arithmetic, xp = evaluation.root, evaluation.arithmetic, evaluation.backend.xp
    plain = Evaluation(root, arithmetic, evaluator=_Typical(evaluation.backend, evaluation.proofs))
    noisy, largest = _reached_by_noise(evaluation.nodes), xp.zeros_like(exact)
    jumps = any((node.traits.jumps or is_discrete(node)) and id(node) in noisy for node in evaluation.nodes)
    for run in range(_RUNS if id(root) in noisy else 1):
        noise = _noise(evaluation, run // 2, _AT_JUMPS * (-1) ** run) if jumps else _noise(evaluation, run, 1)
        found = Evaluation(root, arithmetic, evaluator=_Shadow(plain, noisy, noise)).enclose(tile)
        error = abs(found.value - exact) + found.budget
        largest = xp.maximum(largest, xp.where(xp.isnan(error), math.inf, error))
        yield largest


def _noise(evaluation: Evaluation, kind: int, size: float) -> Noise:
    """Roundings may go to nearest or all one way. Equal values round alike, and others independently."""
    xp, rng = evaluation.backend.xp, np.random.default_rng(kind)

    def outward(step: Step, value: Array) -> Array:
        return size * xp.where(value < 0, -1.0, 1.0)

    def by_value(step: Step, value: Array) -> Array:
        level = xp.round(xp.log2(abs(value).clip(2.0**-1000, 2.0**1000)) * 2**20)
        return outward(step, value) * _away_from_zero(xp.sin(level * rng.uniform(1, 2)), xp)

    def to_nearest(step: Step, value: Array) -> Array:
        if not (step.primitive.converts and step.held_in):
            return by_value(step, value)
        return outward(step, round_to(value, step.held_in, "nearest", xp) - value)

    def independent(step: Step, value: Array) -> Array:
        return size * _away_from_zero(evaluation.backend.widen(rng.uniform(-1, 1, tuple(value.shape))), xp)

    return {0: to_nearest, 1: outward, 4: by_value}.get(kind, independent)


def _away_from_zero(x: Array, xp: Any) -> Array:
    return x + xp.sign(x) / 2
