"""The size of the terms behind an output that is exactly zero because they cancel."""

import numpy as np

from pybounds.arrays.convert import Array
from pybounds.diagnose.shadow import is_discrete
from pybounds.graph.description import Description
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.evaluator import Evaluation, Evaluator
from pybounds.graph.step import Step
from pybounds.graph.tiles import Tile

_CHANGES = 2.0**-16, 2.0**-26
"""An output that jumps, or has a pole, responds to the two out of proportion."""


class _Perturbed(Evaluator):
    """Every input and every step is changed at random, by about the share `change` of its value."""

    def __init__(self, like: Evaluation, change: float) -> None:
        super().__init__(like.backend, like.proofs)
        self._change, self._rng = change, np.random.default_rng(0)
        self._real: set[int] = set()
        """The nodes that are computed from real inputs, and so are not indices."""
        for node in like.nodes:
            if not is_discrete(node) and (
                node.array is not None or any(id(x) in self._real for x in node.inputs)
            ):
                self._real.add(id(node))

    def read(self, leaf: Description, region: Tile) -> Enclosure:
        found = super().read(leaf, region)
        return found if leaf.array is None else self._changed(leaf, found)

    def finished(self, step: Step, tile: Tile, found: Enclosure) -> Enclosure:
        return self._changed(step.node, found)

    def _changed(self, node: Description, found: Enclosure) -> Enclosure:
        if id(node) not in self._real:
            return Enclosure(found.value)
        noise = self.backend.widen(self._change * self._rng.standard_normal(tuple(found.value.shape)))
        return Enclosure(found.value * (1 + noise))


def size_of_terms(evaluation: Evaluation, tile: Tile, exact: Array) -> Array:
    """How far the flat `exact` values move, for each unit by which their terms are changed. It may be NaN."""
    moved = []
    for change in _CHANGES:
        perturbed = Evaluation(
            evaluation.root, evaluation.arithmetic, evaluator=_Perturbed(evaluation, change)
        )
        moved.append(abs(perturbed.enclose(tile).value.reshape(-1) - exact) / change)
    return evaluation.backend.xp.minimum(*moved)
