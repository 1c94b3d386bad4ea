"""The float64 reference of attention's gradients, with the sums over its terms that the theorems take."""

import math
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

from pybounds.arrays.convert import Array
from pybounds.graph import tiles
from pybounds.graph.description import Description
from pybounds.graph.step import Step, grown
from pybounds.graph.tiles import Shape, Tile, overlap, within
from pybounds.ops.attention.constants import constants
from pybounds.ops.attention.forward import TILE_ELEMENTS, row_tile
from pybounds.ops.attention.scan import KEYS, read_queries, strips
from pybounds.ops.attention.scores import (
    Block,
    Facts,
    Q,
    Scores,
    V,
    band,
    for_heads,
    not_known,
    pieces,
    queries_of,
    read,
    sizes,
)
from pybounds.ops.attention.upstream import MEANS, read_upstream, row_facts
from pybounds.rules.sums.operand import Operand

_MASK_ROWS = 128


def group_size(node: Description) -> int:
    """How many query heads share a key head."""
    q, k = node.inputs[:2]
    return 1 if q.ndim < 3 or k.shape[-3] == 0 else q.shape[-3] // k.shape[-3]


def _head_tiles(node: Description) -> tuple[Shape, Shape]:
    """So many query heads at a time, and so many key heads: whole groups, or else single heads."""
    q, k = node.inputs[:2]
    if q.ndim < 3:
        return (), ()
    groups = math.prod(row_tile(node)[:-1]) // max(1, group_size(node))
    shared = tiles.tile_shape((*q.shape[:-3], k.shape[-3]), elements=max(1, groups))
    return (*shared[:-1], shared[-1] * group_size(node) if groups else 1), shared


def gradient_tile(node: Description) -> Shape:
    (own, shared), rows, width = _head_tiles(node), row_tile(node)[-1], node.shape[-1]
    if node.params["wrt"] == "q":
        return (*own, rows, width)
    if node.params["wrt"] == "mask":
        rows = min(rows, _MASK_ROWS)
        return (*own, rows, min(width, TILE_ELEMENTS // max(1, rows * math.prod(own))))
    return (*shared, min(node.shape[-2], TILE_ELEMENTS // max(1, width)), width)


def measure(step: Step, tile: Tile) -> tuple[Facts, Facts]:
    """The facts of the rows behind each element, and the sums over its terms, if there are any.

    `value` is the reference, before the gain. `pairs` counts the terms, and `largest` is at least the
    greatest `|dS|` among them. The others are the theorem's variables, as float64 computed them.
    """
    if step.params["wrt"] in ("k", "v"):
        return _over_groups(step, tile)
    heads, rows, sums = tile[:-2], tile[-2], Facts()
    if step.params["wrt"] == "mask":
        sums = _Terms(step, heads, rows, tile[-1]).each()
    else:
        for keys in pieces(band(step, rows), KEYS):
            _add(step, sums, rows, _Terms(step, heads, rows, keys).for_rows())
    return row_facts(step, heads, rows), _with_size(sums)


def _with_size(sums: Facts) -> Facts:
    return sums | {"size": abs(sums["value"])} if sums else sums


def _over_groups(step: Step, tile: Tile) -> tuple[Facts, Facts]:
    """The greatest of each fact over all the rows of a group, and the sums over those rows."""
    xp, keys, q, group = step.xp, tile[-2], step.node.inputs[Q], group_size(step.node)
    *own, length = grown((*_head_tiles(step.node)[0], row_tile(step.node)[-1]), q.shape[:-1], step.device)
    runs, seeing = [tile[:-2]], queries_of(step, keys)
    if own:
        whole = slice(tile[-3].start * group, tile[-3].stop * group)
        split = own[-1] < group == whole.stop - whole.start
        runs = [(*tile[:-3], part) for part in (pieces(whole, own[-1]) if split else [whole])]

    def by_group(x: Array) -> Array:
        return xp.reshape(x, (*tiles.extent(tile[:-2]), -1, *x.shape[-2:]))

    facts, sums = dict.fromkeys(("bad_scores", "bad_values", "bad_grad"), step.array(0.0)), Facts()
    for heads in runs if q.size else ():
        each = Facts()
        for rows in pieces(slice(0, q.shape[-2]), length):
            for name, found in (row_facts(step, heads, rows) | _bad_columns(step, heads, rows)).items():
                greatest = xp.max(by_group(abs(found)), axis=(-3, -2))[..., None, :]
                facts[name] = xp.maximum(facts[name], greatest) if name in facts else greatest
            if max(rows.start, seeing.start) < min(rows.stop, seeing.stop):
                _add(step, each, keys, _Terms(step, heads, rows, keys).for_keys())
        for name, found in _with_size(each).items():
            total = xp.sum(by_group(found), axis=-3) if group > 1 else found
            sums[name] = sums[name] + total if name in sums else total
    return facts, sums


def _bad_columns(step: Step, heads: Tile, rows: slice) -> Facts:
    """An upstream gradient that is not finite spoils only its own column of dV."""
    if step.params["wrt"] != "v" or not (grad := read_upstream(step, heads, rows)).special:
        return {}
    return {"bad_grad": step.xp.astype(not_known(step, grad), step.xp.float64)}


def _add(step: Step, sums: Facts, whole: slice, parts: Iterable[tuple[slice, Facts]]) -> None:
    """Adds each part to its own stretch of the rows or the keys."""
    xp = step.xp
    for stretch, part in parts:
        for name, found in part.items():
            if name not in sums:
                shape = (*part["value"].shape[:-2], whole.stop - whole.start, found.shape[-1])
                sums[name] = xp.zeros(shape, dtype=xp.float64, device=step.device)
            sums[name][..., stretch.start - whole.start : stretch.stop - whole.start, :] += found


class _Terms:
    """The terms that pair some rows with some keys. Their sums are for each query head."""

    def __init__(self, step: Step, heads: Tile, rows: slice, keys: slice) -> None:
        self.step, self.xp, self.heads, self.rows, self.keys = step, step.xp, heads, rows, keys
        self.wrt, self.facts = step.params["wrt"], row_facts(step, heads, rows)
        self.scores = Scores(step, read_queries(step, heads, rows), heads, rows, keys)
        self.grad = read_upstream(step, heads, rows)

    def for_rows(self) -> Iterator[tuple[slice, Facts]]:
        """For dQ, a strip of the rows at a time."""
        for rows in strips(self.step, self.rows, (*self.heads, self.keys)):
            (keys,) = overlap((band(self.step, rows),), (self.keys,))
            if keys.start < keys.stop:
                r, c = self._places(rows, keys)
                block, matrices = self._matrices(rows, keys)
                sums = self._sums(block, matrices, c, -1)
                sums["weight"] = block.scores @ self._size[c]
                yield rows, sums | {name: sums["weight"] * self.facts[name][r] for name in MEANS}

    def for_keys(self) -> Iterator[tuple[slice, Facts]]:
        """For dK or dV, a strip of the keys at a time."""
        size, means = self._size, () if self.wrt == "v" else MEANS
        joined = self.xp.concat([size, *(size * self.facts[name] for name in means)], axis=-1)
        for keys in strips(self.step, self.keys, (*self.heads, self.rows)):
            (rows,) = overlap((queries_of(self.step, keys),), (self.rows,))
            if rows.start < rows.stop:
                r, _ = self._places(rows, keys)
                block, matrices = self._matrices(rows, keys)
                sums, weighted = self._sums(block, matrices, r, -2), block.scores.mT @ joined[r]
                for at, name in enumerate(("weight", *means)):
                    sums[name] = weighted[..., at * size.shape[-1] : (at + 1) * size.shape[-1]]
                yield keys, sums

    def each(self) -> Facts:
        """For the mask's gradient, whose every element is one term with a factor of one."""
        xp = self.xp
        block, matrices = self._matrices(self.rows, self.keys)
        seen = xp.ones_like(block.scores) * (1.0 if block.seen is None else block.seen)
        means = {name: block.scores * self.facts[name] for name in MEANS}
        counts = {"pairs": seen, "factor_sum": seen}
        return matrices | means | counts | {"weight": block.scores, "largest": matrices["spread"]}

    def _places(self, rows: slice, keys: slice) -> tuple[Any, Any]:
        r, c = within((rows, keys), (self.rows, self.keys))
        return (..., r, slice(None)), (..., c, slice(None))

    @cached_property
    def _factor(self) -> Operand:
        """What multiplies each term of dQ, dK or dV."""
        return {"q": self.scores.k, "k": self.scores.q, "v": self.grad}[self.wrt]

    @cached_property
    def _size(self) -> Array:
        return sizes(self._factor, self.xp)

    @cached_property
    def _values(self) -> Operand:
        return read(self.step, V, for_heads(self.step, V, self.heads, self.keys), constants(self.step).sums)

    @cached_property
    def _errors(self) -> tuple[Array, Array]:
        """Their product is at least what the inputs' errors change `dP` by."""
        xp, grad, v = self.xp, self.grad, self._values
        left, right = [grad.error(xp), sizes(grad, xp)], [sizes(v, xp), v.error(xp)]
        return xp.concat(left, axis=-1), xp.concat(right, axis=-1)

    def _matrices(self, rows: slice, keys: slice) -> tuple[Block, Facts]:
        """A block whose scores have become probabilities, and what each term has apart from its factor."""
        xp, (r, c) = self.xp, self._places(rows, keys)
        block = self.scores.block(rows, keys, measured=False)
        p = block.scores
        p -= self.facts["lse"][r]
        xp.exp(p, out=p)
        if self.wrt == "v":
            return block, {"value": p}
        moved = None
        if self.step.params["upstream"] == "lse":
            value = p * self.grad.value[r]
            moved = None if self.grad.finite.exact else self.grad.error(xp)[r]
        else:
            value = self.grad.value[r] @ self._values.value[c].mT
            value -= self.facts["correction"][r]
            value *= p
            if "moved" in self.facts:
                moved = self._errors[0][r] @ self._errors[1][c].mT + self.facts["moved"][r]
        matrices = {"value": value, "spread": abs(value)}
        if moved is not None:
            matrices["input_error"] = p * moved
            matrices["spread"] += matrices["input_error"]
        if block.levels is not None and self.wrt != "mask":
            value *= 1 - block.levels * block.levels
        return block, matrices

    def _sums(self, block: Block, matrices: Facts, part: Any, axis: int) -> Facts:
        """The sums along `axis`, of terms whose factors are that `part` of `factor`."""
        xp, factor, size = self.xp, self._factor, self._size[part]

        def turned(x: Array) -> Array:
            return x if axis == -1 else x.mT

        sums = {
            name: turned(matrix) @ (factor.value[part] if name == "value" else size)
            for name, matrix in matrices.items()
        }
        spread = turned(matrices.get("spread", block.scores))
        if not factor.finite.exact:
            sums["input_error"] = sums.get("input_error", 0) + spread @ factor.error(xp)[part]
        if "spread" in matrices:
            sums["largest"] = xp.max(spread, axis=-1, keepdims=True)
        sums["pairs"] = turned(block.count(axis, xp))
        # A sum over more terms is an upper bound, but it would not show that all the factors are zero.
        if block.seen is not None and factor.has_zeros:
            return sums | {"factor_sum": turned(xp.astype(block.seen, xp.float64)) @ size}
        return sums | {"factor_sum": xp.sum(size, axis=-2, keepdims=True) * sums["pairs"].clip(None, 1)}
