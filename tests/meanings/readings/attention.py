"""Attention."""

import math

import numpy as np

from pybounds.ops.attention.constants import constants
from tests.meanings import values
from tests.meanings.comparing import Loose, excuse, reads
from tests.meanings.terms import Variant
from tests.meanings.values import along, each


def _inputs(at, read):
    """Lean's `AttentionInputs`, for each query and column."""
    q, k, v = map(read, range(3))
    if q.ndim > 2:
        k, v = (x.repeat(len(q) // len(x), 0) for x in (k, v))
    mask = read(3) if at.params["masked"] else np.zeros((1, k.shape[-2]), int)
    return each(
        lambda *parts: dict(zip(("query", "key", "mask", "value"), parts, strict=True)),
        along(q),
        along(along(k), -2),
        along(mask),
        along(v, -2),
    )


def _seen(at):
    queries, keys = (x.shape[-2] for x in at.step.node.inputs[:2])
    seen = np.tri(queries, keys, dtype=bool) if at.params["causal"] else np.ones((queries, keys), bool)
    return seen & np.isfinite(at.step.input(3).value) if at.params["masked"] else seen


def _element(at):
    exact = _inputs(at, at.exact)
    dims = values.places(at.step.node.inputs[0].shape[-1])
    scale, cap = at.number(at.params["scale"]), at.number(at.params["softcap"] or 0)
    score = values.lean["PyBounds.AttentionInputs.score"]
    ks = values.places_where(_seen(at))
    heaviest = each(lambda ks, x: max(ks, key=score(x)(dims)(scale)(cap)), ks, exact[..., :1])
    return {
        "before": each(lambda ks, j: ks[: ks.index(j)], ks, heaviest),
        "j": heaviest,
        "after": each(lambda ks, j: ks[ks.index(j) + 1 :], ks, heaviest),
        "dims": dims,
        "exact": exact,
        "held": _inputs(at, at.held),
        "scale": scale,
        "cap": cap,
    } | _arithmetic(at)


def _arithmetic(at):
    kernel = constants(at.step, at.machine)
    return {
        "dots": values.summation(kernel.products),
        "sum": values.summation(kernel.sums),
        "probabilities": values.either([values.rounder(r) for r in kernel.probabilities]),
    }


def _backward_inputs(at, read):
    """Lean's `BackwardInputs`, for each head and query."""
    v, upstream = read(2), read(len(at.step.node.inputs) - 1)
    v, of_lse = v.repeat(len(upstream) // len(v), 0), at.params["upstream"] == "lse"

    def one(forward, value, grad, lse_grad):
        return {name: forward[name] for name in ("query", "key", "mask")} | {
            "value": value,
            "grad": (lambda d: 0) if of_lse else grad,
            "lseGrad": lse_grad if of_lse else 0,
        }

    rows = upstream[..., None] if of_lse else upstream
    return each(one, _inputs(at, read)[..., :1], along(along(v, -2)), along(rows), rows[..., :1])[..., 0]


def _gradient(at):
    """For inputs with one key head."""
    wrt, seen, (q, _, v) = at.params["wrt"], _seen(at), at.step.node.inputs[:3]
    exact, held, kernel = (
        _backward_inputs(at, at.exact),
        _backward_inputs(at, at.held),
        constants(at.step, at.machine),
    )
    columns = values.places(v.shape[-1])

    def terms(head, queries, keys):
        row = [{"place": i, "keys": tuple(np.flatnonzero(seen[i]).tolist())} for i in range(len(seen))]
        pairs = ((i, j) for i in queries for j in keys if seen[i, j])
        return tuple(row[i] | {"key": j, "exact": exact[head, i], "held": held[head, i]} for i, j in pairs)

    def parts(head, row, column):
        if wrt in ("k", "v"):
            return tuple(terms(head, range(len(seen)), [row]) for head in range(q.shape[0]))
        return (terms(head, [row], [column] if wrt == "mask" else range(seen.shape[1])),)

    def raised(least, x):
        return values.lean["PyBounds.raised"](at.number(least))(x)

    def reach(term):
        x, least = term["held"], kernel.least_value
        sizes = (
            sum(raised(least, x["grad"](d)) * raised(least, x["value"](d)(k)) for d in columns)
            for k in term["keys"]
        )
        return max(sizes) + abs(x["lseGrad"])

    places = np.indices(at.step.node.shape).astype(object)
    found = each(parts, *places)
    return _arithmetic(at) | {
        "parts": found,
        "where": each(any, found),
        "wrt": each(lambda d: Variant(2) if wrt == "mask" else Variant(int(wrt == "k"), d), places[-1]),
        "column": places[-1],
        "before": each(lambda d: columns[:d], places[-1]),
        "after": each(lambda d: columns[d + 1 :], places[-1]),
        "dims": values.places(q.shape[-1]),
        "columns": columns,
        "scale": at.number(at.params["scale"]),
        "cap": at.number(at.params["softcap"] or 0),
        "row_reach": reach,
        "least_grad": at.number(kernel.least_value),
        "least_factor": at.number(kernel.least_operand),
    }


_LOOSE = {
    "dot_size operand_sum": Loose("They may take the largest key in each dimension.", 2),
    "dot_error": Loose("It counts the product of two errors twice.", 1.001),
    "mask_error": Loose("The slope is not taken off.", plus=1e-3),
    "log_keys value_sum": Loose("They may count the keys that a row does not see.", 8),
    "rest": Loose("It holds the checker's own error, and is 1 unless a key has half.", 2, plus=1e-12),
    "lead": Loose("It is 0 unless a key has half.", math.inf),
    "tail": Loose("A factor of e covers its rounding.", 2.72),
    "top_size": Loose("One more covers the checker's own error.", plus=1.001),
}

reads("attention_from_inputs attention_lse_from_inputs", loose=_LOOSE)(_element)
reads(
    "attention_from_inputs",
    within="mean_error",
    unchecked={"magnitude size value_sum lead rest": "They describe any column that is no larger."},
)(_element)

excuse("attention_from_inputs", "It sizes the reference's error in `D`.", within="_of_output")

_GRADIENTS = "attention_gradient_from_inputs attention_value_gradient_from_inputs"
_ROWS = "keys terms dot_size operand_sum dot_error mask_size mask_error top_size log_keys value_sum grad_sum"
_GRADIENT_LOOSE = _LOOSE | {
    _ROWS: Loose("For dK and dV they are the greatest over every row, whichever keys it sees.", math.inf),
    "factor_sum greatest_reach greatest_spread": Loose("They may count the terms that are hidden.", math.inf),
    "reach": Loose("It takes the largest value in each column.", math.inf),
    "input_error": Loose("The errors of `dP` and of `D` cancel in part.", math.inf),
    "weight spread net correction_size out_size magnitude size": Loose(
        "They hold the inputs' errors.", 1.01, 0.01
    ),
    "row_relative row_absolute": Loose("They may count the keys that a row does not see.", 4),
    "term_relative term_absolute": Loose("They are compared with the count that is passed.", 4),
}
reads(_GRADIENTS, loose=_GRADIENT_LOOSE)(_gradient)
excuse(
    _GRADIENTS, "They size the reference's error in any sum that is no larger.", within="of_weights of_scores"
)

excuse(
    "attention_boost attention_peak attention_sum_relative attention_sum_loss attention_cap_argument",
    "They rule out overflow, or pick a row of a table. Their measures are those of `attention_from_inputs`.",
)
excuse(
    "attention_lag attention_softcap attention_bias attention_bias_slope attention_drift attention_loss "
    "attention_logarithm attention_early attention_probability attention_product attention_correction "
    "attention_correction_sum",
    "Stored gradients chain these, so most of their variables are other rules' bounds.",
)
