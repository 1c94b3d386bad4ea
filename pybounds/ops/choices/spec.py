"""The public choices. A kernel may break a tie, or a call too close for its arithmetic, either way."""

from typing import Any, NamedTuple

from pybounds.errors import UsageError
from pybounds.graph import tiles
from pybounds.graph.description import Description, describe, node
from pybounds.graph.registry import function
from pybounds.ops.structure.spec import move_axis, rows
from pybounds.rules.operands import checked_integers


class Chosen(NamedTuple):
    values: Description
    indices: Description


def _choose(x: Any, axis: int, count: int | None, *, descending: bool, **given: bool) -> Chosen:
    last = move_axis(describe(x), axis, -1)
    flags: dict[str, Any] = {
        "descending": descending,
        "nan_first": descending,
        "stable": False,
        "ordered": True,
    } | given
    if wrong := [flag for flag in flags.values() if not isinstance(flag, bool)]:
        raise UsageError(f"The options of a sort are True or False, not {wrong[0]!r}.")
    indices = node("argsort", [last], dtype="int64", count=count, **flags)
    values = node("sort", [last, indices], dtype=last.dtype, count=count, **flags)
    return Chosen(move_axis(values, -1, axis), move_axis(indices, -1, axis))


@function
def topk(x: Any, k: int, axis: int = -1, *, largest: bool = True, sorted: bool = True) -> Chosen:
    """The `k` greatest, or least, elements along `axis`, and their indices. A NaN counts as the greatest."""
    (count,) = checked_integers("topk: k", [k])
    return _choose(x, axis, count, descending=largest, ordered=sorted)


@function
def sort(x: Any, axis: int = -1, *, descending: bool = False, stable: bool = False) -> Chosen:
    """The elements along `axis` in order, and their indices. With `stable`, equals keep their order."""
    x = describe(x)
    return _choose(x, axis, x.shape[tiles.normal_axis(axis, x.ndim)], descending=descending, stable=stable)


@function
def argsort(x: Any, axis: int = -1, *, descending: bool = False, stable: bool = False) -> Description:
    """The indices of `sort`."""
    return sort(x, axis, descending=descending, stable=stable).indices


def best(x: Any, axis: Any, *, largest: bool, keepdims: bool = False) -> Chosen:
    """The greatest or the least element and its index, as `torch.max(x, dim)` gives them. A NaN wins."""
    x = describe(x)
    axes = tiles.normal_axes(axis, x.ndim)
    found = _choose(rows(x, axes), -1, 1, descending=largest, nan_first=True)
    return Chosen(*(part.reshape(tiles.reduced(x.shape, axes, keepdims)) for part in found))


@function
def argmax(x: Any, axis: int | None = None, *, keepdims: bool = False) -> Description:
    """The index of the greatest element, or of a NaN. With no `axis`, `x` is flattened first."""
    return best(x, axis, largest=True, keepdims=keepdims).indices


@function
def argmin(x: Any, axis: int | None = None, *, keepdims: bool = False) -> Description:
    """The index of the least element, or of a NaN. With no `axis`, `x` is flattened first."""
    return best(x, axis, largest=False, keepdims=keepdims).indices


@function
def cummax(x: Any, axis: int = -1) -> Chosen:
    """The greatest element of each prefix along `axis`, and its index."""
    return _choose(x, axis, None, descending=True)


@function
def cummin(x: Any, axis: int = -1) -> Chosen:
    """The least element of each prefix along `axis`, and its index."""
    return _choose(x, axis, None, descending=False, nan_first=True)
