"""Encloses attention's output and its log-sum-exp."""

import math
from typing import Any

from pybounds.arithmetic.outward import Outward, upper_sum
from pybounds.arrays.convert import Array, Values
from pybounds.graph import tiles
from pybounds.graph.description import Description
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.step import Step
from pybounds.graph.tiles import Shape, Tile
from pybounds.ops.attention.constants import constants
from pybounds.ops.attention.rows import Rows, above, on_both_machines, refined
from pybounds.ops.attention.scan import KEYS, scan
from pybounds.ops.attention.scores import Facts, K
from pybounds.ops.attention.specials import hidden_hazards, output_specials, row_specials
from pybounds.rules.summation import most, upper

THEOREM = "PyBounds.attention_online"

TILE_ELEMENTS, _KEY_ELEMENTS, _SCORE_ELEMENTS = 2**16, 2**21, 2**21


def row_tile(node: Description) -> Shape:
    """Whole heads while they are small, since the rules cost as much for a few rows as for many."""
    q, _, v = (x.shape for x in node.inputs[:3])
    width, keys = max(q[-1], v[-1]), max(1, min(v[-2], KEYS))
    rows = max(1, min(q[-2], TILE_ELEMENTS // width))
    heads = min(
        TILE_ELEMENTS // (rows * width), _KEY_ELEMENTS // (keys * width), _SCORE_ELEMENTS // (rows * keys)
    )
    return (*tiles.tile_shape(q[:-2], elements=max(1, heads)), rows)


def _rows(step: Step, facts: Facts) -> tuple[Array, Rows, Rows]:
    """The log-sum-exp, and the rows as the kernel and as the reference compute them."""
    lse = facts["top"] + step.xp.log(facts["total"])
    return lse, *on_both_machines(step, facts, step.xp.where(facts["keys"] > 0, lse, 0.0))


def enclose_output(step: Step, tile: Tile) -> Enclosure:
    return output(step, tile[:-2], tile[-2])[0]


def output(step: Step, heads: Tile, rows: slice) -> tuple[Enclosure, Rows | None, Facts]:
    """Some rows of the output, then the kernel's errors in them and the variables of each element.

    The last two are missing if none of the rows is near a key.
    """
    xp, facts = step.xp, scan(step, heads, rows)
    if "value" not in facts:
        return output_specials(step, Enclosure(step.array(0.0)), facts), None, {}
    _, kernel, checker = _rows(step, facts)
    total = facts["total"].clip(1, None)
    value, value_sum = facts["value"] / total, _value_sum(step, facts["value_sum"])
    magnitude, size = facts["size"] / total, abs(value)
    greatest = above(float(xp.max(value_sum)), 1)

    coarse = checker.mean_error(greatest, greatest)
    own = refined(step, coarse, magnitude, lambda bound: checker.mean_error(bound, value_sum))
    sizes = {"magnitude": upper_sum(magnitude, own), "size": upper_sum(size, own), "value_sum": value_sum}
    carried = upper_sum(facts["error"] / total, own) if "error" in facts else 0
    rest = _rest(step, checker, total)
    lead = 0 if isinstance(rest, int) else (Outward.exact(facts.get("lead", 0) / total) - own).lower
    measures: dict[str, Any] = sizes | {"lead": lead, "rest": rest, "value_error": carried}
    budget = step.total(kernel.bound("from_inputs", **measures), own)
    if step.typical:
        budget = xp.minimum(budget, _typical_error(step, facts, **measures))

    overflow = hidden_hazards(step, heads, rows, values=True)
    limit = constants(step).sums.max_finite
    largest_sum = max(greatest, step.node.inputs[K].shape[-2])
    if not xp.all(step.array(kernel.peak(largest_sum)) <= limit):
        large = ~(kernel.peak(xp.maximum(value_sum, facts["keys"])) <= limit)
        overflow = large if overflow is None else overflow | large
    variables = sizes | {
        "value_error": step.total(carried, own) if "error" in facts else own,
        "keys": facts["keys"],
    }
    return output_specials(step, Enclosure(value, budget, overflow), facts), kernel, variables


def _value_sum(step: Step, found: Array) -> Array:
    """At least `Σ|v|`, from its float64 sum. Each term is itself a sum, of a size and an error."""
    return step.xp.where(found == 0, 0.0, upper(step, found, 2 * step.node.inputs[K].shape[-2]))


def _typical_error(step: Step, facts: Facts, **sizes: Array) -> Array:
    """Rescalings add up as a random walk, and additions may all go one way. The weights' errors then cancel
    in the output about as much as its terms do."""
    xp, keys, size, magnitude = step.xp, facts["keys"], sizes["size"], sizes["magnitude"]
    _, shorter, _ = _rows(step, facts | {"keys": xp.ceil(xp.sqrt(keys))})
    summed = constants(step).sums.unchecked_error(step, keys, most(keys))[0] * magnitude / 2
    left = (size + xp.mean(size, axis=-1, keepdims=True)) / magnitude + 1 / facts["total"] + keys**-0.5
    return (shorter.bound("from_inputs", **sizes) + summed) * xp.where(left < 1, left, 1.0)


def _rest(step: Step, checker: Rows, total: Array) -> Values:
    """At least the probability of all but the heaviest key. It is of use only where that key has half."""
    if not step.xp.any(total < 2):
        return 1
    return (Outward.exact(1.0) - 1 / total + checker.mean_error(1, 1)).upper


def enclose_lse(step: Step, tile: Tile) -> Enclosure:
    heads, rows = tile[:-1], tile[-1]
    facts = scan(step, heads, rows)
    lse, kernel, checker = _rows(step, facts)
    merges: dict[str, Any] = {"splits": 0, "rest": 1}
    if not step.params.get("saved"):
        merges = {"rest": _rest(step, checker, facts["total"].clip(1, None))}
    budget = step.total(kernel.bound("lse_from_inputs", **merges), checker.bound("lse_from_inputs", rest=1))
    found = Enclosure(lse, budget, hidden_hazards(step, heads, rows, values=False))
    empty = None if step.params["masked_row"] == "any" else -math.inf
    return row_specials(step, found, facts, empty).map(lambda x: x[..., 0], step.xp)
