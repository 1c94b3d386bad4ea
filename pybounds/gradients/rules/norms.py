"""Gradients of the norms and of rotary embeddings."""

from dataclasses import replace

import numpy as np

from pybounds.gradients.backward import Backward, Gradients, gradient
from pybounds.graph.description import Description, describe, node
from pybounds.ops.norms.backward import input_gradient
from pybounds.ops.rope import layout


@gradient("rms_norm")
@gradient("layer_norm")
def _norm(back: Backward) -> Gradients:
    x, _, *bias = back.inputs
    plain = replace(back.node, inputs=(x, describe(1.0), *(describe(0.0) for _ in bias)))
    wrt_x = input_gradient(back.node, back.grad)
    if back.eager_dtype and bias:
        # The mean and the scale are results of the operator too, and PyTorch's CPU kernel saves them narrow.
        plain, wrt_x = (each.using(intermediates=back.eager_dtype) for each in (plain, wrt_x))
    return (
        wrt_x,
        back.summed(back.grad * back.inner(plain), 1) if back.wanted[1] else None,
        *(back.summed(back.grad, 2) if back.wanted[2] else None for _ in bias),
    )


@gradient("rope")
def _rope(back: Backward) -> Gradients:
    x, cos, sin = back.inputs
    turned = {**back.params, "transposed": not back.params["transposed"]}
    wrt_x = node("rope", [back.grad, cos, sin], x.shape, **turned)
    if not any(back.wanted[1:]):
        return wrt_x, None, None
    partner, entry, sign = layout(back.node)
    rotated, grad = (each[..., : len(partner)] for each in (x, back.grad))
    if back.params["transposed"]:
        rotated, grad = grad, rotated

    def per_entry(terms: Description, index: int) -> Description:
        if cos.shape[-1] < len(entry):
            first = np.flatnonzero(sign < 0)
            terms = back.inner(terms[..., first] + terms[..., partner[first]])
        return back.summed(terms, index)

    crossed = grad * rotated[..., partner] * sign.astype(np.float32)
    return wrt_x, per_entry(back.inner(grad * rotated), 1), per_entry(back.inner(crossed), 2)
