"""The first pass of attention's gradients: what is known of each row, given its upstream gradient."""

from pybounds.arithmetic.outward import upper_sum
from pybounds.arrays.convert import Array
from pybounds.graph import tiles
from pybounds.graph.step import Step
from pybounds.graph.tiles import Tile
from pybounds.ops.attention.constants import constants
from pybounds.ops.attention.rows import SIZES, on_both_machines
from pybounds.ops.attention.scan import ignores_underflow, scan_keys
from pybounds.ops.attention.scores import (
    Facts,
    V,
    not_known,
    read,
    sizes,
)
from pybounds.ops.attention.specials import hidden_hazards
from pybounds.rules.summation import Summation, upper
from pybounds.rules.sums.operand import Operand, read_exactly

MEANS = ("net", "correction_size", "out_size", "row_magnitude", "reach")
"""Measures of a row that the theorem wants summed over an element's terms."""
_OTHERS = ("correction", "greatest_spread", "value_sum", "grad_sum", "greatest_column", "greatest_out")


def row_facts(step: Step, heads: Tile, rows: slice) -> Facts:
    """One number of each kind for each row. dQ, dK and dV share them.

    `correction` is `D`. `bad_scores` is above zero where nothing is known of the probabilities, and
    `bad_values` where nothing is of `dP - D`.
    """
    tile = (*heads, rows)

    def shared() -> Facts:
        return step.jointly(tile, lambda: _row_facts(step, heads, rows), ignores_underflow)

    return step.once(("rows", tiles.key(tile)), shared)


def read_upstream(step: Step, heads: Tile, rows: slice) -> Operand:
    """The gradient of the output, or that of the log-sum-exp as one column."""
    if step.params["upstream"] == "lse":
        return read_exactly(step, step.input(-1, (*heads, rows)).map(lambda x: x[..., None], step.xp))
    columns = slice(0, step.node.inputs[V].shape[-1])
    return read(step, -1, step.input(-1, (*heads, rows, columns)), constants(step).sums)


def _row_facts(step: Step, heads: Tile, rows: slice) -> Facts:
    xp, grad, of_output = step.xp, read_upstream(step, heads, rows), step.params["upstream"] == "out"
    scanned = scan_keys(step, heads, rows, grad if of_output else None)
    zeros, seeing = xp.zeros_like(scanned["keys"]), scanned["keys"] > 0
    lse = scanned["top"] + xp.log(scanned["total"])
    facts = {name: scanned[name] for name in SIZES if name in scanned}
    facts["lse"] = xp.where(xp.isfinite(lse), lse, 0.0)

    def flagged(*masks: Array | None) -> Array:
        found = (xp.any(mask, axis=-1, keepdims=True) for mask in masks if mask is not None)
        return sum((xp.astype(mask, xp.float64) for mask in found), zeros)

    # A row that is empty or not finite may spoil even the keys that it does not see.
    facts["bad_scores"] = flagged(
        ~xp.isfinite(lse) & seeing if step.params["masked_row"] == "zero" else ~xp.isfinite(lse),
        hidden_hazards(step, heads, rows, values=False),
        *(scanned[name] > 0 for name in ("nan", "unknown") if name in scanned),
    )
    facts["bad_values"] = flagged(
        not_known(step, grad) if grad.special else None,
        hidden_hazards(step, heads, rows, values=True) if of_output else None,
        *(scanned[name] > 0 for name in ("nan_value", "unknown_value") if name in scanned and of_output),
    )
    facts |= dict.fromkeys((*MEANS, *_OTHERS), zeros)
    if not of_output:
        facts |= {"reach": sizes(grad, xp), "greatest_spread": sizes(grad, xp)}
    elif "value" in scanned and grad.value.shape[-1]:
        facts |= _of_output(step, scanned, facts["lse"], grad)
    return facts


def _of_output(step: Step, scanned: Facts, lse: Array, grad: Operand) -> Facts:
    xp, total, width = step.xp, scanned["total"].clip(1, None), grad.value.shape[-1]
    out, own, keys = scanned["value"] / total, sizes(grad, xp), step.node.inputs[V].shape[-2]

    def dot(a: Array, b: Array) -> Array:
        return xp.linalg.vecdot(a, b)[..., None]

    facts = {
        "correction": dot(grad.value, out),
        "net": scanned["net"] / total,
        "out_size": dot(own, abs(out)),
        "row_magnitude": dot(own, scanned["size"]) / total,
        "reach": upper(step, scanned["reach"], width),
        "value_sum": upper(step, dot(own, scanned["value_sum"]), width + 2 * keys),
        "grad_sum": upper(step, xp.sum(own, axis=-1, keepdims=True), width),
        "greatest_column": xp.max(scanned["value_sum"], axis=-1, keepdims=True),
        "greatest_out": xp.max(scanned["size"], axis=-1, keepdims=True) / total,
    }
    facts["correction_size"] = abs(facts["correction"])
    spread = [scanned["peak"], facts["correction_size"]]
    if "moved" in scanned:
        through_values = dot(own, scanned["error"]) / total if "error" in scanned else 0
        facts["moved"] = dot(grad.error(xp), scanned["size"]) / total + through_values
        facts |= {name: facts[name] + facts["moved"] for name in ("net", "correction_size")}
        facts["out_size"] = facts["out_size"] + through_values
        spread += [upper(step, scanned["moved"], 2 * width)] * 2
    # The reference's own errors in `dP`, in the output, and in the product that gives `D`.
    relative, absolute = Summation.of(step.checker).unchecked_error(step, 2 * width)
    reference = on_both_machines(step, scanned, lse)[1].mean_error(facts["reach"], facts["value_sum"])
    return facts | {"greatest_spread": upper_sum(*spread, relative * facts["reach"], absolute, reference)}
