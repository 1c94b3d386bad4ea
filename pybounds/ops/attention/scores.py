"""Blocks of scores in float64, with what the rules need to know of their size."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pybounds.arrays.convert import Array, Values
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.passes import stored_dtype
from pybounds.graph.step import Step
from pybounds.graph.tiles import Tile, along, extent, replaced, within
from pybounds.ops.attention.constants import constants
from pybounds.rules.summation import Summation
from pybounds.rules.sums.operand import Operand, read_factor

Q, K, V, MASK = range(4)
"""The places of a node's inputs."""

Facts = dict[str, Values]
"""Arrays with one row for each query."""

_WHOLE = (..., slice(None), slice(None))
_NEGLIGIBLE = 2.0**-12
"""A score error below this is not worth another product to narrow it."""


def pieces(whole: slice, size: int) -> Iterator[slice]:
    return (slice(start, min(start + size, whole.stop)) for start in range(whole.start, whole.stop, size))


def position(params: Any, queries: int, keys: int) -> int:
    """The key at which the first query stands."""
    return keys - queries if params["align"] == "bottom_right" else 0


def band(step: Step, rows: slice) -> slice:
    """The keys that `causal` and `window` show to any of `rows`."""
    params, (queries, keys) = step.params, (x.shape[-2] for x in step.node.inputs[:2])
    if not params["causal"]:
        return slice(0, keys)
    first = position(params, queries, keys)
    stop = max(0, min(keys, rows.stop + first))
    start = 0 if params["window"] is None else max(0, rows.start + first - params["window"] + 1)
    return slice(min(start, stop), stop)


def queries_of(step: Step, keys: slice) -> slice:
    """The rows to which `causal` and `window` show any of `keys`."""
    params, (queries, length) = step.params, (x.shape[-2] for x in step.node.inputs[:2])
    if not params["causal"]:
        return slice(0, queries)
    first = position(params, queries, length)
    stop = queries if params["window"] is None else min(queries, keys.stop - 1 - first + params["window"])
    return slice(max(0, min(keys.start - first, stop)), max(0, stop))


def for_heads(step: Step, index: int, heads: Tile, keys: slice) -> Enclosure:
    """Some keys or values, arranged so that they broadcast against the query `heads`."""
    own, shared = step.node.inputs[Q].shape, step.node.inputs[index].shape
    picks = [[i * shared[a] // own[a] for i in range(part.start, part.stop)] for a, part in enumerate(heads)]
    found = step.input(index, (*(slice(p[0], p[-1] + 1) for p in picks), keys, slice(0, shared[-1])))
    for axis, picked in enumerate(picks):
        if 1 < picked[-1] - picked[0] + 1 < len(picked):
            places = step.xp.asarray([i - picked[0] for i in picked], device=step.device)
            found = found.map(lambda x, a=axis, p=places: step.xp.take(x, p, axis=a), step.xp)  # type: ignore[misc]
    return found


def read(step: Step, index: int, x: Enclosure, summation: Summation) -> Operand:
    return read_factor(step, x, summation, stored_dtype(step.node.inputs[index]))


def sizes(operand: Operand, xp: Any) -> Array:
    return xp.astype(operand.sizes, xp.float64, copy=False)


def unbounded(step: Step, x: Enclosure) -> Array:
    return step.xp.broadcast_to(step.array(x.budget) == math.inf, x.value.shape)


def not_known(step: Step, x: Operand) -> Array:
    """Where an operand is not finite, or has no bound."""
    return ~step.xp.isfinite(x.held.value) | unbounded(step, x.held)


@dataclass(frozen=True)
class Block:
    scores: Array
    """`-inf` where a key is not seen. The caller may change it in place."""
    seen: Array | None
    """None if every key is."""
    edge: tuple[Any, ...]
    """Indexes a part of the block, outside which every key is seen."""
    levels: Array | None
    """The `tanh` of a soft cap."""
    facts: Facts
    """For each row, the greatest of each quantity over the keys that it sees."""

    def count(self, axis: int, xp: Any) -> Array:
        """How many keys each row sees, for an `axis` of -1, or how many rows see each key, for -2."""
        found = xp.full_like(self.scores[along(axis, slice(1))], self.scores.shape[axis])
        if self.seen is not None:
            part = replaced(self.edge, axis, slice(None))
            found[part] -= xp.count_nonzero(~self.seen[self.edge], axis=axis, keepdims=True)
        return found


class Scores:
    """The scores of some queries against some keys. An input that is not finite is flagged, and zeroed."""

    def __init__(self, step: Step, queries: Operand, heads: Tile, rows: slice, keys: slice) -> None:
        self.step, self.xp, self.heads, self.rows, self.keys = step, step.xp, heads, rows, keys
        self.kernel = constants(step)
        self.q, self.k = queries, read(step, K, for_heads(step, K, heads, keys), self.kernel.products)
        self._scaled = queries.value * step.params["scale"]

    @cached_property
    def _sizes(self) -> tuple[Array, Array]:
        return sizes(self.q, self.xp), sizes(self.k, self.xp)

    @cached_property
    def _coarse(self) -> Facts:
        """From the largest `|k|` in each dimension."""
        xp, (q, k) = self.xp, self._sizes
        largest, used = xp.max(k, axis=-2, keepdims=True).mT, xp.astype(q > 0, xp.float64)
        return {
            "terms": xp.sum(used, axis=-1, keepdims=True),
            "operand_sum": xp.sum(q, axis=-1, keepdims=True) + used @ largest,
            "magnitude": q @ largest,
        }

    @cached_property
    def _inexact(self) -> bool:
        return not (self.q.finite.exact and self.k.finite.exact)

    @cached_property
    def _needs_magnitudes(self) -> bool:
        """Whether the coarse bound on `Σ|q||k|` would cost much."""
        rounding = float(max(self.kernel.products.acc.u, self.kernel.products.cut))
        most = float(self.xp.max(self._coarse["magnitude"] * self._coarse["terms"]))
        cost = most * rounding * abs(self.step.params["scale"])
        return self._inexact or bool(self.kernel.inner) or not cost < _NEGLIGIBLE

    def block(self, rows: slice, keys: slice, *, measured: bool = True) -> Block:
        """Unless it is `measured`, its facts are not to be used."""
        xp, params = self.xp, self.step.params
        r, c = ((..., part, slice(None)) for part in within((rows, keys), (self.rows, self.keys)))
        scores, levels = self._scaled[r] @ self.k.value[c].mT, None
        if cap := params["softcap"]:
            scores = cap * (levels := xp.tanh(scores / cap))
        facts: Facts = {}
        seen, edge = self._in_band(rows, keys)
        if params["masked"]:
            (scores, seen), edge = self._masked(scores, seen, rows, keys, facts), _WHOLE
        if seen is not None:
            scores[edge] = xp.where(seen[edge], scores[edge], -math.inf)
        if measured:
            self._measure(facts, r, c, seen)
        return Block(scores, seen, edge, levels, facts)

    def _measure(self, facts: Facts, r: Any, c: Any, seen: Array | None) -> None:
        xp, (q, k) = self.xp, self._sizes
        facts |= {name: found[r] for name, found in self._coarse.items()}
        if self._needs_magnitudes:
            facts["magnitude"] = self._greatest(q[r] @ k[c].mT, seen)
        if self._inexact:
            moved = self._errors[Q][r] @ k[c].mT + q[r] @ self._errors[K][c].mT
            facts["input_error"] = self._greatest(moved, seen)
        for operand, part, turned in ((self.q, r, False), (self.k, c, True)):
            if operand.special:
                held = operand.held
                value, vague = held.value[part], unbounded(self.step, held)[part]
                for name, found in (("nan", xp.isnan(value) & ~vague), ("unknown", xp.isinf(value) | vague)):
                    flags = xp.any(found, axis=-1, keepdims=True)
                    self._flag(facts, name, flags.mT if turned else flags, seen)

    @cached_property
    def _errors(self) -> tuple[Array, Array]:
        return self.q.error(self.xp), self.k.error(self.xp)

    def _in_band(self, rows: slice, keys: slice) -> tuple[Array | None, tuple[Any, ...]]:
        """Which keys `causal` and `window` show, and the part of the block in which they hide any."""
        step, xp, window = self.step, self.xp, self.step.params["window"]
        first = position(step.params, *(x.shape[-2] for x in step.node.inputs[:2]))
        late = step.params["causal"] and keys.stop - 1 > rows.start + first
        early = window is not None and keys.start <= rows.stop - 1 + first - window
        if not (late or early):
            return None, _WHOLE
        # Keys that come too late fill the upper right corner.
        corner = (
            slice(rows.start, min(rows.stop, keys.stop - 1 - first)),
            slice(max(keys.start, rows.start + first + 1), keys.stop),
        )
        some, near = (rows, keys) if early else corner
        own = xp.arange(some.start + first, some.stop + first, device=step.device)[:, None]
        places = xp.arange(near.start, near.stop, device=step.device)
        seen = xp.ones(extent((rows, keys)), dtype=xp.bool, device=step.device)
        edge = (..., *within((some, near), (rows, keys)))
        seen[edge] = (places <= own) & (places > own - window) if early else places <= own
        return seen, edge

    def _masked(
        self, scores: Array, seen: Array | None, rows: slice, keys: slice, facts: Facts
    ) -> tuple[Array, Array | None]:
        step, xp = self.step, self.xp
        mask = step.operand(MASK, (*self.heads, rows, keys))
        value = xp.reshape(mask.value, (1,) * (2 - mask.value.ndim) + tuple(mask.value.shape))
        budget = step.array(mask.budget)
        if step.node.inputs[MASK].dtype == "bool":
            if not mask.exact:
                self._flag(facts, "unknown", xp.broadcast_to(budget > 0, value.shape), seen)
            return scores, self._and(seen, value != 0, scores)
        if not mask.exact:
            self._flag(facts, "unknown", xp.broadcast_to(budget == math.inf, value.shape), seen)
        finite = xp.isfinite(value)
        if not xp.all(finite):
            self._flag(facts, "nan", xp.isnan(value) & (budget < math.inf), seen)
            self._flag(facts, "unknown", value == math.inf, seen)
            seen, value = self._and(seen, value != -math.inf, scores), xp.where(finite, value, 0.0)
        size = abs(value)
        facts["mask_size"] = self._greatest(size, seen)
        if not mask.exact:
            facts["mask_slope"] = self._greatest(xp.where(size > 1, budget / size, 0.0), seen)
            facts["mask_error"] = self._greatest(xp.where(size > 1, 0.0, budget), seen)
        return scores + value, seen

    def _and(self, seen: Array | None, shown: Array, scores: Array) -> Array:
        both = shown if seen is None else seen & shown
        return self.xp.broadcast_to(both, (*both.shape[:-2], *scores.shape[-2:]))

    def _greatest(self, values: Array, seen: Array | None) -> Array:
        return self.xp.max(
            values if seen is None else self.xp.where(seen, values, 0.0), axis=-1, keepdims=True
        )

    def _flag(self, facts: Facts, name: str, where: Array, seen: Array | None) -> None:
        found = self._greatest(self.xp.astype(where, self.xp.float64), seen)
        facts[name] = self.xp.maximum(facts[name], found) if name in facts else found
