"""Gradients of convolutions and of transposed convolutions."""

from typing import Any

from pybounds.graph.backward import Backward, Gradients
from pybounds.graph.description import Description, call
from pybounds.ops.convolution.spec import channel_sums, geometry_of


def _op(suffix: str, back: Backward, *inputs: Description, **options: Any) -> Description:
    return call(f"conv{back.inputs[1].ndim - 2}d{suffix}", *inputs, **options)


def _bias(back: Backward) -> list[Description]:
    return [channel_sums(back.grad, back.inputs[1].ndim - 2) for _ in back.inputs[2:]]


def convolution_gradient(back: Backward) -> Gradients:
    x, weight = back.inputs[:2]
    return (
        _op("_grad_input", back, back.grad, weight, input_shape=x.shape, **back.params),
        _op("_grad_weight", back, back.grad, x, weight_shape=weight.shape, **back.params),
        *_bias(back),
    )


def transposed_gradient(back: Backward) -> Gradients:
    x, weight = back.inputs[:2]
    geometry = geometry_of(back.node)
    # What `output_padding` added takes no part, so it comes off the padding, and then off `grad`.
    options = geometry.options | {"padding": [(a.before, max(a.after - a.unread, 0)) for a in geometry.axes]}
    grad = back.grad[..., *(slice(0, a.size - max(a.unread - a.after, 0)) for a in geometry.axes)]
    return (
        _op("", back, grad, weight, **options),
        _op("_grad_weight", back, x, grad, weight_shape=weight.shape, **options),
        *_bias(back),
    )
