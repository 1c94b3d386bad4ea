"""How probes steer values through attention."""

import math
from collections.abc import Sequence

import numpy as np

from pybounds.arrays.convert import Array
from pybounds.graph.description import Description
from pybounds.graph.flow import Flow, Targets
from pybounds.ops.attention.scores import MASK, K, Q, V, position
from pybounds.rules.draws import Rng, full_precision, signs

_CODE_WIDTH = 16
"""So many dimensions tell keys apart. More would only add to the scores' error."""
_SCORE_SPREAD = 2.0
"""With scores this far apart, a few keys share most of the weight, and the result follows each score."""


def _query_size(node: Description, operand: int) -> float:
    width, scale = node.inputs[Q].shape[-1], abs(node.params["scale"]) or 1.0
    return math.sqrt(_SCORE_SPREAD / (scale * math.sqrt(width))) if operand in (Q, K) else 1.0


def _own_key(node: Description, rng: Rng) -> dict[int, Array]:
    """A query and its own key share a code, so that this key takes nearly all the weight."""
    (*_, queries, width), keys = node.inputs[Q].shape, node.inputs[K].shape[-2]
    live, scale = min(width, _CODE_WIDTH), node.params["scale"] or 1.0
    size = 2.0 ** math.ceil(math.log2((math.log(keys) + 4) / (abs(scale) * live)) / 2)
    codes = signs(rng, (keys, width)) * (np.arange(width) < live) * size
    first = keys - queries if node.params["align"] == "bottom_right" else 0
    return {Q: codes[(first + np.arange(queries)) % keys] * np.sign(scale), K: codes}


def _attended(node: Description, result: Array, rng: Rng) -> Targets:
    shape = node.inputs[V].shape
    heads = tuple(
        slice(None, None, own // shared) for own, shared in zip(node.shape, shape[:-2], strict=False)
    )
    first = shape[-2] - node.shape[-2] if node.params["align"] == "bottom_right" else 0
    return _own_key(node, rng) | {V: result[heads][..., (np.arange(shape[-2]) - first) % node.shape[-2], :]}


def _partners(node: Description, operand: int, rng: Rng) -> Targets:
    if operand == V:
        return _own_key(node, rng)
    sides = {at: signs(rng, node.inputs[at].shape) * _query_size(node, at) for at in (Q, K)}
    return sides | {V: full_precision(rng, node.inputs[V].shape)}


def _weighted(node: Description, operands: Sequence[Array]) -> tuple[Array, Array, Array]:
    """The weights, and the keys and the values of each query head."""
    q, k, v, *masks = operands
    if q.ndim > 2:
        k, v = (np.repeat(x, q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    scores = q @ k.swapaxes(-1, -2) * node.params["scale"]
    if cap := node.params["softcap"]:
        scores = cap * np.tanh(scores / cap)
    for mask in masks:
        scores = np.where(mask, scores, -np.inf) if node.inputs[MASK].dtype == "bool" else scores + mask
    if node.params["causal"]:
        queries, keys = scores.shape[-2:]
        behind = np.arange(queries)[:, None] + position(node.params, queries, keys) - np.arange(keys)
        scores = np.where((behind >= 0) & (behind < (node.params["window"] or np.inf)), scores, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return np.nan_to_num(weights / weights.sum(-1, keepdims=True)), k, v


def _plainly(node: Description, operands: Sequence[Array]) -> Array:
    weights, _, v = _weighted(node, operands)
    return weights @ v


def _influence(node: Description, operand: int, operands: Sequence[Array], seen: Array) -> Array:
    """A sum of fourth powers stands in for the greatest term."""
    (weights, k, v), shape = _weighted(node, operands), node.inputs[operand].shape
    if operand == MASK:
        return np.zeros(shape)
    if operand == V:
        fourth = (weights**4).swapaxes(-1, -2) @ seen**4
    else:
        # A score moves the result by its weight, times how far its value lies from the result.
        out, squares, values = weights @ v, seen**2, v.swapaxes(-1, -2)
        distances = (
            squares @ values**2 - 2 * (squares * out) @ values + (squares * out**2).sum(-1, keepdims=True)
        )
        by_score = (weights**2 * distances.clip(0, None) / v.shape[-1]) ** 2 * node.params["scale"] ** 4
        fourth = by_score @ k**4 if operand == Q else by_score.swapaxes(-1, -2) @ operands[Q] ** 4
    heads = shape[-3] if len(shape) > 2 else 1
    by_head = fourth.reshape(-1, heads, fourth.shape[-3] // heads if len(shape) > 2 else 1, *shape[-2:]).max(
        2
    )
    return (by_head if by_head.size == math.prod(shape) else by_head.max(0) + np.zeros(shape)).reshape(
        shape
    ) ** 0.25


SCORING = Flow(size=_query_size)
ATTENDING = Flow(
    data=slice(V, V + 1),
    plainly=_plainly,
    invert=_attended,
    partners=_partners,
    size=_query_size,
    influence=_influence,
)
