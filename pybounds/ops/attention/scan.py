"""The float64 reference: attention's own recurrence, over blocks that fit a cache."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from pybounds.arrays.convert import Array
from pybounds.arrays.reads import on_host
from pybounds.graph.step import Step
from pybounds.graph.tiles import Tile, extent, overlap, within
from pybounds.ops.attention.constants import constants
from pybounds.ops.attention.scores import (
    Block,
    Facts,
    Q,
    Scores,
    V,
    band,
    for_heads,
    pieces,
    read,
    sizes,
    unbounded,
)
from pybounds.rules.sums.operand import Operand

KEYS = 4096
"""The most keys that are held at once."""
_BLOCK_ELEMENTS, _DEVICE_BLOCK_ELEMENTS, _LEAST_ROWS = 2**17, 2**23, 64

_WEIGHTED = ("total", "value", "size", "error", "rising", "falling", "net")
_COUNTED = ("keys", "value_sum")


def scan(step: Step, heads: Tile, rows: slice) -> Facts:
    """What is known of each row: the facts of its scores, and these.

    `top` is its greatest score and `keys` the number that it sees. `total` is `Σ exp(score - top)`. The same
    weights go over `v` for `value`, `|v|` for `size` and v's budget for `error`; `lead` is
    at most the `|v|` of the top key, and `value_sum` at least `Σ|v|`.
    """
    return dict(step.jointly((*heads, rows), lambda: scan_keys(step, heads, rows), ignores_underflow))


def ignores_underflow(facts: Facts) -> bool:
    return not facts.keys() & {"input_error", "error", "mask_error", "moved"}


def read_queries(step: Step, heads: Tile, rows: slice) -> Operand:
    width = step.node.inputs[Q].shape[-1]
    return read(step, Q, step.input(Q, (*heads, rows, slice(0, width))), constants(step).products)


def strips(step: Step, whole: slice, across: Tile) -> Iterator[slice]:
    """Pieces of the rows, or of the keys, each of which makes a block with the extents `across`."""
    elements = _BLOCK_ELEMENTS if step.device is None else _DEVICE_BLOCK_ELEMENTS
    return pieces(whole, max(_LEAST_ROWS, elements // max(1, math.prod(extent(across)))))


def scan_keys(step: Step, heads: Tile, rows: slice, grad: Operand | None = None) -> Facts:
    """`scan`, for one step. With the output's gradient, there are these facts of `dP = grad · v` too.

    `net` is the weights' sum over `|dP|`, and `peak` the greatest `|dP|`. At least the greatest
    `|grad| · |v|` is `reach`, and at least the most that the inputs' errors change `dP` is `moved`.
    """
    xp, queries = step.xp, read_queries(step, heads, rows)
    facts = _nothing(step, heads, rows)
    for number, keys in enumerate(pieces(band(step, rows), KEYS)):
        scores = Scores(step, queries, heads, rows, keys)
        columns = _Columns(step, heads, keys)
        parts = []
        for some in strips(step, rows, (*heads, keys)):
            (shown,) = overlap((band(step, some),), (keys,))
            part = _nothing(step, heads, some)
            if shown.start < shown.stop:
                block, (r, c) = scores.block(some, shown), within((some, shown), (rows, keys))
                part |= _weigh(block, columns, c, xp)
                if grad:
                    dp = grad.value[..., r, :] @ columns.operand.value[..., c, :].mT
                    xp.abs(dp, out=dp)
                    part["net"] = xp.linalg.vecdot(block.scores, dp)[..., None]
                    part["peak"] = xp.max(dp, axis=-1, keepdims=True)
            parts.append(part)
        found = _stacked(parts, xp) | (_reaches(grad, columns.operand, xp) if grad else {})
        facts = _merged(facts, found, xp) if number else found
    return facts


def _reaches(grad: Operand, v: Operand, xp: Any) -> Facts:
    def largest(x: Array) -> Array:
        return xp.max(x, axis=-2, keepdims=True).mT

    own, values = sizes(grad, xp), largest(sizes(v, xp))
    if grad.finite.exact and v.finite.exact:
        return {"reach": own @ values}
    return {"reach": own @ values, "moved": grad.error(xp) @ values + own @ largest(v.error(xp))}


class _Columns:
    """The values of some keys, and the other columns that the weights are summed over."""

    def __init__(self, step: Step, heads: Tile, keys: slice) -> None:
        xp = step.xp
        self.operand = v = read(step, V, for_heads(step, V, heads, keys), constants(step).sums)
        self.has_zeros, self.least = v.has_zeros, abs(v.value)
        self.weighted = {"value": v.value, "size": self.least}
        self.flags: Facts = {}
        if not v.finite.exact:
            error = v.error(xp)
            self.weighted |= {"size": self.least + error, "error": error}
            self.least = (self.least - error).clip(0, None)
        if v.special:
            vague = unbounded(step, v.held)
            held = xp.where(vague, 0.0, v.held.value)
            signs = {"rising": held == math.inf, "falling": held == -math.inf}
            flags = {"nan_value": xp.isnan(held), "unknown_value": vague | xp.isinf(held)}
            self.weighted |= {name: xp.astype(found, xp.float64) for name, found in signs.items()}
            self.flags = {name: xp.astype(found, xp.float64) for name, found in flags.items()}
        self.joined = xp.concat(list(self.weighted.values()), axis=-1)


def _nothing(step: Step, heads: Tile, rows: slice) -> Facts:
    zeros = step.xp.zeros((*extent((*heads, rows)), 1), dtype=step.xp.float64, device=step.device)
    return {"top": zeros - math.inf, "total": zeros, "keys": zeros}


def _weigh(block: Block, columns: _Columns, keys: slice, xp: Any) -> Facts:
    """The block's scores become its weights."""
    weights, seen = block.scores, block.seen
    top = xp.max(weights, axis=-1, keepdims=True)
    weights -= xp.where(top > -math.inf, top, 0.0)
    xp.exp(weights, out=weights)
    total = xp.sum(weights, axis=-1, keepdims=True)
    facts = block.facts | {"top": top, "total": total, "keys": block.count(-1, xp)}
    sums, width = weights @ columns.joined[..., keys, :], columns.least.shape[-1]
    facts |= {name: sums[..., i * width : (i + 1) * width] for i, name in enumerate(columns.weighted)}
    # The top key's value is of use only where that key has half of the weight.
    if not on_host(total) or xp.any(total < 2):
        facts["lead"] = _rows(columns.least[..., keys, :], xp.argmax(weights, axis=-1, keepdims=True), xp)

    def over_seen(x: Array, exactly: bool) -> Array:
        if seen is None or not exactly:
            return xp.sum(x[..., keys, :], axis=-2, keepdims=True)
        return xp.astype(seen, xp.float64) @ x[..., keys, :]

    # A sum over more keys is an upper bound, but it would not show that a row sees only zeros.
    facts["value_sum"] = over_seen(
        columns.weighted["size"], columns.has_zeros or seen is None or seen.ndim > 2
    )
    return facts | {name: over_seen(flags, True) for name, flags in columns.flags.items()}


def _rows(x: Array, places: Array, xp: Any) -> Array:
    """Row `places[..., i, 0]` of each matrix, for every `i`."""
    count, length = math.prod(x.shape[:-2]), x.shape[-2]
    starts = xp.reshape(xp.arange(count, device=getattr(x, "device", None)) * length, (*x.shape[:-2], 1))
    return xp.reshape(x, (count * length, x.shape[-1]))[starts + places[..., 0]]


def _stacked(parts: Sequence[Facts], xp: Any) -> Facts:
    """The rows of `parts`, one after another. What a part lacks is zero."""
    widths = {name: found.shape[-1] for part in parts for name, found in part.items()}

    def filled(part: Facts, name: str) -> Array:
        found = part[name] if name in part else xp.zeros_like(part["keys"])
        return xp.broadcast_to(found, (*part["keys"].shape[:-1], widths[name]))

    return {name: xp.concat([filled(part, name) for part in parts], axis=-2) for name in widths}


def _merged(a: Facts, b: Facts, xp: Any) -> Facts:
    """The same rows, over the keys of both."""
    top, zero = xp.maximum(a["top"], b["top"]), xp.zeros_like(a["keys"])
    first, second = (xp.exp(part["top"] - xp.where(top > -math.inf, top, 0.0)) for part in (a, b))
    merged = {}
    for name in a.keys() | b.keys():
        x, y = a.get(name, zero), b.get(name, zero)
        if name in _WEIGHTED:
            merged[name] = first * x + second * y
        elif name == "lead":
            merged[name] = xp.where(a["top"] < b["top"], y, x)
        else:
            merged[name] = x + y if name in _COUNTED else xp.maximum(x, y)
    return merged
