"""Convolutions and their gradients. Lean's own geometry says which products make up each element."""

import numpy as np

from pybounds.ops.convolution.spec import geometry_of
from tests.meanings.comparing import reads
from tests.meanings.readings.sums import bias_of, multiplying
from tests.meanings.terms import Variant, lean
from tests.meanings.values import each

_OUTPUT, _GRAD_INPUT, _GRAD_WEIGHT = range(3)
_FLAT = {"size": 1, "kernel": 1, "stride": 1, "dilation": 1, "padBefore": 0, "padAfter": 0}


def _result(at):
    op = at.step.node.op
    return _GRAD_WEIGHT if "weight" in op else _GRAD_INPUT if "input" in op or "transpose" in op else _OUTPUT


def _geometry(at):
    """With the fields of both `Conv2d` and `ConvNd`."""
    found = geometry_of(at.step.node)
    axes = tuple(
        dict(zip(_FLAT, (a.size, a.kernel, a.stride, a.dilation, a.before, a.after), strict=True))
        for a in found.axes
    )
    channels = {"groups": found.groups, "inChannels": found.in_channels, "outChannels": found.out_channels}
    return channels | {"batch": 1, "axes": axes, "rows": (_FLAT, *axes)[-2], "columns": axes[-1]}


def _positions(at):
    """A tile's variables lie by group and channel. With one image, that is the result's own order."""
    node, shape = at.step.node, np.broadcast_shapes(*map(np.shape, at.given.values()))
    return each(list(np.ndindex(node.shape)).__getitem__, np.arange(node.size).reshape(shape))


def _biases(at, read):
    return np.broadcast_to(bias_of(at, read), at.step.node.shape[1]).__getitem__


@reads("conv2d_any_order")
def _(at):
    c, kind = _geometry(at), _result(at)
    names = ("outer", "channel", "row", "column") if len(c["axes"]) == 2 else ("outer", "channel", "column")

    def tensor(x):
        return lambda index: x[tuple(map(index.get, names))]

    def elements(read):
        inputs = tensor(read(0)), tensor(read(1)), *([] if kind == _GRAD_WEIGHT else [_biases(at, read)])
        indices = each(lambda position: {"row": 0} | dict(zip(names, position, strict=True)), _positions(at))
        return each(Variant(kind, *inputs), indices)

    exact = each(lean["PyBounds.ConvElement.exact"](c), elements(at.exact))
    return multiplying(at) | {"c": c, "e": elements(at.held), "exact": exact}


@reads("conv3d_any_order")
def _(at):
    c, result, positions = _geometry(at), Variant(_result(at)), _positions(at)
    factors = lean["PyBounds.ConvNd.factors"](c)(result)(at.exact(0).__getitem__)(at.exact(1).__getitem__)

    def exact(position):
        return _biases(at, at.exact)(position[1]) + sum(
            pair["fst"] * pair["snd"] for pair in factors(position)
        )

    return multiplying(at) | {
        "c": c,
        "result": result,
        "at_": positions,
        "first": at.held(0).__getitem__,
        "second": at.held(1).__getitem__,
        "bias": each(lambda position: _biases(at, at.held)(position[1]), positions),
        "exact": each(exact, positions),
    }
