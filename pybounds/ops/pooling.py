"""Pooling: each window is gathered, and then the rule for a maximum or for a mean applies."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pybounds.arrays.convert import Array
from pybounds.errors import UsageError
from pybounds.files.limits import work_limit
from pybounds.graph.description import Description, describe
from pybounds.graph.registry import function
from pybounds.ops.choices.labels import label_of_greatest
from pybounds.ops.selection.spec import extreme, where
from pybounds.ops.structure.spec import pad_axis, rows
from pybounds.rules.operands import checked_integers


@dataclass(frozen=True)
class Windows:
    """The windows along one axis."""

    places: Array
    """For each window, where its taps lie. A place off the axis is padding."""
    counts: Array
    """For each window, how many taps an average divides by."""


def _per_axis(name: str, given: Any, rank: int, least: int) -> tuple[int, ...]:
    values = checked_integers(name, given)
    if len(values) not in (1, rank) or min(values) < least:
        raise UsageError(f"{name} takes one integer or {rank}, each {least} or more, not {given!r}.")
    return values * (rank // len(values))


def _pooled_sizes(x: Description, rank: int) -> tuple[int, ...]:
    if x.ndim < rank:
        raise UsageError(f"Pooling over {rank} axes does not fit the shape {x.shape}.")
    return x.shape[x.ndim - rank :]


def sliding(
    x: Description,
    rank: int,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    dilation: Any = 1,
    *,
    ceil_mode: bool,
    count_padding: bool = False,
) -> list[Windows]:
    """Evenly spaced windows on the last `rank` axes, placed as PyTorch places them."""
    found, taps = [], 1
    for size, kernel, step, pad, gap in zip(
        _pooled_sizes(x, rank),
        _per_axis("kernel_size", kernel_size, rank, 1),
        _per_axis("stride", kernel_size if stride is None else stride, rank, 1),
        _per_axis("padding", padding, rank, 0),
        _per_axis("dilation", dilation, rank, 1),
        strict=True,
    ):
        span = gap * (kernel - 1) + 1
        stop = size + pad - span + (step if ceil_mode else 1)
        if 2 * pad > span or stop <= -pad:
            raise UsageError(f"A window of {span} with padding {pad} does not fit an axis of size {size}.")
        taps *= kernel * -(-(stop + pad) // step)
        work_limit(x.size).require(taps, f"The windows on an input of shape {x.shape} have {{}} taps")
        starts = np.arange(-pad, stop, step)
        places = starts[starts < size, None] + gap * np.arange(kernel)
        margin = pad * count_padding
        found.append(Windows(places, ((places >= -margin) & (places < size + margin)).sum(axis=1)))
    return found


def adaptive(x: Description, outputs: Sequence[int]) -> list[Windows]:
    """Windows that share the last axes of `x` among `outputs` results."""
    found = []
    for size, count in zip(_pooled_sizes(x, len(outputs)), outputs, strict=True):
        starts, stops = np.arange(count) * size // count, -(-np.arange(1, count + 1) * size // count)
        places = starts[:, None] + np.arange((stops - starts).max())
        found.append(Windows(np.where(places < stops[:, None], places, size), stops - starts))
    return found


def _gathered(x: Description, axes: Sequence[Windows], fill: Any) -> Description:
    """The pooled result's shape, with each window's taps on one more axis."""
    rank = len(axes)
    places, inside = [], np.True_
    for axis, (windows, size) in enumerate(zip(axes, _pooled_sizes(x, rank), strict=True)):
        spread = np.expand_dims(windows.places, [at for at in range(2 * rank) if at % rank != axis])
        places.append(spread.clip(0, size - 1))
        inside = inside & (spread == places[-1])
    taps = x[(..., *places)] if inside.all() else where(inside, x[(..., *places)], fill)
    return rows(taps, range(-rank, 0))


def first_extreme(op: str, x: Description) -> Description:
    """The `maximum` or `minimum` over the last axis. Among equals, the first one takes the gradient."""
    while x.shape[-1] > 1:
        x = pad_axis(x, -1, 0, x.shape[-1] % 2, -math.inf if op == "maximum" else math.inf)
        x = extreme(op, x[..., 0::2], x[..., 1::2], tie=1.0)
    return x[..., 0]


def pool_maximum(x: Description, axes: Sequence[Windows]) -> Description:
    return first_extreme("maximum", _gathered(x, axes, -math.inf))


def pool_indices(x: Description, axes: Sequence[Windows]) -> Description:
    """Where each window's greatest element lies, counted through the pooled axes."""
    sizes = _pooled_sizes(x, len(axes))
    labels = _gathered(describe(np.arange(math.prod(sizes)).reshape(sizes)), axes, np.int64(-1))
    return label_of_greatest(_gathered(x, axes, -math.inf), labels)


def pool_average(x: Description, axes: Sequence[Windows], divisor: int | None = None) -> Description:
    taps = _gathered(x, axes, 0.0)
    counts = np.asarray(divisor or math.prod(np.ix_(*(windows.counts for windows in axes))))
    mean = taps.mean(axis=-1)
    return mean if (counts == taps.shape[-1]).all() else mean * (taps.shape[-1] / describe(counts))


@function
def max_pool2d(
    x: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    *,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> Description:
    """The greatest element of each window on the last two axes. The options are PyTorch's."""
    x = describe(x)
    return pool_maximum(x, sliding(x, 2, kernel_size, stride, padding, dilation, ceil_mode=ceil_mode))


@function
def max_pool2d_indices(
    x: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    *,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> Description:
    """The index, within its image, of each result of `max_pool2d`."""
    x = describe(x)
    return pool_indices(x, sliding(x, 2, kernel_size, stride, padding, dilation, ceil_mode=ceil_mode))


@function
def avg_pool2d(
    x: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    *,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Description:
    """The mean of each window on the last two axes. The options are PyTorch's."""
    x = describe(x)
    axes = sliding(x, 2, kernel_size, stride, padding, ceil_mode=ceil_mode, count_padding=count_include_pad)
    return pool_average(x, axes)
