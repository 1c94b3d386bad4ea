"""A gradient of attention in ordinary ops, as FlashAttention computes it.

It takes four times as long to enclose as the single step. But each rounding to 16 bits is then charged by
its own binade, which narrows the bound by about a tenth.
"""

from pybounds.graph.description import Description, node
from pybounds.graph.passes import stored_dtype
from pybounds.ops.attention.spec import forward_pass
from pybounds.ops.attention.terms import group_size
from pybounds.ops.casts import cast, intermediate
from pybounds.ops.functions.activations import tanh
from pybounds.ops.selection.spec import either
from pybounds.ops.structure.spec import broadcast_to


def spelt_out(gradient: Description) -> Description:
    forward, grad, params = forward_pass(gradient), gradient.inputs[-1], gradient.params
    q, k, v, *mask = forward.inputs
    group, own = group_size(gradient), stored_dtype(v)

    def narrowed(x: Description) -> Description:
        return cast(x, own) if own in ("float16", "bfloat16") else intermediate(x)

    def over_queries(weights: Description, x: Description) -> Description:
        """`weightsᵀ @ x`, summed over a group's heads too. Each head's share may be stored before that."""
        each = weights.mT @ x
        if group == 1:
            return each
        *batch, heads, length, width = x.shape
        stored = narrowed(each).reshape(*batch, heads // group, group, weights.shape[-1], width).sum(-3)
        weights, x = (y.reshape(*batch, heads // group, group * length, y.shape[-1]) for y in (weights, x))
        return either(stored, weights.mT @ x)

    lse = node("attention_lse", forward.inputs, **forward.params, saved=True)
    probabilities = node("attention_probabilities", [q, k, lse, *mask], **forward.params)
    held = narrowed(probabilities)
    if params["wrt"] == "v":
        return over_queries(held, grad)
    if params["upstream"] == "lse":
        scores = held * grad[..., None]
    else:
        shares = intermediate(grad @ _for_each_head(v, group).mT)
        inputs = [*gradient.inputs, (probabilities * abs(shares)).sum(-1)]
        from_output = node("attention_correction", inputs, **forward.params, saved=params["saved"])
        # A kernel that keeps its probabilities takes the correction from them instead.
        correction = either(from_output, intermediate(intermediate(held * shares).sum(-1)))
        scores = held * intermediate(shares - correction[..., None])
    if params["wrt"] == "mask":
        return narrowed(scores)

    keys, scale = _for_each_head(k, group), params["scale"]
    if cap := params["softcap"]:
        level = intermediate(tanh(intermediate(intermediate(q @ keys.mT) * (scale / cap))))
        scores = intermediate(scores) * intermediate(1 - intermediate(level * level))
    # Some kernels round before they scale, and some after.
    products = either(narrowed(scores) * scale, narrowed(scores * scale))
    return products @ keys if params["wrt"] == "q" else over_queries(products, q)


def _for_each_head(x: Description, group: int) -> Description:
    """Keys or values, repeated for each query head of their group."""
    if group == 1:
        return x
    *batch, heads, length, width = x.shape
    repeated = broadcast_to(x[..., None, :, :], (*batch, heads, group, length, width))
    return repeated.reshape(*batch, heads * group, length, width)
