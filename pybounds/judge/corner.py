"""A small part of a product or a sum of plain inputs, with its terms at hand, for trying out faults."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pybounds.arithmetic.rounding import round_to
from pybounds.arrays.backend import Backend
from pybounds.arrays.convert import Array, to_numpy
from pybounds.graph import tiles
from pybounds.graph.description import Description, describe
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.evaluator import Evaluation
from pybounds.judge.comparison import Comparison
from pybounds.judge.interval import examine
from pybounds.judge.verdict import Status

_SAMPLE = 16
"""The side of the part."""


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
        parts = _product_parts(root, self.tile) if root.op == "matmul" else _sum_parts(root, self.tile)
        self.a, self.b, self.bias = parts
        self.length = self.a.shape[1]

    @staticmethod
    def applies(root: Description) -> bool:
        plain = all(x.array is not None and x.size and not np.any(x.error) for x in root.inputs)
        if root.op == "sum":
            return plain and root.inputs[0].size // root.size <= 2**18
        return (
            plain
            and root.op == "matmul"
            and min(x.ndim for x in root.inputs[:2]) > 1
            and root.inputs[0].shape[-1] <= 2**18
        )

    def result(self, change: Callable[[Array], Array] = lambda x: x) -> Array:
        return (change(self.a) @ change(self.b)).reshape(-1) + self.bias

    def terms(self) -> Array:
        """One row for each element."""
        return (self.a[:, None, :] * self.b.T[None]).reshape(-1, self.length)

    def would_pass(self, values: Array) -> bool:
        store = self.comparison.store
        stored = round_to(values, store.format) if store.format else values
        return bool(examine(stored, self._enclosure(), store, np).status.max() < Status.MISMATCH)

    def _enclosure(self) -> Enclosure:
        root = self.comparison.root
        dtype = [to_numpy(x.array[(slice(0, 0),) * x.ndim]).dtype for x in root.inputs if x.array is not None]
        if root.op == "sum":
            small = replace(
                root,
                inputs=(describe(self.a.astype(dtype[0])),),
                shape=self.a.shape[:1],
                params={"axis": (1,), "keepdims": False},
            )
        else:
            arrays = [self.a, self.b, self.bias.reshape(len(self.a), -1)][: len(dtype)]
            inputs = tuple(describe(x.astype(kind)) for x, kind in zip(arrays, dtype, strict=True))
            small = replace(root, inputs=inputs, shape=(len(self.a), self.b.shape[1]))
        evaluation = Evaluation(
            small, self.comparison.arithmetic, backend=Backend(), proofs=self.comparison.proofs
        )
        return evaluation.enclose().map(lambda array: array.reshape(-1), np)


def _read(x: Description, region: tuple[slice, ...]) -> Array:
    assert x.array is not None
    return to_numpy(x.array[region]).astype(np.float64)


def _product_parts(root: Description, tile: tiles.Tile) -> tuple[Array, Array, Array]:
    a, b = root.inputs[:2]
    along, extent = slice(0, a.shape[-1]), tiles.extent(tile)
    left = _read(a, (*tiles.unbroadcast(tile[:-2], a.shape[:-2]), tile[-2], along)).reshape(extent[-2], -1)
    right = _read(b, (*tiles.unbroadcast(tile[:-2], b.shape[:-2]), along, tile[-1])).reshape(-1, extent[-1])
    bias = [_read(x, tiles.unbroadcast(tile, x.shape)) for x in root.inputs[2:]] or [0.0]
    return left, right, np.broadcast_to(bias[0], extent).reshape(-1)


def _sum_parts(root: Description, tile: tiles.Tile) -> tuple[Array, Array, Array]:
    x, axes = root.inputs[0], root.params["axis"]
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    parts = dict(zip(range(x.ndim) if root.params["keepdims"] else kept, tile, strict=True))
    region = tuple(slice(None) if axis in axes else parts[axis] for axis in range(x.ndim))
    rows = _read(x, region).transpose([*kept, *axes]).reshape(math.prod(tiles.extent(tile)), -1)
    return rows, np.ones((rows.shape[1], 1)), np.zeros(len(rows))
