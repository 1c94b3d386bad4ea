"""The public scatters. Their arguments are PyTorch's."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pybounds.arrays.dtypes import is_float
from pybounds.errors import UsageError
from pybounds.graph import tiles
from pybounds.graph.description import Description, describe, node
from pybounds.graph.passes import exact
from pybounds.graph.registry import function
from pybounds.graph.tiles import Shape
from pybounds.ops.selection.spec import maximum
from pybounds.ops.structure.spec import broadcast_to, move_axis
from pybounds.rules.operands import common_shape, shared_dtype

_NEUTRAL = {"sum": 0.0, "mean": 0.0, "prod": 1.0, "max": -math.inf, "min": math.inf, "set": 0.0}
_SPELLINGS = {"amax": "max", "amin": "min", "add": "sum", "multiply": "prod"}


def scattered_shape(scatter: Description) -> Shape:
    base, updates, *indices = scatter.inputs
    if any(at.dtype == "bool" or is_float(at.dtype or "") for at in indices):
        raise UsageError("An array of indices must have an integer type.")
    expected = common_shape(scatter.op, *(at.shape for at in indices)) + base.shape[len(indices) :]
    if len(indices) > base.ndim or updates.shape != expected:
        raise UsageError(
            f"{scatter.op}: these indices into the shape {base.shape} take updates of shape {expected}, "
            f"not {updates.shape}."
        )
    return base.shape


def scattered(
    op: str, base: Any, indices: Sequence[Description], updates: Any, shape: Shape, **params: Any
) -> Description:
    """A scatter into `shape`, of a base and updates that may be numbers."""
    each = common_shape(op, *(at.shape for at in indices)) + shape[len(indices) :]
    operands = broadcast_to(base, shape), broadcast_to(updates, each)
    found = node(op, [*operands, *indices], dtype=shared_dtype(*operands) if params else None, **params)
    # Integers add exactly, whatever the kernel's floating-point arithmetic is.
    return exact(found) if all(x.dtype and not is_float(x.dtype) for x in operands) else found


@function
def scatter(
    x: Any, indices: Sequence[Any], updates: Any, reduce: str = "sum", *, include_self: bool = True
) -> Description:
    """`x`, with `updates` combined into `x[tuple(indices)]`, in any order.

    `reduce` is "sum", "mean", "prod", "max", "min" or "set", under which any one update of an element may
    stay. Without `include_self`, an element that gets an update takes no part itself.
    """
    if (name := _SPELLINGS.get(reduce, reduce)) not in _NEUTRAL:
        raise UsageError(f"scatter: reduce is one of {', '.join(_NEUTRAL)}, not {reduce!r}.")
    if not isinstance(indices, tuple | list) or not indices:
        raise UsageError("scatter: the indices are a tuple of integer arrays, one for each leading axis.")
    x, at = describe(x), [describe(each) for each in indices]
    if not include_self and name != "set":
        x = scattered("scatter_pick", x, at, _NEUTRAL[name], x.shape, keep="any")
    if name in ("max", "min", "set"):
        return scattered("scatter_pick", x, at, updates, x.shape, keep="any" if name == "set" else name)
    total = scattered("scatter_multiply" if name == "prod" else "scatter_add", x, at, updates, x.shape)
    if name != "mean":
        return total
    one, counted = np.ones((), np.int64), x.shape[: len(at)] + (1,) * (x.ndim - len(at))
    return total / maximum(scattered("scatter_add", one * include_self, at, one, counted), one)


@function
def scatter_reduce(
    x: Any, axis: int, index: Any, src: Any, reduce: str, *, include_self: bool = True
) -> Description:
    """Combines each element of `src` into `x`, at its own position but with `index` along `axis`."""
    x, index, src = describe(x), describe(index), describe(src)
    axis = tiles.normal_axis(axis, x.ndim)
    if index.ndim != x.ndim or src.ndim not in (0, x.ndim):
        raise UsageError(
            f"scatter: the shapes {x.shape}, {index.shape} and {src.shape} need as many axes each."
        )
    grids = np.indices(index.shape, sparse=True)
    updates = src[tiles.whole(index.shape)] if src.ndim else src
    return scatter(x, [*grids[:axis], index, *grids[axis + 1 :]], updates, reduce, include_self=include_self)


@function
def scatter_add(x: Any, axis: int, index: Any, src: Any) -> Description:
    """`scatter_reduce` with a sum."""
    return scatter_reduce(x, axis, index, src, "sum")


@function
def index_add(x: Any, axis: int, index: Any, src: Any) -> Description:
    """Adds each slice of `src` along `axis` to the slice of `x` that the vector `index` names."""
    return move_axis(
        scatter(move_axis(describe(x), axis, 0), [index], move_axis(describe(src), axis, 0)), 0, axis
    )
