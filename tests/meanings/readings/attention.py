"""Attention."""

import math

import numpy as np

from pybounds.ops.attention.constants import constants
from tests.meanings import values
from tests.meanings.comparing import Loose, excuse, reads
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
    kernel, exact = constants(at.step, at.machine), _inputs(at, at.exact)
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
        "dots": values.summation(kernel.products),
        "sum": values.summation(kernel.sums),
        "probabilities": values.either([values.rounder(r) for r in kernel.probabilities]),
    }


_LOOSE = {
    "dot_size operand_sum": Loose("They may take the largest key in each dimension.", 2),
    "dot_error": Loose("It counts the product of two errors twice.", 1.001),
    "mask_error": Loose("The slope is not taken off.", plus=1e-3),
    "log_size value_sum": Loose("They may count the keys that a row does not see.", 8),
    "rest": Loose("It holds the checker's own error, and is 1 unless a key has half.", 2, plus=1e-12),
    "lead": Loose("It is 0 unless a key has half.", math.inf),
    "tail": Loose("A factor of e covers its rounding.", 2.72),
    "top_size": Loose("One more covers the checker's own error.", plus=1.001),
}

reads("attention_from_inputs", loose=_LOOSE)(_element)
reads(
    "attention_from_inputs",
    within="_reference_error",
    unchecked={"magnitude size value_sum lead rest": "They describe any column that is no larger."},
)(_element)

excuse(
    "attention_lag attention_boost attention_peak attention_sum_relative attention_sum_loss "
    "attention_softcap attention_bias attention_bias_slope attention_drift attention_loss attention_total "
    "attention_logarithm attention_early attention_merges attention_merged_total attention_probability "
    "attention_product attention_correction attention_correction_sum",
    "The log-sum-exp and the gradients chain these, so most of their variables are other rules' bounds.",
)
