"""Encloses the sum, the product or a pick among the updates of each element."""

import math
from dataclasses import dataclass

import numpy as np

from pybounds.arrays.convert import Array, to_numpy
from pybounds.graph import tiles
from pybounds.graph.description import Description
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.step import Step
from pybounds.graph.tiles import Shape, Tile
from pybounds.ops.indexing.enclosure import read_indices
from pybounds.ops.scans.enclosure import enclose_products, folded_products, folded_totals
from pybounds.rules.contraction import sum_budget
from pybounds.rules.intervals import between, ends_of
from pybounds.rules.operands import as_read, shared_dtype
from pybounds.rules.specials import unknown
from pybounds.rules.summation import Summation
from pybounds.rules.sums.budget import Measured


def scatter_tile(scatter: Description) -> Shape:
    indexed, updates = len(scatter.inputs) - 2, scatter.inputs[1]
    kept = scatter.shape[indexed:]
    rows = max(scatter.size, updates.size, 1) // max(1, math.prod(kept))
    return (*scatter.shape[:indexed], *tiles.tile_shape(kept, elements=2**20 // max(rows, 1)))


@dataclass(frozen=True)
class _Terms:
    """A tile's own elements and then its updates, a row for each index, with the row that each goes to."""

    step: Step
    rows: Enclosure
    targets: Array
    shape: Shape
    wanted: Tile
    """The tile's own part of the indexed axes, which are read whole."""
    unsure: Array
    """Where an update whose index is too close to call may land."""

    @staticmethod
    def read(step: Step, tile: Tile) -> "_Terms":
        xp, indexed = step.xp, len(step.node.inputs) - 2
        sizes, kept = step.node.shape[:indexed], tile[indexed:]
        leading = step.node.inputs[1].shape[: step.node.inputs[1].ndim - len(kept)]
        indices = [step.input(2 + axis) for axis in range(indexed)]
        at = [
            np.broadcast_to(read_indices(step, x, size), leading).ravel()
            for x, size in zip(indices, sizes, strict=True)
        ]
        unsure = np.zeros(sizes, bool)
        doubts = np.stack(
            [np.broadcast_to(to_numpy(step.array(x.budget)) > 0, leading).ravel() for x in indices]
        )
        for kind in np.unique(doubts[:, doubts.any(axis=0)], axis=1).T:
            these = (kind == doubts.T).all(axis=1)
            unsure[
                tuple(slice(None) if open_ else each[these] for open_, each in zip(kind, at, strict=True))
            ] = True
        width = math.prod(tiles.extent(kept))
        parts = [
            as_read(step, index, step.input(index, region)).map(lambda x: xp.reshape(x, (-1, width)), xp)
            for index, region in enumerate([(*tiles.whole(sizes), *kept), (*tiles.whole(leading), *kept)])
        ]
        budgets = [xp.zeros_like(part.value) + part.budget for part in parts]
        exact = all(part.exact for part in parts)
        rows = Enclosure(xp.concat([part.value for part in parts]), 0.0 if exact else xp.concat(budgets))
        targets = np.concatenate([np.arange(unsure.size), np.ravel_multi_index(at, sizes)])
        return _Terms(step, rows, targets, sizes + tiles.extent(kept), tile[:indexed], unsure)

    def fold(self, combine: np.ufunc, rows: Array) -> Array:
        """`rows` combined by target, where the step computes."""
        rows, count = to_numpy(rows).astype(np.float64), self.unsure.size
        result = rows[:count].copy()
        combine.at(result, self.targets[count:], rows[count:])
        return self.step.array(result)

    def finished(self, found: Enclosure) -> Enclosure:
        step = self.step
        unsure = step.backend.fetch(self.unsure.reshape(-1, 1))
        return unknown(step, found, unsure).map(
            lambda x: step.xp.reshape(x, self.shape)[self.wanted], step.xp
        )


def enclose_sum(step: Step, tile: Tile) -> Enclosure:
    terms = _Terms.read(step, tile)
    most, dtype = int(np.bincount(terms.targets).max()), shared_dtype(*step.node.inputs[:2])
    found = Measured(
        step, Summation.of(step.kernel), folded_totals(step, terms.rows, dtype, most, terms.fold)
    )
    return terms.finished(found.enclosure(found.totals.value, sum_budget(found, dtype)))


def enclose_product(step: Step, tile: Tile) -> Enclosure:
    terms = _Terms.read(step, tile)
    multiplications = step.array(np.bincount(terms.targets)[:, None] - 1)
    return terms.finished(
        enclose_products(step, folded_products(step, terms.rows, terms.fold), multiplications)
    )


def enclose_pick(step: Step, tile: Tile) -> Enclosure:
    terms = _Terms.read(step, tile)
    x, count = ends_of(step, terms.rows), terms.unsure.size
    if step.params["keep"] != "any":
        combine = np.maximum if step.params["keep"] == "max" else np.minimum
        lost = terms.fold(np.add, (x.low == -math.inf) & (x.high == math.inf)) > 0
        found = between(step, *(terms.fold(combine, part) for part in (x.value, x.low, x.high)))
        return terms.finished(unknown(step, found, lost))
    last = np.arange(count)
    np.maximum.at(last, terms.targets[count:], np.arange(count, len(terms.targets)))
    # An element that is written takes no part, so its last update stands in for it.
    written = np.concatenate([last, np.arange(count, len(terms.targets))])
    bottom, top = terms.fold(np.minimum, x.low[written]), terms.fold(np.maximum, x.high[written])
    mixed = step.xp.isnan(top) & (terms.fold(np.add, ~np.isnan(x.low[written])) > 0)
    return terms.finished(unknown(step, between(step, x.value[last], bottom, top), mixed))
