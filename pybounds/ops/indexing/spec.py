"""Indexing as NumPy does it: by integers, slices, `None`, `...`, integer arrays and masks."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from pybounds.arrays.convert import is_array, to_numpy
from pybounds.arrays.dtypes import is_float
from pybounds.errors import UsageError
from pybounds.graph import tiles
from pybounds.graph.description import Description, describe, node
from pybounds.graph.registry import function
from pybounds.graph.tiles import Shape
from pybounds.ops.structure.spec import reshape, transpose
from pybounds.rules.operands import common_shape


def _entries(key: Any) -> list[Any]:
    """The parts of a key: `None`, `...`, slices, integers and descriptions. A mask becomes its places."""
    entries: list[Any] = []
    for entry in key if isinstance(key, tuple) else (key,):
        if isinstance(entry, list):
            entry = np.asarray(entry) if entry else np.zeros(0, np.int64)
        if isinstance(entry, np.integer):
            entry = int(entry)
        if is_array(entry) or isinstance(entry, Description):
            entry = describe(entry)
        elif isinstance(entry, bool) or not (entry is None or entry is ... or isinstance(entry, int | slice)):
            raise UsageError(f"A description cannot be indexed by {entry!r}.")
        entries.append(entry)
    return entries


def _axes_used(entry: Any) -> int:
    if entry is None or entry is ...:
        return 0
    return entry.ndim if isinstance(entry, Description) and entry.dtype == "bool" else 1


def _places(mask: Description, shape: Shape) -> list[Description]:
    if mask.array is None:
        raise UsageError("Indexing by a computed condition has no fixed shape. Use pybounds.where.")
    if mask.shape != shape or not shape:
        raise UsageError(f"A mask of shape {mask.shape} does not fit axes of sizes {shape}.")
    return [describe(places) for places in np.nonzero(to_numpy(mask.array))]


def _selected(entry: int | slice, size: int) -> range:
    if isinstance(entry, int):
        if not -size <= entry < size:
            raise UsageError(f"Index {entry} is out of range for an axis of size {size}.")
        return range(entry % size, entry % size + 1)
    try:
        return range(size)[entry]
    except (TypeError, ValueError) as error:
        raise UsageError(f"The slice {entry} is malformed: {error}.") from None


@function
def index(x: Any, key: Any) -> Description:
    """`x[key]`."""
    x, entries = describe(x), _entries(key)
    spare = x.ndim - sum(map(_axes_used, entries))
    if spare < 0 or sum(entry is ... for entry in entries) > 1:
        raise UsageError(f"Too many indices for a description of shape {x.shape}.")
    advanced = any(isinstance(entry, Description) for entry in entries)
    ranges: list[range] = []
    shape: list[int] = []
    arrays: dict[int, Description] = {}
    positions = []
    for position, entry in enumerate(entries if any(e is ... for e in entries) else [*entries, ...]):
        sizes = x.shape[len(ranges) : len(ranges) + (spare if entry is ... else _axes_used(entry))]
        if advanced and isinstance(entry, int | Description):
            entry = describe(np.asarray(entry)) if isinstance(entry, int) else entry
            arrays |= enumerate(_places(entry, sizes) if entry.dtype == "bool" else [entry], len(shape))
            positions.append(position)
            entry = ...
        chosen = [range(size) if entry is ... else _selected(entry, size) for size in sizes]
        ranges += chosen
        shape += [1] if entry is None else [] if isinstance(entry, int) else map(len, chosen)
    result = reshape(_sliced(x, ranges), shape)
    if not advanced:
        return result
    others = [axis for axis in range(result.ndim) if axis not in arrays]
    result = take(transpose(result, [*arrays, *others]), list(arrays.values()))
    # The arrays' shape stands where they stood if they were side by side, and otherwise first.
    before = min(arrays) if positions[-1] - positions[0] < len(positions) else 0
    taken = result.ndim - len(others)
    return transpose(
        result, [*range(taken, taken + before), *range(taken), *range(taken + before, result.ndim)]
    )


def _sliced(x: Description, ranges: Sequence[range]) -> Description:
    if all(chosen == range(size) for chosen, size in zip(ranges, x.shape, strict=True)):
        return x
    starts, steps = (tuple(map(operator.attrgetter(name), ranges)) for name in ("start", "step"))
    return node("slice", [x], map(len, ranges), dtype=x.dtype, starts=starts, steps=steps)


def take(x: Description, indices: Sequence[Description]) -> Description:
    """`x[tuple(indices)]`, for integer arrays on the leading axes."""
    if any(places.dtype == "bool" or is_float(places.dtype or "") for places in indices):
        raise UsageError("An array of indices must have an integer type.")
    return node("take", [x, *indices], dtype=x.dtype)


def taken_shape(step: Description) -> Shape:
    x, *indices = step.inputs
    if len(indices) > x.ndim:
        raise UsageError(f"Too many indices for a description of shape {x.shape}.")
    return common_shape("Indexing", *(index.shape for index in indices)) + x.shape[len(indices) :]


def sliced_shape(step: Description) -> Shape:
    (x,) = step.inputs
    for size, count, start, stride in zip(
        x.shape, step.shape, step.params["starts"], step.params["steps"], strict=True
    ):
        if not stride or (count and not (0 <= start < size and 0 <= start + (count - 1) * stride < size)):
            raise UsageError(f"{count} elements from {start}, {stride} apart, do not fit an axis of {size}.")
    return step.shape


@function
def take_along_axis(x: Any, indices: Any, axis: int = -1) -> Description:
    """For each position off `axis`, the elements of `x` at `indices`. PyTorch calls it `gather`."""
    x, indices = describe(x), describe(indices)
    axis = tiles.normal_axis(axis, x.ndim)
    if indices.ndim != x.ndim:
        raise UsageError(f"Indices of shape {indices.shape} need as many axes as {x.shape} has.")
    grids = [describe(grid) for grid in np.indices(x.shape, sparse=True)]
    return take(x, [*grids[:axis], indices, *grids[axis + 1 :]])
