"""A factor of a product, seen as the vectors that its sums run along."""

import math

import numpy as np

from pybounds.arrays.convert import Array
from pybounds.graph.description import Description
from pybounds.rules.draws import Rng


class Factor:
    """`count` vectors of `length` terms: a matrix's rows or columns, or a filter's channels and taps."""

    def __init__(self, product: Description, at: int) -> None:
        summed = product.traits.flow.summed
        assert summed is not None
        self.product, self.at, self.shape, axes = product, at, product.inputs[at].shape, summed(product, at)
        self._order = [*(axis for axis in range(len(self.shape)) if axis not in axes), *axes]
        self._window = [self.shape[axis] for axis in axes[1:]]
        self.length = math.prod(self.shape[axis] for axis in axes)
        self.count = math.prod(self.shape) // max(1, self.length)

    def vectors(self, values: Array) -> Array:
        return np.broadcast_to(values, self.shape).transpose(self._order).reshape(self.count, self.length)

    def from_vectors(self, vectors: Array) -> Array:
        return vectors.reshape([self.shape[axis] for axis in self._order]).transpose(np.argsort(self._order))

    def one_each(self, terms: Array, values: Array | float = 1.0) -> Array:
        """Each vector is zero, but for one term."""
        vectors = np.zeros((self.count, self.length))
        vectors[np.arange(self.count), terms] = values
        return self.from_vectors(vectors)

    def spread(self, rng: Rng, turn: int = 0) -> Array:
        """A term for each vector. They differ while they can, and the next `turn` takes the next ones."""
        return rng.permutation(self.length)[(np.arange(self.count) + turn * self.count) % self.length]

    def selecting(self, rng: Rng, turn: int = 0) -> Array:
        """As `spread`, but at a window's centre if that alone passes on every position."""
        rank, other = len(self._window), self.product.inputs[1 - self.at]
        if not rank or self.product.shape[-rank:] != other.shape[-rank:]:
            return self.spread(rng, turn)
        taps = math.prod(self._window)
        channels = rng.permutation(self.length // taps)
        centre = np.ravel_multi_index([(size - 1) // 2 for size in self._window], self._window)
        return channels[(np.arange(self.count) + turn * self.count) % len(channels)] * taps + centre

    def share(self, rng: Rng, turn: int, turns: int) -> Array:
        """A mask that keeps one term in `turns` of each vector, and every term in some turn."""
        groups = (rng.permutation(self.length) % turns).astype(np.int16)
        return self.from_vectors(groups == ((np.arange(self.count) + turn) % turns).astype(np.int16)[:, None])

    @property
    def is_matrix(self) -> bool:
        """Whether the product pairs each of these vectors with each of the other factor's."""
        return (
            self.product.traits.flow.matrix
            and len(self.shape) <= 2
            and self.product.inputs[1 - self.at].ndim > 0
        )

    def behind(self, part: Array) -> Array | None:
        """The vectors that give a part of a matrix product's result, as a mask, if they give no other."""
        if not self.is_matrix or (given := self.results(part).any(0)).all():
            return None
        return self.from_vectors(np.broadcast_to(np.reshape(given, (-1, 1)), (self.count, self.length)))

    def results(self, values: Array) -> Array:
        """A matrix product's result, with a column for each of these vectors."""
        if self.at == 0 and len(self.shape) == 2 and self.product.inputs[1].ndim > 1:
            values = values.swapaxes(-1, -2)
        return values.reshape(-1, self.count)
