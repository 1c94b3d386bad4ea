"""Indexing as NumPy does it: by integers, slices, `None`, `...`, integer arrays and masks."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from pybounds.arithmetic.declared import Arithmetic
from pybounds.arrays.convert import Array, is_array, to_numpy
from pybounds.arrays.dtypes import is_float
from pybounds.errors import Refusal, UsageError
from pybounds.graph import tiles
from pybounds.graph.description import Description, describe, node, walk
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.evaluator import Evaluation, Step
from pybounds.graph.registry import function, primitive
from pybounds.graph.tiles import Shape, Tile
from pybounds.ops.operands import choose, common_shape
from pybounds.ops.structure import MOST_FETCHED, moved, pick, reshape, transpose


def along(axis: int, part: Any) -> tuple[Any, ...]:
    """A key that applies `part` to one axis."""
    return (..., part, *[slice(None)] * (-1 - axis)) if axis < 0 else (*[slice(None)] * axis, part)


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
    shape = common_shape("Indexing", *(places.shape for places in indices))
    return node("take", [x, *indices], shape + x.shape[len(indices) :], dtype=x.dtype)


@function
def take_along_axis(x: Any, indices: Any, axis: int = -1) -> Description:
    """For each position off `axis`, the elements of `x` at `indices`. PyTorch calls it `gather`."""
    x, indices = describe(x), describe(indices)
    axis = tiles.normal_axis(axis, x.ndim)
    if indices.ndim != x.ndim:
        raise UsageError(f"Indices of shape {indices.shape} need as many axes as {x.shape} has.")
    grids = [describe(grid) for grid in np.indices(x.shape, sparse=True)]
    return take(x, [*grids[:axis], indices, *grids[axis + 1 :]])


@primitive("slice", view=True)
def _enclose_slice(step: Step, tile: Tile) -> Enclosure:
    xp, steps = step.xp, step.params["steps"]
    ranges = [
        range(start + part.start * stride, start + part.stop * stride, stride)
        for part, start, stride in zip(tile, step.params["starts"], steps, strict=True)
    ]
    box = tuple(slice(min(chosen[0], chosen[-1]), max(chosen[0], chosen[-1]) + 1) for chosen in ranges)
    if math.prod(tiles.extent(box)) > max(MOST_FETCHED, 2 * math.prod(tiles.extent(tile))):
        return pick(step, np.ix_(*ranges))
    strided = tuple(slice(None, None, abs(stride)) for stride in steps)
    backward = tuple(axis for axis, stride in enumerate(steps) if stride < 0)

    def cut(part: Any) -> Any:
        return xp.flip(part[strided], axis=backward) if backward else part[strided]

    return moved(step, step.input(0, box).map(cut, xp))


def known_values(x: Description) -> Array:
    """The integers or conditions that `x` describes, as a NumPy array. No rounding may bear on them."""
    if any(np.any(part.error) or is_float(part.dtype or "") or part.op == "cast" for part in walk(x)):
        raise Refusal("Its integers or conditions depend on floating-point values.")
    if x.array is not None:
        return to_numpy(x.array)
    evaluation = Evaluation(x, Arithmetic(profile="ieee", acc="float64"))
    with evaluation.running():
        return to_numpy(evaluation.enclose().value)


def checked_places(given: Array, size: int) -> Array:
    """A NumPy array of indices into an axis of `size`, counted from its start."""
    if (wrong := (given != np.floor(given)) | (given < -size) | (given >= size)).any():
        raise UsageError(f"Index {given[wrong].flat[0]:g} is out of range for an axis of size {size}.")
    return given.astype(np.int64) % size


@primitive("take", view=True)
def _enclose_take(step: Step, tile: Tile) -> Enclosure:
    source, count = step.node.inputs[0].shape, len(step.node.inputs) - 1
    kept = len(source) - count
    indices = [step.operand(1 + axis, tile[: len(tile) - kept]) for axis in range(count)]
    trailing = (..., *[None] * kept)
    leading = [
        np.asarray(checked_places(to_numpy(at.value), size))[trailing]
        for at, size in zip(indices, source, strict=False)
    ]
    found = pick(step, [*leading, *np.ogrid[tile[len(tile) - kept :]]] if kept else leading)
    budget = found.budget
    for at in indices:
        if not at.exact:
            unsure = step.xp.broadcast_to(step.array(at.budget) > 0, at.value.shape)
            budget = choose(step, unsure[trailing], math.inf, budget)
    return Enclosure(found.value, budget)
