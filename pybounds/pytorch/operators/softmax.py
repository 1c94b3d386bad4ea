"""Softmax, cross-entropy and attention. They stay whole, so that their own theorems apply."""

from typing import Any

import numpy as np

from pybounds.errors import Refusal
from pybounds.graph.description import Description
from pybounds.graph.registry import find_function
from pybounds.ops.attention.spec import attention
from pybounds.ops.casts import intermediate
from pybounds.ops.selection.spec import either, where
from pybounds.ops.softmax.cross_entropy import cross_entropy
from pybounds.ops.softmax.spec import log_softmax
from pybounds.ops.structure.spec import broadcast_to, move_axis
from pybounds.pytorch.operators.table import Call, lowers
from pybounds.pytorch.refusals import random

_TOPIC = "Softmax and attention"


def _register_softmax(name: str) -> None:
    @lowers(_TOPIC, f"_{name}", implied="half_to_float")
    def build(_: Call, x: Description, dim: int) -> Any:
        return find_function(name)(x.reshape(x.shape or 1), dim)


_register_softmax("softmax")
_register_softmax("log_softmax")


@lowers(_TOPIC, "cross_entropy_loss")
def _cross_entropy(
    _: Call,
    x: Description,
    target: Description,
    weight: Description | None,
    reduction: int,
    ignore_index: int,
    label_smoothing: float,
) -> Any:
    how: Any = ("none", "mean", "sum")[reduction]
    indices, axis = target.shape != x.shape, min(1, x.ndim - 1)
    if indices:
        target = target.reshape(x.shape[:axis] + x.shape[axis + 1 :])
    if indices and weight is None:
        return cross_entropy(
            x, target, ignore_index=ignore_index, label_smoothing=label_smoothing, reduction=how
        )
    # Class weights and class probabilities have no theorem of their own, so the definition is spelt out.
    logs = move_axis(intermediate(log_softmax(x, axis)), axis, -1)
    classes, weights = logs.shape[-1], 1.0 if weight is None else weight
    shares = target[..., None] == np.arange(classes) if indices else move_axis(target, axis, -1)
    smoothed = shares * (1 - label_smoothing) + label_smoothing / classes if label_smoothing else shares
    terms = intermediate(logs * smoothed) * weights
    if indices:
        shares = shares & (kept := (target != ignore_index)[..., None])
        terms = where(kept if label_smoothing else shares, terms, 0)
    losses = -terms.sum(-1)
    if indices and not label_smoothing:
        # A fused kernel weights each row's whole loss.
        plain = cross_entropy(x, target, ignore_index=ignore_index, reduction="none")
        own = where(shares, weights, 0).sum(-1)
        losses = either(losses, intermediate(plain) * own, regrouped=True)
        terms = -intermediate(losses)
    if how == "none":
        return losses
    count = intermediate(where(shares, weights, 0).sum()) if indices else logs.size // classes
    return -terms.sum() if how == "sum" else -intermediate(terms.sum()) / count


@lowers(_TOPIC, "scaled_dot_product_attention")
def _attention(
    _: Call,
    query: Description,
    key: Description,
    value: Description,
    attn_mask: Description | None,
    dropout_p: float,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
) -> Any:
    if dropout_p:
        raise Refusal(random("dropout").replace("it is", "its dropout is"))
    parts = [query, key, value]
    # The leading axes broadcast. With grouped queries, the heads are left as they are.
    own = 3 if enable_gqa else 2
    batch = np.broadcast_shapes(*(x.shape[:-own] for x in parts))
    q, k, v = (broadcast_to(x, batch + x.shape[-own:]) for x in parts)
    return attention(q, k, v, causal=is_causal, mask=attn_mask, scale=scale)
