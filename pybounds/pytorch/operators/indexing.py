"""Operators that take elements from the indices in a tensor."""

from collections.abc import Sequence

import numpy as np

from pybounds.errors import UsageError
from pybounds.graph.description import Description
from pybounds.graph.tiles import along
from pybounds.ops.casts import intermediate
from pybounds.ops.indexing.spec import take_along_axis
from pybounds.ops.pooling import first_extreme
from pybounds.ops.selection.spec import where
from pybounds.ops.structure.spec import broadcast_to, detach, move_axis
from pybounds.pytorch.operators.table import Call, Kind, lowers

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
