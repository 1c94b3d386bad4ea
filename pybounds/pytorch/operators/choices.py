"""Operators that choose elements by their order. A correct kernel may decide a close call either way."""

import math
from typing import Any

import numpy as np

from pybounds.graph.description import Description
from pybounds.graph.registry import find_function
from pybounds.ops.choices.spec import best, sort, topk
from pybounds.ops.indexing.spec import take_along_axis
from pybounds.ops.integers import floor_divide, to_integer
from pybounds.ops.pooling import first_extreme
from pybounds.ops.selection.spec import is_nan, maximum, where
from pybounds.pytorch.operators.reductions import reduced
from pybounds.pytorch.operators.table import Call, Kind, lowers

_TOPIC = "Sorting"


def _at_least_1d(x: Description) -> Description:
    return x.reshape(x.shape or 1)


@lowers(_TOPIC, "topk", Kind.CHOOSES)
def _topk(_: Call, x: Description, k: int, dim: int, largest: bool, sorted: bool) -> Any:
    return topk(_at_least_1d(x), k, dim, largest=largest, sorted=sorted)


@lowers(_TOPIC, "sort sort.stable", Kind.CHOOSES)
def _sort(_: Call, x: Description, dim: int, descending: bool, stable: bool | None = False) -> Any:
    return sort(_at_least_1d(x), dim, descending=descending, stable=bool(stable))


def _register_extreme(name: str) -> None:
    @lowers(_TOPIC, f"arg{name}", Kind.CHOOSES, implied="keepdim")
    def index(_: Call, x: Description, dim: int | None) -> Description:
        return best(reduced(x, dim), -1, largest=name == "max").indices

    @lowers(_TOPIC, f"{name}.dim", Kind.CHOOSES, implied="keepdim")
    def both(call: Call, x: Description, dim: int) -> Any:
        return first_extreme(f"{name}imum", reduced(x, dim)), index(call, x, dim)

    @lowers(_TOPIC, f"cum{name}", Kind.CHOOSES)
    def running(_: Call, x: Description, dim: int) -> Any:
        return find_function(f"cum{name}")(_at_least_1d(x), dim)


_register_extreme("max")
_register_extreme("min")


@lowers(_TOPIC, "kthvalue", Kind.CHOOSES, implied="keepdim")
def _kth(_: Call, x: Description, k: int, dim: int | None) -> Any:
    return tuple(part[..., k - 1] for part in sort(reduced(x, dim)))


@lowers(_TOPIC, "median median.dim", Kind.CHOOSES, implied="keepdim")
def _median(call: Call, x: Description, dim: int | None = None) -> Any:
    """The lower of two middle elements, or a NaN if there is one."""
    if not x.size:
        return math.nan
    greatest = best(terms := reduced(x, dim), -1, largest=True)
    middle = _kth(call, x, (terms.shape[-1] + 1) // 2, dim)
    return tuple(where(is_nan(greatest.values), *pair) for pair in zip(greatest, middle, strict=True))


@lowers(_TOPIC, "nanmedian nanmedian.dim", Kind.CHOOSES, implied="keepdim")
def _median_of_numbers(_: Call, x: Description, dim: int | None = None) -> Any:
    if not x.size:
        return math.nan
    terms = reduced(x, dim)
    count = to_integer((~is_nan(terms)).sum(axis=-1, keepdims=True) - 1, "int64")
    middle = floor_divide(maximum(count, np.int64(0)), 2)
    return tuple(take_along_axis(part, middle) for part in sort(terms))
