"""A small part of a product or a sum of plain inputs, with its terms at hand, for trying out faults."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pybounds.arithmetic.rounding import round_to
from pybounds.arrays.backend import Backend
from pybounds.arrays.convert import Array, to_numpy
from pybounds.graph import tiles
from pybounds.graph.description import Description
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.evaluator import Evaluation
from pybounds.judge.comparison import Comparison
from pybounds.judge.interval import examine
from pybounds.judge.verdict import Status

_SAMPLE = 16
"""The side of the part."""
_LONGEST = 2**18


def _small(root: Description, tile: tiles.Tile) -> Description | None:
    return root.primitive.corner(root, tile) if root.primitive.corner else None


class Corner:
    def __init__(self, comparison: Comparison, at: tuple[int, ...] | None = None) -> None:
        root = comparison.root
        self.comparison = comparison
        starts = at or (0,) * root.ndim
        sides = [1] * (root.ndim - 2) + [_SAMPLE] * min(2, root.ndim)
        self.tile = tuple(
            slice(s, min(s + side, n)) for s, side, n in zip(starts, sides, root.shape, strict=True)
        )
        self.out = to_numpy(comparison.out[self.tile]).astype(np.float64).reshape(-1)
        small = _small(root, self.tile)
        assert small is not None
        self._small = replace(small, arithmetic=root.arithmetic)
        self.a, *rest = (to_numpy(x.array).astype(np.float64) for x in small.inputs)
        self.length = self.a.shape[1]
        self.b = rest[0] if rest else np.ones((self.length, 1))
        self.bias = rest[1].reshape(-1) if rest[1:] else np.zeros(small.size)

    @staticmethod
    def applies(root: Description) -> bool:
        plain = root.inputs and all(
            x.array is not None and x.size and not np.any(x.error) for x in root.inputs
        )
        small = _small(root, (slice(0, 1),) * root.ndim) if plain else None
        return small is not None and small.inputs[0].size <= _LONGEST

    def result(self, change: Callable[[Array], Array] = lambda x: x) -> Array:
        return (change(self.a) @ change(self.b)).reshape(-1) + self.bias

    def alone(self) -> Comparison:
        """This part of the output beside the small spec, whose inputs have the names of the whole's."""
        whole, small = self.comparison, self._small
        named = tuple(
            replace(x, name=own.name) for x, own in zip(small.inputs, whole.root.inputs, strict=True)
        )
        out = to_numpy(whole.out[self.tile]).reshape(small.shape)
        return Comparison(out, replace(small, inputs=named), whole.arithmetic, whole.proofs)

    def would_pass(self, values: Array) -> bool:
        store = self.comparison.store
        stored = round_to(values, store.format) if store.format else values
        return bool(examine(stored, self._enclosure(), store, np).status.max() < Status.MISMATCH)

    def _enclosure(self) -> Enclosure:
        evaluation = Evaluation(
            self._small, self.comparison.arithmetic, backend=Backend(), proofs=self.comparison.proofs
        )
        return evaluation.enclose().map(lambda array: array.reshape(-1), np)
