"""Recognises attention: a product, its scale, cap, biases and masks, a softmax with any sinks, a product."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pybounds.errors import UsageError
from pybounds.graph.description import CONSTANT, Description
from pybounds.ops.attention.spec import attention
from pybounds.ops.selection.spec import either, where
from pybounds.ops.structure.spec import broadcast_to, concatenate, move_axis, pad_axis
from pybounds.pytorch.operators.table import Call
from pybounds.pytorch.recognise.softmax import Logits, as_softmax, reduced_rows
from pybounds.pytorch.recognise.views import Rows, number, uncast

_MASKING = -1e4
"""A score that is replaced by this or less is meant to be masked."""


@dataclass(frozen=True)
class _Scores:
    """`cap(scale * q @ kᵀ) + bias` where `seen`, arranged as the weights are."""

    product: Rows
    scale: float = 1.0
    softcap: float | None = None
    bias: Description | None = None
    seen: Description | None = None
    masked_row: str = "nan"
    factors: tuple[Description, ...] = ()
    """Scales that are tensors, one for each query or for all."""


def as_attention(call: Call, a: Description, b: Description, steps: Description) -> Description:
    """`steps`, which is `a @ b`; or attention too, if one operand is a softmax of a product."""
    if not (a.ndim > 1 and b.ndim > 1 and a.size and b.size):
        return steps
    whole = _attended(a, b)
    if whole is None and (turned := _attended(b.mT, a.mT)) is not None:
        whole = turned.mT
    return _admitted(call, steps, whole)


def as_normalised_attention(
    call: Call, x: Description, total: Description, steps: Description
) -> Description:
    """`steps`, which is `x / total`; or attention too, if `x` is a product whose weights sum to `total`."""
    weights, v = product.inputs if len((product := uncast(x)).inputs) == 2 else (x, x)
    if product.op != "matmul" or min(weights.ndim, v.ndim) < 2 or total.shape != (*weights.shape[:-1], 1):
        return steps
    return _admitted(call, steps, _attended(weights / total, v))


def as_attention_lse(call: Call, x: Description, steps: Description) -> Description:
    """`steps`, which is the log-sum-exp of the rows of `x`; or attention's too, if they are its scores."""
    logits = Logits(Rows(x, x.ndim - 1).unviewed()).without_sinks() if x.size and x.ndim > 1 else None
    if logits is None or (scores := _scores(logits.rows)) is None:
        return steps
    # A classifier's logits are a product too, with neither a scale nor a mask.
    if scores.scale == 1 and scores.seen is None and scores.product.x.ndim < 3:
        return steps
    whole = _fused(scores, logits.sinks, None)
    return _admitted(call, steps, None if whole is None else whole[1])


def _admitted(call: Call, steps: Description, whole: Description | None) -> Description:
    if whole is None or whole.shape != steps.shape:
        return steps
    return either(call.rounded(steps), call.rounded(whole), regrouped=True)


def _attended(weights: Description, v: Description) -> Description | None:
    rows, cleared = Rows(weights, weights.ndim - 1).unviewed(), []
    while rows.x.op == "where" and 0 in (fills := [number(part) for part in rows.x.inputs[1:]]):
        condition = rows.x.inputs[0]
        cleared.append(rows.beside(condition if fills[0] == 0 else ~condition))
        rows = rows.at(rows.x.inputs[2 if fills[0] == 0 else 1])
    if (logits := as_softmax(rows)) is None or (scores := _scores(logits.rows)) is None:
        return None
    if (whole := _fused(scores, logits.sinks, v)) is None or any(each.shape[-1] != 1 for each in cleared):
        return None
    out: Description = whole[0]
    for each in cleared:
        out = where(each, 0.0, out)
    return out


def _scores(rows: Rows) -> _Scores | None:
    """Goes from a softmax's operand down to the product."""
    found = _Scores(rows)
    while (x := (rows := found.product).x).op != "matmul":
        if (step := _step(found, rows, x)) is None:
            return None
        found = step
    return found if len(x.inputs) == 2 and min(each.ndim for each in x.inputs) > 1 else None


def _step(found: _Scores, rows: Rows, x: Description) -> _Scores | None:
    plain = found.softcap is None and not found.factors
    if x.op == "tanh" and plain and found.scale > 0:
        return replace(found, product=rows.at(x.inputs[0]), softcap=found.scale)
    if x.op == "where" and plain and found.scale > 0:
        fills = [number(part) for part in x.inputs[1:]]
        masking = [at for at, fill in enumerate(fills) if fill is not None and fill * found.scale <= _MASKING]
        if len(masking) != 1 or x.inputs[2 - masking[0]].shape != x.shape:
            return None
        kept = rows.beside(x.inputs[0] if masking == [1] else ~x.inputs[0])
        return replace(
            found,
            product=rows.at(x.inputs[2 - masking[0]]),
            seen=kept if found.seen is None else found.seen & kept,
            masked_row=found.masked_row if fills[masking[0]] == -math.inf else "any",
        )
    if x.op not in ("add", "subtract", "multiply", "divide"):
        return None
    orders = [x.inputs, x.inputs[::-1]][: 2 if x.op in ("add", "multiply") else 1]
    for scores, other in orders:
        if scores.shape != x.shape or _scores(inner := rows.at(scores)) is None:
            continue
        if x.op in ("multiply", "divide"):
            return _scaled(replace(found, product=inner), rows, other, inverse=x.op == "divide")
        if x.op == "subtract" and reduced_rows(rows, other, "max") is not None:
            return replace(found, product=inner)
        if plain:
            bias = rows.beside(other if x.op == "add" else -other)
            bias = bias if found.scale == 1 else bias * found.scale
            return replace(found, product=inner, bias=bias if found.bias is None else found.bias + bias)
    return None


def _scaled(found: _Scores, rows: Rows, factor: Description, *, inverse: bool) -> _Scores | None:
    if factor.op == CONSTANT and 0 < abs(value := factor.params["value"]) < math.inf:
        return replace(found, scale=found.scale / value if inverse else found.scale * value)
    if not rows.is_per_row(factor):
        return None
    return replace(found, factors=(*found.factors, rows.beside(1 / factor if inverse else factor)))


def _fused(scores: _Scores, sinks: Description | None, v: Description | None) -> Any:
    """The output and the log-sum-exp; None where the operands are not arranged as attention's can be."""
    rows = scores.product
    left, right = rows.x.inputs
    if rows.axis < rows.x.ndim - 2:
        return None
    q, k = (left, right.mT) if rows.axis == rows.x.ndim - 1 else (right.mT, left)
    *batch, queries, keys = move_axis(rows.x, rows.axis, -1).shape
    heads = np.arange(math.prod(batch)).reshape(*batch, 1, 1)
    # Each query of the second product must have met the keys of one head in the first.
    heads = rows.moved(np.broadcast_to(heads, (*batch, queries, 1)))
    if heads.ndim < 2 or (heads != heads[..., :1, :]).any():
        return None
    heads, q = heads[..., 0, 0], rows.moved(broadcast_to(q, (*batch, *q.shape[-2:])))
    if (heads.reshape(-1) == np.arange(heads.size)).all() and heads.shape == tuple(batch):
        k = k.reshape((1,) * (q.ndim - k.ndim) + k.shape)
    else:
        k = broadcast_to(k, (*batch, *k.shape[-2:])).reshape(-1, *k.shape[-2:])
        k = k.reshape(*heads.shape, *k.shape[-2:]) if _in_order(heads, len(k)) else k[heads]
    for factor in scores.factors:
        q = q * factor
    mask = scores.seen if scores.bias is None else scores.bias
    if scores.seen is not None and (scores.bias is not None or sinks is not None):
        mask = where(scores.seen, 0.0 if scores.bias is None else scores.bias, -math.inf)
    try:
        v = k if v is None else v
        shared = np.broadcast_shapes(k.shape[:-2], v.shape[:-2])
        k, v = (broadcast_to(x, (*shared, *x.shape[-2:])) for x in (k, v))
        if sinks is not None:
            # A sink is one more key, whose score is its bias and whose value is zero.
            k, v, rest = (
                pad_axis(k, -2, 0, sinks.shape[-1]),
                pad_axis(v, -2, 0, sinks.shape[-1]),
                q.shape[:-1],
            )
            biases = broadcast_to(0.0 if mask is None else mask, (*rest, keys))
            mask = concatenate([biases, broadcast_to(sinks, (*rest, sinks.shape[-1]))], -1)
        options: dict[str, Any] = {
            "scale": scores.scale,
            "softcap": scores.softcap,
            "masked_row": scores.masked_row,
        }
        return attention(q, k, v, mask=_as_mask(mask, scores), return_lse=True, **options)
    except (UsageError, ValueError):
        return None


def _in_order(heads: Any, count: int) -> bool:
    return bool(heads.size == count and (heads.reshape(-1) == np.arange(count)).all())


def _as_mask(mask: Description | None, scores: _Scores) -> Description | None:
    """A bias of integers or conditions, such as ALiBi's distances, is added as numbers."""
    integral = mask is not None and mask is scores.bias and not str(mask.dtype or "float").count("float")
    return mask * 1.0 if mask is not None and integral else mask
