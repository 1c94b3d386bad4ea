"""`cumsum`, `cumprod` and `prod`. Their steps work along the last axis."""

from typing import Any

from pybounds.errors import UsageError
from pybounds.graph import tiles
from pybounds.graph.description import Description, describe, node
from pybounds.graph.registry import function
from pybounds.graph.tiles import Shape
from pybounds.ops.structure.spec import broadcast_to, move_axis, pad_axis, rows


@function
def cumsum(x: Any, axis: int = -1, *, exclusive: bool = False) -> Description:
    """The sum of each prefix along `axis`. An `exclusive` prefix leaves out its own element."""
    return _scan("cumsum", describe(x), axis, 0.0 if exclusive else None)


@function
def cumprod(x: Any, axis: int = -1, *, exclusive: bool = False) -> Description:
    """The product of each prefix along `axis`. An `exclusive` prefix leaves out its own element."""
    return _scan("cumprod", describe(x), axis, 1.0 if exclusive else None)


@function
def prod(x: Any, axis: Any = None, *, keepdims: bool = False) -> Description:
    """The product over one axis, a tuple of them or all, in any order."""
    x = describe(x)
    axes = tiles.normal_axes(axis, x.ndim)
    factors, shape = rows(x, axes), tiles.reduced(x.shape, axes, keepdims)
    if not factors.shape[-1]:
        return broadcast_to(1.0, shape)
    return node("prod", [factors]).reshape(shape)


def _scan(op: str, x: Description, axis: int, first: float | None) -> Description:
    last = move_axis(x, axis, -1)
    if first is None or not x.size:
        return move_axis(node(op, [last]), -1, axis)
    return move_axis(pad_axis(_scan(op, last[..., :-1], -1, None), -1, 1, 0, first), -1, axis)


def scanned_shape(scan: Description, *, last_only: bool = False) -> Shape:
    shape = scan.inputs[0].shape
    if not shape or (last_only and not shape[-1]):
        raise UsageError(f"{scan.op} has nothing to run along in the shape {shape}.")
    return (*shape[:-1], 1) if last_only else shape
