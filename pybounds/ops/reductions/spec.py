"""`sum`, `mean`, `max` and `min` over any axes."""

from typing import Any

from pybounds.errors import UsageError
from pybounds.graph import tiles
from pybounds.graph.description import Description, describe, node
from pybounds.graph.registry import function
from pybounds.graph.tiles import Shape


@function
def sum(x: Any, axis: Any = None, *, keepdims: bool = False) -> Description:
    """The sum over one axis, a tuple of them or all, in any order."""
    return _reduction("sum", x, axis, keepdims)


@function
def mean(x: Any, axis: Any = None, *, keepdims: bool = False) -> Description:
    """The mean. A kernel may divide its sum or each term, or multiply by the reciprocal."""
    return _reduction("mean", x, axis, keepdims)


@function
def max(x: Any, axis: Any = None, *, keepdims: bool = False) -> Description:
    """The greatest element. A NaN among them must show in the result."""
    return _reduction("max", x, axis, keepdims)


@function
def min(x: Any, axis: Any = None, *, keepdims: bool = False) -> Description:
    """The least element. A NaN among them must show in the result."""
    return _reduction("min", x, axis, keepdims)


def _reduction(op: str, x: Any, axis: Any, keepdims: bool) -> Description:
    x = describe(x)
    dtype = x.dtype if op in ("max", "min") else None
    return node(op, [x], dtype=dtype, axis=tiles.normal_axes(axis, x.ndim), keepdims=keepdims)


def reduced_shape(reduction: Description) -> Shape:
    shape, axes = reduction.inputs[0].shape, reduction.params["axis"]
    if axes != tiles.normal_axes(axes, len(shape)):
        raise UsageError(f"{reduction.op}: the axes {axes} are not counted from zero, in order.")
    if reduction.primitive.picks and any(shape[each] == 0 for each in axes):
        raise UsageError(
            f"{reduction.op}: axis {axes} of the shape {shape} is empty, so there is no {reduction.op}imum."
        )
    return tiles.reduced(shape, axes, reduction.params["keepdims"])
