"""Operators that move elements to or from the indices in a tensor."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from pybounds.errors import Refusal, UsageError
from pybounds.graph.description import Description
from pybounds.graph.tiles import along
from pybounds.ops.casts import intermediate
from pybounds.ops.indexing.spec import take_along_axis
from pybounds.ops.pooling import first_extreme
from pybounds.ops.selection.spec import where
from pybounds.ops.structure.spec import broadcast_to, detach, move_axis
from pybounds.pytorch.known import unless_doubtful
from pybounds.pytorch.operators.table import Call, Kind, lowers
from pybounds.pytorch.operators.views import by_position

_TOPIC = "Indexing"


def _at_least_1d(x: Description) -> Description:
    return x.reshape(x.shape or 1)


@lowers(_TOPIC, "index_select", Kind.MOVES)
def _index_select(call: Call, x: Description, dim: int, index: Description) -> Description:
    return _at_least_1d(x)[along(dim, index)].reshape(call.shape)


@lowers(_TOPIC, "index.Tensor _unsafe_index.Tensor", Kind.MOVES)
def _index(_: Call, x: Description, indices: Sequence[Description | None]) -> Description:
    return x[tuple(slice(None) if index is None else index for index in indices)]


@lowers(_TOPIC, "gather", Kind.MOVES)
def _gather(call: Call, x: Description, dim: int, index: Description) -> Description:
    x, index = _at_least_1d(x), _at_least_1d(index)
    parts = [slice(None) if axis == dim % x.ndim else slice(size) for axis, size in enumerate(index.shape)]
    return take_along_axis(x[tuple(parts)], index, dim).reshape(call.shape)


@lowers(_TOPIC, "embedding", Kind.MOVES)
def _embedding(
    call: Call, weight: Description, indices: Description, padding_idx: int, scale_grad_by_freq: bool
) -> Description:
    found = weight[indices]
    if scale_grad_by_freq:
        _, inverse, counts = np.unique(call.known(indices).numpy(), return_inverse=True, return_counts=True)
        # It adds exactly zero, and carries the gradient.
        shared = detach(found) + (found - detach(found)) / counts[inverse].reshape(*indices.shape, 1)
        found = where(abs(found) < np.inf, shared, found)
    return found if padding_idx < 0 else where((indices == padding_idx)[..., None], detach(found), found)


@lowers(_TOPIC, "embedding_bag embedding_bag.padding_idx _embedding_bag")
def _embedding_bag(
    call: Call,
    weight: Description,
    indices: Description,
    offsets: Description,
    scale_grad_by_freq: bool,
    mode: int,
    per_sample_weights: Description | None,
    include_last_offset: bool,
    padding_idx: int | None = None,
) -> Description:
    """Each bag is padded to the longest, and then summed in any order."""
    starts = call.known(offsets).numpy()
    starts, last = (starts[:-1], starts[-1]) if include_last_offset else (starts, len(indices))
    stops = np.append(starts[1:], last)
    if len(starts) and (starts[0] or (stops < starts).any() or last > len(indices)):
        raise UsageError("its offsets must rise from zero, within the indices.")
    taps = starts[:, None] + np.arange(max(1, (stops - starts).max(initial=0)))
    inside, taps = taps < stops[:, None], taps.clip(0, len(indices) - 1)
    if not indices.size:
        return broadcast_to(0.0, call.shape)
    if padding_idx is not None and padding_idx >= 0:
        inside = inside & (call.known(indices).numpy()[taps] != padding_idx)
    rows = _embedding(call, weight, indices, -1, scale_grad_by_freq)
    rows = rows if per_sample_weights is None else intermediate(rows * per_sample_weights[:, None])
    counts = inside.sum(-1, keepdims=True)
    terms = move_axis(where(inside[..., None], rows[taps], -np.inf if mode == 2 else 0.0), 1, -1)
    if mode == 2:
        return where(counts > 0, first_extreme("maximum", terms), 0.0)
    return terms.sum(-1) if mode == 0 else intermediate(terms.sum(-1)) / counts.clip(1, None)


@lowers(_TOPIC, "scatter.src", Kind.MOVES)
def _scatter(call: Call, x: Description, dim: int, index: Description, src: Description) -> Description:
    if not index.size:
        return x
    src = _at_least_1d(src)[tuple(map(slice, _at_least_1d(index).shape))].reshape(index.shape)
    if call.is_exact(index):
        return by_position(call, {"x": x, "dim": dim, "index": call.known(index).long(), "src": src})
    return _scatter_choices(x, dim, index, src)


@lowers(_TOPIC, "scatter.value", Kind.MOVES)
def _scatter_value(call: Call, x: Description, dim: int, index: Description, value: float) -> Description:
    if not call.is_exact(index):
        return _scatter_choices(x, dim, index, broadcast_to(call.number(value), index.shape))
    chosen = torch.zeros(x.shape, dtype=torch.bool).scatter(dim, call.known(index).long(), True)
    return where(chosen, call.number(value), x)


def _scatter_choices(x: Description, dim: int, index: Description, src: Description) -> Description:
    """A comparison for each choice covers every index that it may be."""
    if any(a != b for at, (a, b) in enumerate(zip(x.shape, index.shape, strict=True)) if at != dim % x.ndim):
        raise Refusal("its indices are choices, for only a part of the tensor. Slice the tensor first.")
    positions = np.arange(x.shape[dim]).reshape(-1, *[1] * (x.ndim - 1 - dim % x.ndim))
    for at in range(index.shape[dim]):
        one = along(dim, slice(at, at + 1))
        x = where(index[one] == positions, src[one], x)
    return x


@lowers(_TOPIC, "index_put _unsafe_index_put", Kind.MOVES)
def _index_put(
    call: Call, x: Description, indices: Sequence[Any], values: Description, accumulate: bool
) -> Description:
    if accumulate:
        raise Refusal("it accumulates.")
    given = [index for index in indices if index is not None]
    mask = None
    if len(given) == 1 and given[0].dtype == "bool":
        after = x.ndim - given[0].ndim - next(at for at, index in enumerate(indices) if index is not None)
        mask = given[0].reshape(*given[0].shape, *[1] * after)
        if values.size == 1:
            return where(mask, values.reshape(()), x)
    known = [None if index is None else call.known(index) for index in indices]
    result = by_position(call, {"x": x, "indices": known, "values": values})
    for index in given:
        if mask is not None and not call.is_exact(index):
            result = unless_doubtful(
                result, broadcast_to(mask != call.known(index).reshape(mask.shape), x.shape)
            )
        elif not call.is_exact(index):
            result = _doubted_where_written(call, result, known, indices, index)
    return result


def _doubted_where_written(
    call: Call, result: Description, known: Sequence[Any], indices: Sequence[Any], index: Description
) -> Description:
    if not index.size:
        return result
    # Each element that is written learns which of this tensor's indices sent it there.
    key = tuple(slice(None) if each is None else each for each in known)
    shape = np.broadcast_shapes(*(each.shape for each in indices if each is not None))
    senders = torch.zeros(result.shape, dtype=torch.int64)
    written = torch.zeros(result.shape, dtype=torch.bool).index_put_(known, torch.tensor(True))
    numbers = torch.arange(index.size).reshape(index.shape).expand(shape)
    places = [at for at, each in enumerate(indices) if each is not None]
    before = places[0] if places[-1] - places[0] < len(places) else 0
    senders[key] = numbers.reshape(*shape, *[1] * (senders[key].ndim - before - len(shape)))
    doubt = (index != call.known(index)).reshape(-1)[senders]
    return unless_doubtful(result, doubt & written.numpy())
