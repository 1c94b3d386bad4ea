"""The public convolutions. Options mean what they do in `torch.nn.functional`."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ParamSpec

from pybounds.errors import UsageError
from pybounds.graph.description import Description, describe, node
from pybounds.graph.registry import function
from pybounds.ops.convolution.geometry import Geometry, Padding, PerAxis, Shape, direct, transposed

FORWARD = ("conv1d", "conv2d", "conv3d")
TRANSPOSED = ("conv_transpose1d", "conv_transpose2d", "conv_transpose3d")
GRAD_INPUT = ("conv1d_grad_input", "conv2d_grad_input", "conv3d_grad_input")
GRAD_WEIGHT = ("conv1d_grad_weight", "conv2d_grad_weight", "conv3d_grad_weight")


Arguments = ParamSpec("Arguments")


@function
def conv2d(
    x: Any,
    weight: Any,
    bias: Any = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Description:
    """The convolution of `x`, of shape `([batch,] channels, height, width)`, with `weight`, of shape
    `(output channels, channels / groups, height, width)`. The bias is one more term of each sum.

    `stride`, `padding` and `dilation` take a number, or one for each axis. An axis's padding may be a
    pair `(before, after)`, and the whole may be `"same"` or `"valid"`.
    """
    return _build(
        "conv2d", [x, weight, bias], stride=stride, padding=padding, dilation=dilation, groups=groups
    )


@function
def conv2d_grad_input(
    grad: Any,
    weight: Any,
    *,
    input_shape: Sequence[int],
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Description:
    """The gradient of `conv2d` for its input, given the upstream gradient `grad`."""
    return _build(
        "conv2d_grad_input",
        [grad, weight],
        input_shape=input_shape,
        stride=stride,
        padding=padding,
        dilation=dilation,
        groups=groups,
    )


@function
def conv2d_grad_weight(
    grad: Any,
    x: Any,
    *,
    weight_shape: Sequence[int],
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Description:
    """The gradient of `conv2d` for its weight, given the upstream gradient `grad`."""
    return _build(
        "conv2d_grad_weight",
        [grad, x],
        weight_shape=weight_shape,
        stride=stride,
        padding=padding,
        dilation=dilation,
        groups=groups,
    )


@function
def conv_transpose2d(
    x: Any,
    weight: Any,
    bias: Any = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Description:
    """The transposed convolution. `weight` is `(channels, output channels / groups, height, width)`."""
    return _build(
        "conv_transpose2d",
        [x, weight, bias],
        output_padding=output_padding,
        stride=stride,
        padding=padding,
        dilation=dilation,
        groups=groups,
    )


@function
def conv2d_grad_bias(grad: Any) -> Description:
    """The gradient of `conv2d` for its bias: the sum of `grad` over all but its channels."""
    grad = describe(grad)
    if grad.ndim not in (3, 4):
        raise UsageError(f"conv2d_grad_bias: grad is ([batch,] channels, height, width), not {grad.shape}.")
    return channel_sums(grad, 2)


def _along(rank: int, builder: Callable[Arguments, Description]) -> Callable[Arguments, Description]:
    """The op that takes the same arguments as `builder`, with `rank` spatial axes."""
    name, signature = builder.__name__.replace("2d", f"{rank}d"), inspect.signature(builder)

    @functools.wraps(builder)
    def build(*arguments: Arguments.args, **options: Arguments.kwargs) -> Description:
        given = signature.bind(*arguments, **options)
        given.apply_defaults()
        return _build(name, list(given.args), **given.kwargs)

    build.__name__ = build.__qualname__ = name
    build.__doc__ = f"`{builder.__name__}` along {'one axis' if rank == 1 else 'three axes'}."
    return function(build)


conv1d = _along(1, conv2d)
conv1d_grad_input = _along(1, conv2d_grad_input)
conv1d_grad_weight = _along(1, conv2d_grad_weight)
conv_transpose1d = _along(1, conv_transpose2d)
conv3d = _along(3, conv2d)
conv3d_grad_input = _along(3, conv2d_grad_input)
conv3d_grad_weight = _along(3, conv2d_grad_weight)
conv_transpose3d = _along(3, conv_transpose2d)


def channel_sums(x: Description, rank: int) -> Description:
    return x.sum(tuple(axis for axis in range(x.ndim) if axis != x.ndim - rank - 1))


def geometry_of(convolution: Description) -> Geometry:
    """That of the forward convolution which a node is, or is a gradient of."""
    return _geometry(convolution.op, [x.shape for x in convolution.inputs], convolution.params)


def rank_of(op: str) -> int:
    return 1 if "1d" in op else 2 if "2d" in op else 3


def _geometry(op: str, shapes: Sequence[Shape], params: Mapping[str, Any]) -> Geometry:
    rank, options = rank_of(op), dict(params)
    if op in FORWARD:
        return direct(rank, shapes[0], shapes[1], **options)
    if op in TRANSPOSED:
        return transposed(rank, shapes[0], shapes[1], **options)
    x, weight = options.pop("input_shape", shapes[1]), options.pop("weight_shape", shapes[1])
    geometry = direct(rank, x, weight, **options)
    if shapes[0] != geometry.output_shape:
        raise UsageError(
            f"grad has the shape {shapes[0]}, but this convolution gives {geometry.output_shape}."
        )
    return geometry


def convolution_shape(convolution: Description) -> Shape:
    op, inputs, geometry = convolution.op, convolution.inputs, geometry_of(convolution)
    if op in GRAD_WEIGHT:
        return geometry.weight_shape
    shape = geometry.output_shape if op in FORWARD else geometry.input_shape
    if len(inputs) > 2 and inputs[2].shape != (channels := (shape[len(geometry.batch)],)):
        raise UsageError(f"{op}: the bias must have the shape {channels}, not {inputs[2].shape}.")
    return shape


def _build(op: str, arguments: list[Any], **options: Any) -> Description:
    inputs = [describe(x) for at, x in enumerate(arguments) if at < 2 or x is not None]
    try:
        geometry = _geometry(op, [x.shape for x in inputs], options)
    except UsageError as error:
        raise UsageError(f"{op}: {error}") from None
    params = geometry.options
    if op in GRAD_WEIGHT:
        params["weight_shape"] = geometry.weight_shape
    elif op in GRAD_INPUT:
        params["input_shape"] = geometry.input_shape
    elif op in TRANSPOSED:
        params["output_padding"] = tuple(axis.unread for axis in geometry.axes)
    return node(op, inputs, **params)
