"""The two steps of `spelt_out` that are attention's own. Older case files hold them too.

Each chains the rules that lead up to `attention_from_inputs`.
"""

import math
from dataclasses import replace
from typing import Any

from pybounds.arithmetic.formats import Rounder
from pybounds.arithmetic.outward import Outward, upper_sum
from pybounds.arrays.convert import Array, Values
from pybounds.graph import tiles
from pybounds.graph.description import Description
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.step import Step
from pybounds.graph.tiles import Shape, Tile
from pybounds.ops.attention.constants import constants
from pybounds.ops.attention.forward import TILE_ELEMENTS, output
from pybounds.ops.attention.rows import Rows, on_both_machines
from pybounds.ops.attention.scores import K, Q, Scores, V, read, sizes
from pybounds.rules.specials import unknown
from pybounds.rules.summation import Summation, capped, upper

_GRAD, _NET = -2, -1


def probability_tile(node: Description) -> Shape:
    rows, keys = (max(1, min(size, 512)) for size in node.shape[-2:])
    width = max(node.inputs[Q].shape[-1], rows, keys)
    heads = max(1, TILE_ELEMENTS // (max(rows, keys) * width))
    return (*tiles.tile_shape(node.shape[:-2], elements=heads), rows, keys)


def enclose_probabilities(step: Step, tile: Tile) -> Enclosure:
    """Its inputs are those of `attention`, with the log-sum-exp in place of the values."""
    xp, heads, rows, keys = step.xp, tile[:-2], tile[-2], tile[-1]
    q = step.input(Q, (*heads, rows, slice(0, step.node.inputs[K].shape[-1])))
    block = Scores(step, read(step, Q, q, constants(step).products), heads, rows, keys).block(rows, keys)
    saved = step.input(V, tile[:-1]).map(lambda x: x[..., None], xp)
    live = xp.isfinite(saved.value)
    lse = xp.where(live, saved.value, 0.0)
    value = xp.exp(block.scores - lse)
    kernel, checker = on_both_machines(step, block.facts, lse)
    # The saved budget covers the reference's own log-sum-exp, so both are measured from `lse` as it is.
    own = _probability_error(checker, 2 * value, 0)
    budget = step.total(_probability_error(kernel, value + own, saved.budget), own)
    if block.seen is not None:
        budget = xp.where(block.seen, step.array(budget), 0.0)
    # A row that is empty or not finite may spoil even the keys that it does not see.
    spoilt = ~live | (step.array(saved.budget) == math.inf)
    if step.params["masked_row"] == "zero":
        spoilt = spoilt & ~((saved.value == -math.inf) & (step.array(saved.budget) == 0))
    return unknown(step, Enclosure(value, budget), spoilt, 0.0)


def enclose_correction(step: Step, tile: Tile) -> Enclosure:
    """`Σ grad * out` along each row, with `out` saved in the format `saved`.

    Its inputs are those of `attention`, then the upstream gradient, then each row's `Σ p |grad · v|`.
    """
    xp, columns, kernel = step.xp, step.node.inputs[V].shape[-1], constants(step)
    out, rows, each = output(step, tile[:-1], tile[-1])
    grad = read(step, _GRAD, step.input(_GRAD, (*tile, slice(0, columns))), kernel.sums)
    held, weights = out.without_overflow(xp).magnitude.upper, sizes(grad, xp)

    def weighted(x: Values, by: Array = weights) -> Array:
        return upper(step, xp.sum(by * x, axis=-1, keepdims=True), columns)

    value = xp.sum(grad.value * out.value, axis=-1, keepdims=True)
    magnitude, grad_sum = weighted(held), weighted(1.0)
    carried: Values = 0.0
    if rows is not None:
        relative, absolute = Summation.of(step.checker).unchecked_error(step, columns + 1)
        value_error = step.rule("PyBounds.dot_input_error").bound(
            from_a=0 if grad.finite.exact else weighted(held, grad.error(xp)),
            from_b=weighted(each["value_error"]),
            bias_error=0,
            reference_error=_sum_error(step, 0, step.checker.acc, magnitude, grad_sum, relative, absolute),
        )
        net = step.input(_NET, tile)
        carried = _correction_error(
            rows,
            net=upper_sum(net.value, net.budget)[..., None],
            magnitude=weighted(each["magnitude"]),
            size=abs(value),
            value_sum=weighted(each["value_sum"]),
            grad_sum=grad_sum,
            value_error=value_error,
        )
        carried = xp.where(each["keys"] > 0, step.array(carried), 0.0)

    # With `intermediates`, each product and their sum may be rounded too.
    passes = step.proofs.count("correctionPasses") if kernel.inner else 0
    summation = Summation(kernel.sums.acc, partials=kernel.inner, passes=passes)
    formats = [*summation.rounders, *([step.rounder(step.params["saved"])] if step.params["saved"] else [])]
    saved = replace(formats[0], u=max(r.u for r in formats), eta=max(r.eta for r in formats))
    budget = _sum_error(step, carried, saved, magnitude, grad_sum, *summation.unchecked_error(step, columns))
    known = xp.all(held < min(r.format.max_finite for r in formats), axis=-1, keepdims=True)
    known = known & (magnitude + budget < summation.max_finite)
    if grad.special:
        known = known & xp.all(abs(grad.held.value) + grad.held.budget < math.inf, axis=-1, keepdims=True)
    return unknown(step, Enclosure(value, budget), ~known, 0.0).map(lambda x: x[..., 0], xp)


def _weights(rows: Rows, keys: Any, lse_error: Values = 0) -> dict[str, Any]:
    """The errors of the scores, and of weights that are rescaled up to `keys` times."""
    step, known = rows.step, rows.variables
    size = (Outward.exact(known["dot_size"]) * abs(known["scale"])).upper
    error = rows.bound(
        "product",
        least=known["least_operand"],
        sum_relative=known["dot_relative"],
        sum_absolute=known["dot_absolute"],
        magnitude=known["dot_size"],
        input_error=known["dot_error"],
    )
    if known["cap"]:
        size, error = capped(size, known["cap"]), rows.bound("softcap", size=size, carried=error)
    lag = rows.bound("lag")
    found = {
        "keys": keys,
        "score_error": step.total(rows.bound("bias", lag=lag, size=size, carried=error), lse_error),
        "score_slope": rows.bound("bias_slope"),
        "reach": known["top_size"] + size + known["mask_size"],
    }
    return found | {
        "drift": rows.bound("drift", lag=lag, **found, **_exp(rows)),
        "loss": rows.bound("loss", keys=keys, boost=rows.bound("boost"), **_exp(rows)),
    }


def _exp(rows: Rows) -> dict[str, Any]:
    return {name: rows.variables[f"exp_{name}"] for name in ("relative", "slope", "absolute")}


def _probability_error(rows: Rows, probability: Array, lse_error: Values) -> Array:
    return rows.bound("probability", probability=probability, **_weights(rows, 1, lse_error))


def _correction_error(rows: Rows, **values: Any) -> Array:
    known = rows.variables
    weights, log_size = _weights(rows, known["keys"]), upper_sum(rows.bound("lag"), known["log_keys"])
    gap = capped(weights["reach"], known["cutoff"])

    def logarithm(size: Array, carried: Values) -> Array:
        return rows.bound("logarithm", size=size, carried=carried, log_size=log_size, inner_u=0)

    # Splits are merged by their log-sum-exps, the sum of which is itself a log-sum-exp.
    share = {"gap": gap, "part_error": logarithm(known["top_size"] + gap, 0), **_exp(rows)}
    whole = logarithm(known["top_size"], rows.bound("early", whole_error=0, **share))
    return rows.bound(
        "correction",
        early_relative=rows.bound("early", whole_error=whole, **share),
        early_absolute=weights["loss"],
        **{name: rows.bound(name) for name in ("sum_relative", "sum_loss")},
        **weights,
        **values,
    )


def _sum_error(
    step: Step,
    carried: Values,
    saved: Rounder,
    magnitude: Array,
    grad_sum: Array,
    relative: Array,
    absolute: Array,
) -> Array:
    return step.rule("PyBounds.attention_correction_sum").bound(
        carried=carried,
        u=saved.u,
        eta=saved.eta,
        magnitude=magnitude,
        grad_sum=grad_sum,
        sum_relative=relative,
        sum_absolute=absolute,
    )
