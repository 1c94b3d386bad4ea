"""Operators that move elements by a fixed pattern, and assignments to views."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from pybounds.graph.description import Description
from pybounds.graph.tiles import along
from pybounds.ops.structure.spec import broadcast_to, concatenate, detach, pad_axis, transpose
from pybounds.pytorch.operators.table import OPERATORS, Call, Entry, Kind, lowers
from pybounds.pytorch.program import Geometry, mapped
from pybounds.pytorch.schemas import Signature, defaults, find_operator

_TOPIC = "Shapes"


@lowers(_TOPIC, "alias clone lift_fresh_copy", Kind.MOVES)
@lowers(_TOPIC, "view _unsafe_view", Kind.MOVES, implied="size")
@lowers(_TOPIC, "unsqueeze squeeze squeeze.dim squeeze.dims", Kind.MOVES, implied="dim")
def _reshape(call: Call, x: Description) -> Description:
    return x.reshape(call.shape)


@lowers(_TOPIC, "detach", Kind.MOVES)
def _detach(_: Call, x: Description) -> Description:
    return detach(x)


@lowers(_TOPIC, "expand", Kind.MOVES, implied="size")
def _expand(call: Call, x: Description) -> Description:
    return broadcast_to(x, call.shape)


@lowers(_TOPIC, "permute", Kind.MOVES)
def _permute(_: Call, x: Description, dims: Sequence[int]) -> Description:
    return transpose(x, dims)


@lowers(_TOPIC, "transpose.int t", Kind.MOVES)
def _transpose(_: Call, x: Description, dim0: int = 0, dim1: int = -1) -> Description:
    order = list(range(x.ndim))
    if order:
        order[dim0], order[dim1] = order[dim1], order[dim0]
    return transpose(x, order)


@lowers(_TOPIC, "cat", Kind.MOVES)
def _cat(_: Call, tensors: Sequence[Description], dim: int) -> Description:
    # PyTorch skips a part of shape (0,), whatever the others' shapes.
    parts = [part for part in tensors if part.shape != (0,)]
    return concatenate(parts, dim) if parts else tensors[0]


@lowers(_TOPIC, "flip", Kind.MOVES)
def _flip(_: Call, x: Description, dims: Sequence[int]) -> Description:
    for dim in dims if x.ndim else ():
        x = x[along(dim, slice(None, None, -1))]
    return x


@lowers(_TOPIC, "repeat", Kind.MOVES)
def _repeat(call: Call, x: Description, repeats: Sequence[int]) -> Description:
    sizes = (1,) * (len(repeats) - x.ndim) + x.shape
    spread = x.reshape([size for each in sizes for size in (1, each)])
    return broadcast_to(spread, [n for pair in zip(repeats, sizes, strict=True) for n in pair]).reshape(
        call.shape
    )


@lowers(_TOPIC, "constant_pad_nd", Kind.MOVES)
def _pad(call: Call, x: Description, pad: Sequence[int], value: float) -> Description:
    for axis, before, after in zip(itertools.count(-1, -1), pad[::2], pad[1::2]):
        padded = pad_axis(x, axis, max(0, before), max(0, after), call.number(value))
        x = padded[along(axis, slice(max(0, -before), padded.shape[axis] - max(0, -after)))]
    return x


@lowers(_TOPIC, "slice.Tensor", Kind.MOVES)
def _slice(_: Call, x: Description, dim: int, start: int | None, end: int | None, step: int) -> Description:
    return x[along(dim, slice(start, end, step))]


@lowers(_TOPIC, "select.int", Kind.MOVES)
def _select(_: Call, x: Description, dim: int, index: int) -> Description:
    return x[along(dim, index)]


def by_position(call: Call, arguments: Mapping[str, Any]) -> Description:
    """Runs the operator on the positions of its operands' elements, to see where each one goes."""
    sources: list[Description] = []

    def positions(x: Description) -> Any:
        start = sum(source.size for source in sources)
        sources.append(x.reshape(-1))
        return torch.arange(start, start + x.size, dtype=torch.float64).reshape(x.shape)

    moved = call.node.target(*mapped(arguments.values(), positions, Description))
    return concatenate(sources)[moved.long()]


def _register_by_position(names: str) -> None:
    """PyTorch itself is given every argument of these."""
    for name in names.split():
        takes = frozenset(defaults(find_operator(name)))
        OPERATORS[name] = Entry(
            lambda call, **given: by_position(call, given), Signature(takes, frozenset()), Kind.MOVES, _TOPIC
        )


_register_by_position("diagonal unfold slice_scatter select_scatter diagonal_scatter")
for _rank in (1, 2, 3):
    _register_by_position(f"reflection_pad{_rank}d replication_pad{_rank}d")
    _register_by_position(f"upsample_nearest{_rank}d.vec _upsample_nearest_exact{_rank}d.vec")


@lowers("", "strided", Kind.MOVES)
def _strided(call: Call, x: Description, strides: Sequence[int], geometry: Geometry) -> Description:
    return by_position(call, {"x": x, "strides": strides, "geometry": geometry})


@lowers("", "overwritten", Kind.MOVES)
def _overwritten(
    call: Call,
    x: Description,
    strides: Sequence[int],
    geometries: Sequence[Geometry],
    parts: Sequence[Description],
) -> Description:
    written = [(geometry, part) for geometry, part in zip(geometries, parts, strict=True) if part.size]
    for axis in range(x.ndim):
        slabs = [_slab(x, strides, axis, geometry) for geometry, _ in written]
        if all(slabs):
            return _spliced(x, axis, [(slab, part) for slab, (_, part) in zip(slabs, written, strict=True)])
    return by_position(call, {"x": x, "strides": strides, "geometries": geometries, "parts": parts})


def _slab(x: Description, strides: Sequence[int], axis: int, geometry: Geometry) -> range:
    """The indices along `axis` that a view covers, if it is `x` sliced there, in any shape; else none."""
    sizes, steps, offset = geometry
    count, extra = divmod(math.prod(sizes) * x.shape[axis], x.size)
    start, inside = divmod(offset, strides[axis] or 1)
    shape = [count if at == axis else size for at, size in enumerate(x.shape)]
    fits = not extra and not inside and start + count <= x.shape[axis]
    return range(start, start + count) if fits and _runs(sizes, steps) == _runs(shape, strides) else range(0)


def _runs(sizes: Sequence[int], strides: Sequence[int]) -> list[tuple[int, int]]:
    """A view's axes, merged where they can be. Two views with the same visit memory in the same order."""
    runs: list[tuple[int, int]] = []
    for size, stride in zip(sizes, strides, strict=True):
        if runs and runs[-1][1] == size * stride and size > 1:
            runs[-1] = runs[-1][0] * size, stride
        elif size > 1:
            runs.append((size, stride))
    return runs


def _spliced(x: Description, axis: int, written: Sequence[tuple[range, Description]]) -> Description:
    """Joins the slices that survive. Those of `x` are taken from its own parts, so no chain builds up."""
    joined = x.op == "concatenate" and x.params["axis"] == axis
    ends = [0, *itertools.accumulate(part.shape[axis] for part in (x.inputs if joined else [x]))]
    pieces = [*zip(map(range, ends, ends[1:]), x.inputs if joined else [x], strict=True), *written]
    owners = np.zeros(x.shape[axis], int)
    for number, (span, _) in enumerate(pieces):
        owners[span.start : span.stop] = number
    parts = []
    for start, stop in itertools.pairwise([0, *(np.flatnonzero(np.diff(owners)) + 1).tolist(), len(owners)]):
        span, part = pieces[owners[start]]
        part = part.reshape([len(span) if at == axis else size for at, size in enumerate(x.shape)])
        whole = stop - start == len(span)
        parts.append(part if whole else part[along(axis, slice(start - span.start, stop - span.start))])
    return concatenate(parts, axis)
