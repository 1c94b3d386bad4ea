"""What attention must give where its inputs are not finite, or where a query sees no key."""

import math

from pybounds.arrays.convert import Array
from pybounds.graph import tiles
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.step import Step
from pybounds.graph.tiles import Tile
from pybounds.ops.attention.constants import constants
from pybounds.ops.attention.scan import KEYS
from pybounds.ops.attention.scores import Facts, K, Q, V, for_heads, pieces
from pybounds.rules.specials import exactly, may_overflow

_MASKED_ROWS = {"zero": 0.0, "nan": math.nan, "any": None}


def _set(step: Step, found: Enclosure, where: Array, value: float | None) -> Enclosure:
    """`value` is required `where` the mask is set; None says that nothing is known."""
    return exactly(step, found, where, value or 0.0, sure=value is not None)


def row_specials(step: Step, found: Enclosure, facts: Facts, empty: float | None) -> Enclosure:
    """`empty` is what a row with no key gives."""
    found = _set(step, found, ~step.xp.isfinite(facts["top"]), None)
    found = _set(step, found, facts["keys"] == 0, empty)
    for name, value in (("unknown", None), ("nan", math.nan)):
        if name in facts:
            found = _set(step, found, facts[name] > 0, value)
    return found


def output_specials(step: Step, found: Enclosure, facts: Facts) -> Enclosure:
    xp = step.xp
    found = _set(step, found, ~xp.isfinite(found.value), None)
    if "nan_value" in facts:
        # An infinity whose weight may underflow can give a NaN, or be skipped.
        least = max(rounder.format.min_normal for rounder in constants(step).probabilities) * facts["total"]
        bounded = step.array(found.budget) < math.inf
        found = _set(step, found, facts["unknown_value"] > 0, None)
        for name, sign in (("rising", 1), ("falling", -1)):
            infinite = bounded & (facts[name] > least)
            found = may_overflow(step, exactly(step, found, infinite, sign * math.inf), infinite)
        found = _set(step, found, facts["nan_value"] > 0, math.nan)
    return row_specials(step, found, facts, _MASKED_ROWS[step.params["masked_row"]])


def hidden_hazards(step: Step, heads: Tile, rows: slice, *, values: bool) -> Array | None:
    """Where a score may overflow before it is scaled, or a key that is not seen may spoil the result.

    A kernel may add `-inf` to a masked score and multiply a masked value by zero, so a NaN or an infinity in
    either can spread.
    """
    xp, kernel = step.xp, constants(step)
    q = step.input(Q, (*heads, rows, slice(0, step.node.inputs[Q].shape[-1])))
    score_limit = (abs(q.value) + q.budget) @ _largest(step, K, heads).mT
    limit = min(r.format.max_finite for r in (kernel.products.acc, kernel.inner) if r)
    headroom = step.proofs.formula("PyBounds.scoreHeadroom").bound(scale=step.params["scale"], dot_size=1)
    hazards = ~(score_limit < limit / headroom)
    if values and (step.params["causal"] or step.params["masked"]):
        hazards = hazards | ~xp.isfinite(_largest(step, V, heads))
    return hazards if xp.any(hazards) else None


def _largest(step: Step, index: int, heads: Tile) -> Array:
    """The greatest magnitude in each column, over all the keys."""

    def compute() -> Array:
        shape = step.node.inputs[index].shape
        found = step.xp.zeros((*(1 for _ in heads), 1, shape[-1]), dtype=step.xp.float64, device=step.device)
        for keys in pieces(slice(0, shape[-2]), KEYS):
            x = for_heads(step, index, heads, keys)
            size = abs(x.value) if x.exact else abs(x.value) + x.budget
            found = step.xp.maximum(found, step.xp.max(size, axis=-2, keepdims=True))
        return found

    return step.once(("largest", index, tiles.key(heads)), compute)
