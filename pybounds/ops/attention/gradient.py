"""The gradients of attention, as FlashAttention computes them.

The probabilities are recomputed from the saved log-sum-exp, and each row's correction comes from the saved
output. The probabilities and the scores' gradient are rounded to the input format before their products.
"""

from dataclasses import replace
from typing import Any

from pybounds.graph.backward import Backward, Gradients
from pybounds.graph.description import Description, node
from pybounds.graph.passes import stored_dtype
from pybounds.ops.attention.spec import log_sum_exp
from pybounds.ops.casts import cast, intermediate
from pybounds.ops.functions.activations import tanh
from pybounds.ops.selection.spec import either
from pybounds.ops.structure.spec import broadcast_to


def output_gradient(back: Backward) -> Gradients:
    v, grad = back.inputs[2], back.grad
    probabilities = _probabilities(back, log_sum_exp(back.node))
    narrowed, shares = _narrowed(back, probabilities), intermediate(grad @ _for_each_head(back, v).mT)
    inputs = [*back.inputs, grad, (probabilities * abs(shares)).sum(-1)]
    from_output = _step(back, "attention_correction", inputs, saved=back.saved_dtype or _narrow_dtype(back))
    # A kernel that keeps its probabilities takes the correction from them instead.
    correction = either(from_output, intermediate(intermediate(narrowed * shares).sum(-1)))
    dq, dk, *dmask = _from_scores(back, narrowed * intermediate(shares - correction[..., None]))
    return dq, dk, _over_queries(back, narrowed, grad, 2), *dmask


def lse_gradient(back: Backward) -> Gradients:
    dq, dk, *dmask = _from_scores(
        back, _narrowed(back, _probabilities(back, back.node)) * back.grad[..., None]
    )
    return dq, dk, None, *dmask


def _probabilities(back: Backward, lse: Description) -> Description:
    q, k, _, *mask = back.inputs
    return _step(
        back, "attention_probabilities", [q, k, replace(lse, params={**lse.params, "saved": True}), *mask]
    )


def _step(back: Backward, op: str, inputs: list[Description], **params: Any) -> Description:
    """A step with the forward one's options and arithmetic."""
    found = node(op, inputs, **back.params, **params)
    return replace(found, arithmetic=back.node.arithmetic)


def _from_scores(back: Backward, scores: Description) -> Gradients:
    """The gradients of q, k and any mask, from that of the masked scores."""
    q, k, _, *mask = back.inputs
    keys, scale = _for_each_head(back, k), back.params["scale"]
    dmask = [None if x.dtype == "bool" else back.summed(_narrowed(back, scores), 3) for x in mask]
    if cap := back.params["softcap"]:
        level = intermediate(tanh(intermediate(intermediate(q @ keys.mT) * (scale / cap))))
        scores = intermediate(scores) * intermediate(1 - intermediate(level * level))
    # Some kernels round before they scale, and some after.
    products = either(_narrowed(back, scores) * scale, _narrowed(back, scores * scale))
    return products @ keys, _over_queries(back, products, q, 1), *dmask


def _narrow_dtype(back: Backward) -> str | None:
    dtype = stored_dtype(back.inputs[2])
    return dtype if dtype in ("float16", "bfloat16") else None


def _narrowed(back: Backward, x: Description) -> Description:
    dtype = _narrow_dtype(back)
    return cast(x, dtype) if dtype else intermediate(x)


def _group(back: Backward) -> int:
    q, k = back.inputs[:2]
    return 1 if q.ndim < 3 or k.shape[-3] == 0 else q.shape[-3] // k.shape[-3]


def _for_each_head(back: Backward, x: Description) -> Description:
    """Keys or values, repeated for each query head of their group."""
    if (group := _group(back)) == 1:
        return x
    *batch, heads, length, width = x.shape
    repeated = broadcast_to(x[..., None, :, :], (*batch, heads, group, length, width))
    return repeated.reshape(*batch, heads * group, length, width)


def _over_queries(back: Backward, weights: Description, x: Description, index: int) -> Description:
    """`weightsᵀ @ x`, summed over a group's heads too. Each head's share may be stored before that sum."""
    each = weights.mT @ x
    if (group := _group(back)) == 1:
        return back.summed(each, index)
    *batch, heads, length, width = x.shape
    stored = _narrowed(back, each).reshape(*batch, heads // group, group, weights.shape[-1], width).sum(-3)
    weights, x = (y.reshape(*batch, heads // group, group * length, y.shape[-1]) for y in (weights, x))
    return back.summed(either(stored, weights.mT @ x), index)
