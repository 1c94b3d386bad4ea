"""The `Flow` of each op."""

import math
from collections.abc import Sequence

import numpy as np

from pybounds.arrays.convert import Array, to_numpy
from pybounds.graph.description import Description
from pybounds.ops.attention.scores import position
from pybounds.ops.convolution.functions import CONVOLUTIONS, FORWARD, GRAD_WEIGHT, geometry_of
from pybounds.probes.flow import Flow, Role, Targets
from pybounds.probes.values import Rng, full_precision, signs

_FIRST, _ALL = slice(1), slice(None)
_CODE_WIDTH, _SCORE_SPREAD = 16, 2.0


def _matrix_axes(node: Description, operand: int) -> tuple[int, ...]:
    return (max(0, node.inputs[operand].ndim - 1 - operand),)


def _convolution_axes(node: Description, operand: int) -> tuple[int, ...]:
    geometry, ndim = geometry_of(node), node.inputs[operand].ndim
    taps = range(ndim - len(geometry.axes), ndim)
    if node.op in GRAD_WEIGHT:
        return (*range(len(geometry.batch)), *taps)
    return (int(node.op in FORWARD), *taps) if operand else (len(geometry.batch),)


def _spread(node: Description, result: Array, rng: Rng) -> Targets:
    axes = node.params.get("axis", node.params.get("axes"))
    return {0: result.reshape([1 if at in axes else size for at, size in enumerate(node.inputs[0].shape)])}


def _logits(node: Description, result: Array, rng: Rng) -> Targets:
    return {0: np.log(abs(result).clip(2.0**-20, None))}


def _query_size(node: Description, operand: int) -> float:
    width, scale = node.inputs[0].shape[-1], abs(node.params["scale"]) or 1.0
    return math.sqrt(_SCORE_SPREAD / (scale * math.sqrt(width))) if operand < 2 else 1.0


def _own_key(node: Description, rng: Rng) -> dict[int, Array]:
    """A query and its own key share a code, so that this key takes nearly all the weight."""
    (*_, queries, width), keys = node.inputs[0].shape, node.inputs[1].shape[-2]
    live, scale = min(width, _CODE_WIDTH), node.params["scale"] or 1.0
    size = 2.0 ** math.ceil(math.log2((math.log(keys) + 4) / (abs(scale) * live)) / 2)
    codes = signs(rng, (keys, width)) * (np.arange(width) < live) * size
    first = keys - queries if node.params["align"] == "bottom_right" else 0
    return {0: codes[(first + np.arange(queries)) % keys] * np.sign(scale), 1: codes}


def _attended(node: Description, result: Array, rng: Rng) -> Targets:
    shape = node.inputs[2].shape
    heads = tuple(
        slice(None, None, own // shared) for own, shared in zip(node.shape, shape[:-2], strict=False)
    )
    first = shape[-2] - node.shape[-2] if node.params["align"] == "bottom_right" else 0
    return _own_key(node, rng) | {2: result[heads][..., (np.arange(shape[-2]) - first) % node.shape[-2], :]}


def _attention_partners(node: Description, operand: int, rng: Rng) -> Targets:
    if operand == 2:
        return _own_key(node, rng)
    sides = {at: signs(rng, node.inputs[at].shape) * _query_size(node, at) for at in (0, 1)}
    return sides | {2: full_precision(rng, node.inputs[2].shape)}


def _normalised(node: Description, operands: Sequence[Array]) -> Array:
    x, gain, *bias = operands
    x = x - x.mean(-1, keepdims=True) if bias else x
    return x * gain / np.sqrt(np.mean(x * x, -1, keepdims=True) + node.params["eps"]) + sum(bias)


def _attention(node: Description, operands: Sequence[Array]) -> Array:
    q, k, v, *masks = operands
    if q.ndim > 2:
        k, v = (np.repeat(x, q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    scores = q @ k.swapaxes(-1, -2) * node.params["scale"]
    if cap := node.params["softcap"]:
        scores = cap * np.tanh(scores / cap)
    for mask in masks:
        scores = np.where(mask, scores, -np.inf) if node.inputs[3].dtype == "bool" else scores + mask
    if node.params["causal"]:
        queries, keys = scores.shape[-2:]
        behind = np.arange(queries)[:, None] + position(node.params, queries, keys) - np.arange(keys)
        scores = np.where((behind >= 0) & (behind < (node.params["window"] or np.inf)), scores, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return np.nan_to_num(weights / weights.sum(-1, keepdims=True)) @ v


def _gathered(node: Description) -> dict[int, int]:
    return dict(enumerate(node.inputs[0].shape[: len(node.inputs) - 1], 1))


def _one_hot(node: Description) -> dict[int, int]:
    """An index that is compared with each of 0, 1, 2, ... picks one of them."""
    for at, other in enumerate(reversed(node.inputs)):
        while flow_of(other).role is Role.MOVES and len(other.inputs) == 1:
            other = other.inputs[0]
        listed = node.params["relation"] in ("equal", "not_equal") and other.array is not None
        if listed and other.size > 1 and np.array_equal(to_numpy(other.array).ravel(), np.arange(other.size)):
            return {at: other.size}
    return {}


_LOSS = Flow(
    indexes=lambda node: {1: node.inputs[0].shape[node.params["axis"]]},
    ignored=lambda node: node.params["ignore_index"],
)
_FLOWS = {
    "reshape transpose broadcast_to slice detach": Flow(Role.MOVES, _FIRST),
    "take": Flow(Role.MOVES, _FIRST, indexes=_gathered),
    "concatenate": Flow(Role.MOVES, _ALL),
    "cast": Flow(Role.ROUNDS, _FIRST, rounds_to=lambda node: node.params["format"]),
    "factor": Flow(Role.ROUNDS, _FIRST),
    "add": Flow(Role.ADDS, _ALL),
    "subtract": Flow(Role.ADDS, _ALL, signs=(1, -1)),
    "negative": Flow(Role.ADDS, _ALL, signs=(-1,)),
    "multiply": Flow(Role.MULTIPLIES, _ALL),
    "divide": Flow(Role.MULTIPLIES, _FIRST, signs=(1, -1)),
    "maximum minimum either": Flow(Role.CHOOSES, _ALL),
    "comparison": Flow(indexes=_one_hot, compares=True),
    "where": Flow(Role.CHOOSES, slice(1, None)),
    "abs exp exp2 expm1 sin cos erf tanh sigmoid silu gelu gelu_tanh softplus": Flow(Role.FUNCTION, _FIRST),
    "log log1p sqrt rsqrt reciprocal": Flow(Role.FUNCTION, _FIRST, pole=True),
    "matmul": Flow(Role.CONTRACTS, slice(2), addend=2, summed=_matrix_axes, matrix=True, of_nothing=True),
    "scaled_matmul": Flow(
        Role.CONTRACTS, slice(2), addend=4, gains=(2, 3), summed=_matrix_axes, of_nothing=True
    ),
    " ".join(CONVOLUTIONS): Flow(Role.CONTRACTS, slice(2), addend=2, summed=_convolution_axes),
    "sum": Flow(Role.CONTRACTS, _FIRST, invert=_spread, of_nothing=True),
    "mean": Flow(Role.CONTRACTS, _FIRST, invert=_spread),
    "cumsum": Flow(Role.CONTRACTS, _FIRST),
    "max min logsumexp": Flow(data=_FIRST, invert=_spread),
    "rms_norm": Flow(Role.NORMALISES, _FIRST, plainly=_normalised, gains=(1,)),
    "layer_norm": Flow(Role.NORMALISES, _FIRST, plainly=_normalised, gains=(1,), addend=2),
    "rms_norm_gradient layer_norm_gradient": Flow(data=slice(2, 3), gains=(1,)),
    "softmax": Flow(data=_FIRST, invert=_logits, weights=True),
    "log_softmax rope": Flow(data=_FIRST),
    "attention": Flow(
        data=slice(2, 3), plainly=_attention, invert=_attended, partners=_attention_partners, size=_query_size
    ),
    "attention_lse attention_probabilities attention_correction": Flow(size=_query_size),
    "cross_entropy labels": _LOSS,
}
_BY_NAME = {name: flow for names, flow in _FLOWS.items() for name in names.split()}
_OPAQUE = Flow()


def flow_of(node: Description) -> Flow:
    return _BY_NAME.get(node.op, _OPAQUE)
