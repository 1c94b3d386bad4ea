"""Operators that make tensors, convert them or move their elements."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from pybounds.arrays.dtypes import is_float
from pybounds.errors import Refusal
from pybounds.graph.description import Description, describe
from pybounds.ops.indexing import along, known_values, take_along_axis
from pybounds.ops.selection import where
from pybounds.ops.structure import broadcast_to, concatenate, detach, pad_axis, transpose
from pybounds.pytorch.operators.table import Call, Kind, holds_number, known_tensor, lowers

_MAKING, _VIEWS, _INDEXING = "Making and converting", "Shapes", "Indexing"


def _filled(call: Call, value: float) -> Any:
    if holds_number(call.dtype, value):
        return torch.tensor(value, dtype=call.example.dtype, device=call.example.device).expand(call.shape)
    return broadcast_to(call.rounded(value), call.shape)


@lowers(_MAKING, "full full_like fill.Scalar", Kind.MAKES)
def _full(call: Call, _: Any, value: float, **__: Any) -> Any:
    return _filled(call, value)


@lowers(_MAKING, "scalar_tensor", Kind.MAKES)
def _scalar(call: Call, value: float, **_: Any) -> Any:
    return _filled(call, value)


@lowers(_MAKING, "empty.memory_format empty_strided empty_like empty_permuted", Kind.MAKES)
def _empty(call: Call, *_: Any, **__: Any) -> Any:
    return _filled(call, math.nan if is_float(call.dtype) else 0)


@lowers(_MAKING, "arange.start_step", Kind.MAKES)
def _arange(call: Call, start: float, _: float, step: float = 1, **__: Any) -> Description:
    counts = describe(np.arange(call.shape[0]))
    return call.rounded(counts if (start, step) == (0, 1) else start + step * counts)


@lowers(_MAKING, "_to_copy", Kind.MAKES)
def _convert(call: Call, x: Description, **_: Any) -> Description:
    return _converted(call, 0, x)


@lowers(_MAKING, "copy fill.Tensor", Kind.MAKES)
def _copy(call: Call, _: Description, source: Description, *__: Any) -> Description:
    return broadcast_to(_converted(call, 1, source), call.shape)


def _converted(call: Call, position: int, x: Description) -> Description:
    if is_float(call.dtype):
        return call.promoted(position, x)
    if call.dtype == "bool":
        return x != 0
    if call.traced(position).is_floating_point():
        raise Refusal(f"it cuts a floating-point number to {call.dtype}.")
    return x


@lowers(_VIEWS, "alias clone lift_fresh_copy", Kind.MOVES)
@lowers(_VIEWS, "view _unsafe_view unsqueeze squeeze squeeze.dim squeeze.dims", Kind.MOVES)
def _reshape(call: Call, x: Description, *_: Any, **__: Any) -> Description:
    return x.reshape(call.shape)


@lowers(_VIEWS, "detach", Kind.MOVES)
def _detach(_: Call, x: Description) -> Description:
    return detach(x)


@lowers(_VIEWS, "expand", Kind.MOVES)
def _expand(call: Call, x: Description, *_: Any, **__: Any) -> Description:
    return broadcast_to(x, call.shape)


@lowers(_VIEWS, "permute", Kind.MOVES)
def _permute(_: Call, x: Description, dims: Sequence[int]) -> Description:
    return transpose(x, dims)


@lowers(_VIEWS, "cat", Kind.MOVES)
def _cat(_: Call, parts: Sequence[Description], dim: int = 0) -> Description:
    # PyTorch skips a part of shape (0,), whatever the others' shapes.
    return concatenate([part for part in parts if part.shape != (0,)] or parts, dim)


@lowers(_VIEWS, "split_with_sizes", Kind.MOVES)
def _split(_: Call, x: Description, sizes: Sequence[int], dim: int = 0) -> list[Description]:
    return [x[along(dim, slice(*ends))] for ends in itertools.pairwise([0, *itertools.accumulate(sizes)])]


@lowers(_VIEWS, "flip", Kind.MOVES)
def _flip(_: Call, x: Description, dims: Sequence[int]) -> Description:
    for dim in dims:
        x = x[along(dim, slice(None, None, -1))]
    return x


@lowers(_VIEWS, "constant_pad_nd", Kind.MOVES)
def _pad(call: Call, x: Description, widths: Sequence[int], value: float = 0) -> Description:
    for axis, before, after in zip(itertools.count(-1, -1), widths[::2], widths[1::2]):
        cropped = x[along(axis, slice(max(0, -before), x.shape[axis] - max(0, -after)))]
        x = pad_axis(cropped, axis, max(0, before), max(0, after), call.number(value))
    return x


@lowers(_INDEXING, "slice.Tensor", Kind.MOVES)
def _slice(
    _: Call, x: Description, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Description:
    return x[along(dim, slice(start, end, step))]


@lowers(_INDEXING, "select.int", Kind.MOVES)
def _select(_: Call, x: Description, dim: int, index: int) -> Description:
    return x[along(dim, index)]


@lowers(_INDEXING, "index_select", Kind.MOVES)
def _index_select(call: Call, x: Description, dim: int, index: Description) -> Description:
    return x[along(dim, index)].reshape(call.shape)


@lowers(_INDEXING, "index.Tensor _unsafe_index.Tensor", Kind.MOVES)
def _index(_: Call, x: Description, indices: Sequence[Description | None]) -> Description:
    return x[tuple(slice(None) if index is None else index for index in indices)]


@lowers(_INDEXING, "gather", Kind.MOVES)
def _gather(_: Call, x: Description, dim: int, index: Description, **__: Any) -> Description:
    parts = [slice(None) if axis == dim % x.ndim else slice(size) for axis, size in enumerate(index.shape)]
    return take_along_axis(x[tuple(parts)], index, dim)


@lowers(_INDEXING, "embedding", Kind.MOVES)
def _embedding(
    _: Call, weight: Description, indices: Description, padding: int = -1, *__: Any
) -> Description:
    found = weight[indices]
    return found if padding < 0 else where((indices == padding)[..., None], detach(found), found)


@lowers(_VIEWS, "diagonal repeat unfold upsample_nearest1d.vec upsample_nearest2d.vec", Kind.MOVES)
@lowers(_INDEXING, "slice_scatter select_scatter diagonal_scatter", Kind.MOVES)
def _by_position(call: Call, *args: Any, **keywords: Any) -> Description:
    """Runs the operator on the positions of its operands' elements, to see where each one goes."""
    sources: list[Description] = []

    def positions(x: Description) -> Any:
        start = sum(source.size for source in sources)
        sources.append(x.reshape(-1))
        return torch.arange(start, start + x.size, dtype=torch.float64).reshape(x.shape)

    places = call.node.target(*(positions(x) if isinstance(x, Description) else x for x in args), **keywords)
    return concatenate(sources)[places.long()]


@lowers(_INDEXING, "scatter.src scatter.value", Kind.MOVES)
def _scatter(call: Call, x: Description, dim: int, index: Description, source: Any) -> Description:
    places = torch.tensor(known_values(index)).long()
    if isinstance(source, Description):
        return _by_position(call, x, dim, places, source)
    return where(torch.zeros(x.shape, dtype=torch.bool).scatter(dim, places, True), call.number(source), x)


@lowers(_INDEXING, "index_put", Kind.MOVES)
def _index_put(
    call: Call, x: Description, indices: Sequence[Any], values: Description, accumulate: bool = False
) -> Description:
    if accumulate:
        raise Refusal("it accumulates.")
    if len(indices) == 1 and indices[0].dtype == "bool" and values.size == 1:
        mask = indices[0].reshape(*indices[0].shape, *[1] * (x.ndim - indices[0].ndim))
        return where(mask, values.reshape(()), x)
    places = [
        None if at is None else known_tensor(at, like).cpu()
        for at, like in zip(indices, call.traced(1), strict=True)
    ]
    return _by_position(call, x, places, values)
