"""Reductions, with their gradients."""

from collections.abc import Iterator
from functools import partial
from typing import Any, TypedDict

from pybounds.graph.backward import Backward, Gradients
from pybounds.graph.description import Description
from pybounds.graph.flow import Role, reducing
from pybounds.graph.primitive import Primitive, Remedy, linear
from pybounds.graph.registry import register
from pybounds.ops.reductions.enclosure import (
    enclose_extreme,
    enclose_mean,
    enclose_sum,
    reduction_tile,
    sum_corner,
)
from pybounds.ops.reductions.probes import extreme_probes, sum_probes
from pybounds.ops.reductions.spec import reduced_shape
from pybounds.ops.selection.spec import where
from pybounds.ops.structure.spec import broadcast_to, reshape
from pybounds.rules.remedies import stored_after_each


class _Reduced(TypedDict):
    axis: tuple[int, ...]
    keepdims: bool


def _unreduced(reduction: Description, x: Description) -> Description:
    """`x`, which has the result's shape, with an axis of size one for each that was reduced."""
    axes = reduction.params["axis"]
    return reshape(x, [1 if axis in axes else size for axis, size in enumerate(reduction.inputs[0].shape)])


def _sum_gradient(back: Backward) -> Gradients:
    return (broadcast_to(_unreduced(back.node, back.grad), back.inputs[0].shape),)


def _mean_gradient(back: Backward) -> Gradients:
    (x,) = back.inputs
    count = x.size // (back.node.size or 1)
    return (broadcast_to(_unreduced(back.node, back.grad) / count, x.shape),)


def _extreme_gradient(back: Backward) -> Gradients:
    """Elements that tie share the gradient evenly, as in JAX and in `torch.amax`."""
    winners = back.inputs[0] == _unreduced(back.node, back.node)
    count = _unreduced(back.node, where(winners, 1, 0).sum(back.params["axis"]))
    # However uncertain the winners are, there is one.
    return (where(winners, _unreduced(back.node, back.grad) / where(count <= 1, 1, count), 0),)


def _stored_sums(total: Description) -> Iterator[Remedy]:
    """A sum over all but the channels is a convolution's bias gradient."""
    if total.params["axis"] in [(0, 2), (0, 2, 3)]:
        yield from stored_after_each(total, "image of the batch", total.inputs[0].shape[0])


def _reduction(name: str, **fields: Any) -> Primitive:
    return Primitive(
        name,
        operands=1,
        params=_Reduced,
        shape=reduced_shape,
        theorem=f"PyBounds.{name}_any_order",
        error_model="EM-RED",
        tile=reduction_tile,
        **fields,
    )


register(
    _reduction(
        "sum",
        enclose=enclose_sum,
        reads_once=True,
        uses_context=True,
        gradient=_sum_gradient,
        probes=sum_probes,
        flow=reducing(Role.CONTRACTS, "axis"),
        remedies=_stored_sums,
        corner=sum_corner,
        adds=True,
        monotone=True,
        degree=linear,
    ),
    _reduction(
        "mean",
        enclose=enclose_mean,
        reads_once=True,
        gradient=_mean_gradient,
        probes=partial(sum_probes, mean=True),
        flow=reducing(Role.CONTRACTS, "axis"),
        monotone=True,
        degree=linear,
    ),
    *(
        _reduction(
            name,
            enclose=enclose_extreme,
            gradient=_extreme_gradient,
            probes=partial(extreme_probes, sign=sign),
            flow=reducing(Role.MIXES, "axis"),
            picks=slice(None),
            kink=lambda step: step.inputs[0] - _unreduced(step, step),
        )
        for name, sign in (("max", 1), ("min", -1))
    ),
)
