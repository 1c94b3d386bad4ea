"""Operators that write elements to the indices in a tensor, or combine them there in any order."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from pybounds.graph.description import Description
from pybounds.ops.scatter.spec import scatter
from pybounds.ops.selection.spec import where
from pybounds.ops.structure.spec import broadcast_to, move_axis, transpose
from pybounds.pytorch.known import Certainty, unless_doubtful
from pybounds.pytorch.operators.table import Call, Kind, lowers
from pybounds.pytorch.operators.views import by_position

_TOPIC = "Indexing"


def _combined(
    call: Call,
    x: Description,
    indices: Sequence[Any],
    updates: Description,
    reduce: str,
    include_self: bool = True,
) -> Description:
    """`indices` are for the leading axes: arrays, and arguments of the call."""
    leading = np.broadcast_shapes(*(index.shape for index in indices))
    updates, sent = broadcast_to(updates, leading + x.shape[len(indices) :]), list(indices)
    if not updates.size:
        return x
    for at, index in enumerate(indices):
        if isinstance(index, Description) and call.certainty(index) == Certainty.ROUTED:
            # An element that may not have been selected is missing there, and lands nowhere else.
            sent[at] = call.known(index).numpy()
            updates = unless_doubtful(updates, broadcast_to(index != sent[at], leading))
    result = scatter(x, sent, updates, reduce, include_self=include_self)
    # Atomics on a 16-bit tensor round each partial sum to it.
    atomic = (
        call.rounds and call.dtype in ("float16", "bfloat16") and reduce in ("sum", "add", "prod", "multiply")
    )
    return result.using(acc=call.dtype) if atomic else result


def _elementwise(
    call: Call, x: Description, dim: int, index: Description, src: Any, reduce: str, include_self: bool = True
) -> Description:
    """Each element of `src` goes to its own position, but with `index` along `dim`."""
    if not index.size:
        return x
    x, shape = x.reshape(x.shape or 1), index.shape or (1,)
    grids: list[Any] = list(np.indices(shape, sparse=True))
    grids[dim] = index
    src = (
        src.reshape(src.shape or 1)[tuple(map(slice, shape))]
        if isinstance(src, Description)
        else call.number(src)
    )
    src = src.reshape(np.broadcast_shapes(*(grid.shape for grid in grids))) if src.ndim else src
    return _combined(call, x, grids, src, reduce, include_self).reshape(call.shape)


@lowers(_TOPIC, "scatter.src", Kind.MOVES)
def _scatter(call: Call, x: Description, dim: int, index: Description, src: Description) -> Description:
    if call.certainty(index) != Certainty.EXACT:
        return _elementwise(call, x, dim, index, src, "set")
    return by_position(call, {"x": x, "dim": dim, "index": call.known(index).long(), "src": src})


@lowers(_TOPIC, "scatter.value", Kind.MOVES)
def _scatter_value(call: Call, x: Description, dim: int, index: Description, value: float) -> Description:
    if call.certainty(index) != Certainty.EXACT:
        return _elementwise(call, x, dim, index, value, "set")
    chosen = torch.zeros(x.shape, dtype=torch.bool).scatter(dim, call.known(index).long(), True)
    return where(chosen, call.number(value), x)


@lowers(_TOPIC, "scatter_add scatter.reduce scatter_reduce.two")
def _scatter_reduce(
    call: Call,
    x: Description,
    dim: int,
    index: Description,
    src: Any,
    reduce: str = "sum",
    include_self: bool = True,
) -> Description:
    return _elementwise(call, x, dim, index, src, reduce, include_self)


@lowers(_TOPIC, "scatter.value_reduce")
def _scatter_reduce_value(
    call: Call, x: Description, dim: int, index: Description, value: float, reduce: str
) -> Any:
    return _elementwise(call, x, dim, index, value, reduce)


@lowers(_TOPIC, "index_add index_reduce")
def _index_reduce(
    call: Call,
    x: Description,
    dim: int,
    index: Description,
    source: Description,
    alpha: float = 1,
    reduce: str = "sum",
    include_self: bool = True,
) -> Description:
    x, source = (move_axis(each.reshape(each.shape or 1), dim, 0) for each in (x, source))
    source = source if alpha == 1 else call.rounded(call.number(alpha) * source)
    source = source.reshape(index.shape + x.shape[1:])
    return move_axis(_combined(call, x, [index], source, reduce, include_self), 0, dim)


@lowers(_TOPIC, "index_put _unsafe_index_put", Kind.MOVES)
def _index_put(
    call: Call, x: Description, indices: Sequence[Any], values: Description, accumulate: bool
) -> Any:
    axes = [at for at, index in enumerate(indices) if index is not None]
    given = [indices[at] for at in axes]
    exact = all(call.certainty(index) == Certainty.EXACT for index in given)
    if len(given) == 1 and given[0].dtype == "bool" and not accumulate:
        mask = given[0].reshape(*given[0].shape, *[1] * (x.ndim - given[0].ndim - axes[0]))
        if values.size == 1:
            return where(mask, values.reshape(()), x)
        known = call.known(given[0])
        result = by_position(call, {"x": x, "indices": [*indices[: axes[0]], known], "values": values})
        doubt = mask != known.reshape(mask.shape)
        return result if exact else unless_doubtful(result, broadcast_to(doubt, x.shape))
    if exact and not accumulate:
        known = [None if index is None else call.known(index) for index in indices]
        return by_position(call, {"x": x, "indices": known, "values": values})
    order = [*axes, *(axis for axis in range(x.ndim) if axis not in axes)]
    leading, kept = (
        np.broadcast_shapes(*(index.shape for index in given)),
        transpose(x, order).shape[len(axes) :],
    )
    # The indices' shape stands where they stood if they were side by side, and otherwise first.
    before = axes[0] if axes[-1] - axes[0] < len(axes) else 0
    values = values.reshape(values.shape[max(0, values.ndim - len(leading + kept)) :])
    values, count = broadcast_to(values, kept[:before] + leading + kept[before:]), len(leading)
    values = transpose(
        values, [*range(before, before + count), *range(before), *range(before + count, values.ndim)]
    )
    result = _combined(call, transpose(x, order), given, values, "sum" if accumulate else "set")
    return transpose(call.rounded(result), np.argsort(order).tolist())
