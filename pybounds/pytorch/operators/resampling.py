"""Pooling and interpolation."""

import itertools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from pybounds.graph.description import Description, describe
from pybounds.ops import pooling
from pybounds.ops.casts import intermediate
from pybounds.ops.selection.spec import either, maximum, where
from pybounds.ops.structure.spec import move_axis, stack
from pybounds.pytorch.operators.table import Call, Kind, lowers

_TOPIC = "Pooling and interpolation"


def _greatest(x: Description, axes: Sequence[pooling.Windows]) -> tuple[Description, Description]:
    return pooling.pool_maximum(x, axes), pooling.pool_indices(x, axes)


def _register_pooling(rank: int) -> None:
    @lowers(_TOPIC, f"max_pool{rank}d_with_indices", Kind.CHOOSES)
    def greatest(
        _: Call, x: Description, kernel_size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool
    ) -> Any:
        axes = pooling.sliding(x, rank, kernel_size, stride or None, padding, dilation, ceil_mode=ceil_mode)
        return _greatest(x, axes)

    @lowers(_TOPIC, f"avg_pool{rank}d")
    def average(
        _: Call,
        x: Description,
        kernel_size: Any,
        stride: Any,
        padding: Any,
        ceil_mode: bool,
        count_include_pad: bool,
        divisor_override: int | None,
    ) -> Description:
        axes = pooling.sliding(
            x,
            rank,
            kernel_size,
            stride or None,
            padding,
            ceil_mode=ceil_mode,
            count_padding=count_include_pad,
        )
        return pooling.pool_average(x, axes, divisor_override)

    @lowers(_TOPIC, f"adaptive_max_pool{rank}d", Kind.CHOOSES)
    def adaptive_greatest(_: Call, x: Description, output_size: Sequence[int]) -> Any:
        return _greatest(x, pooling.adaptive(x, output_size))

    @lowers(_TOPIC, f"_adaptive_avg_pool{rank}d")
    def adaptive_average(_: Call, x: Description, output_size: Sequence[int]) -> Description:
        return pooling.pool_average(x, pooling.adaptive(x, output_size))


_register_pooling(2)
_register_pooling(3)

Weights = Callable[[Description], dict[int, Description]]
"""From the fraction of a coordinate to the weight of each tap, by its offset from the whole part."""


def _linear(t: Description) -> dict[int, Description]:
    return {0: 1 - t, 1: t}


def _cubic(t: Description) -> dict[int, Description]:
    """Keys's kernel, with PyTorch's parameter of −3/4."""

    def near(d: Description) -> Description:
        return (1.25 * d - 2.25) * d * d + 1

    def far(d: Description) -> Description:
        return ((-0.75 * d + 3.75) * d - 6) * d + 3

    return {-1: far(t + 1), 0: near(t), 1: near(1 - t), 2: far((1 - t) + 1)}


@dataclass(frozen=True)
class _Axis:
    """Where each result lies along one axis of the input. A kernel rounds that, which moves the weights."""

    size: int
    exact: Any
    coordinate: Description
    weights: Weights

    @staticmethod
    def of(size: int, count: int, factor: float | None, corners: bool, weights: Weights) -> "_Axis":
        # PyTorch's linear kernels copy an axis whose size is kept, whatever the factor.
        ratio = 1 / factor if factor and not (weights is _linear and size == count) else size / count
        ratio, centre = ((size - 1) / (count - 1) if count > 1 else 0.0, 0.0) if corners else (ratio, 0.5)
        centres = np.arange(count, dtype=np.float32) + np.float32(centre)
        exact, coordinate = centres.astype(float) * ratio - centre, describe(centres) * ratio - centre
        if weights is _linear:
            exact, coordinate = exact.clip(0, None), maximum(coordinate, 0)
        return _Axis(size, exact, coordinate, weights)

    def taps(self, whole: Any) -> list[tuple[Any, Description]]:
        """The index and the weight of each tap, counted from the `whole` part of the coordinate."""
        whole = whole.astype(np.int32)
        weights = self.weights(self.coordinate - whole)
        return [((whole + at).clip(0, self.size - 1), intermediate(w)) for at, w in weights.items()]


def _axis_by_axis(x: Description, axes: Sequence[_Axis]) -> Description:
    for position, axis in zip(itertools.count(-1, -1), reversed(axes)):
        row, nearest = move_axis(x if position == -1 else intermediate(x), position, -1), np.rint(axis.exact)
        above, below = (
            stack([row[..., at] * weight for at, weight in axis.taps(whole)], -1).sum(axis=-1)
            for whole in (nearest, nearest - 1)
        )
        # Beside a whole number, a kernel's coordinate may fall on either side of it.
        x = move_axis(where(axis.coordinate >= nearest.astype(np.int32), above, below), -1, position)
    return x


def _all_at_once(x: Description, axes: Sequence[_Axis]) -> Description:
    terms = []
    for taps in itertools.product(*(axis.taps(np.floor(axis.exact)) for axis in axes)):
        weights = (w.reshape(-1, *[1] * (len(axes) - 1 - at)) for at, (_, w) in enumerate(taps))
        terms.append(x[(..., *np.ix_(*(at for at, _ in taps)))] * intermediate(reduce(operator.mul, weights)))
    return stack(terms, -1).sum(axis=-1)


def _register_interpolation(name: str, rank: int, weights: Weights) -> None:
    @lowers(_TOPIC, f"upsample_{name}{rank}d.vec", implied="output_size")
    def build(
        call: Call, x: Description, align_corners: bool, scale_factors: Sequence[Any] | None
    ) -> Description:
        sizes = zip(x.shape[-rank:], call.shape[-rank:], scale_factors or [None] * rank, strict=True)
        axes = [_Axis.of(*each, align_corners, weights) for each in sizes]
        return either(_axis_by_axis(x, axes), _all_at_once(x, axes)) if rank > 1 else _axis_by_axis(x, axes)


for _rank, _name in enumerate(("linear", "bilinear", "trilinear"), 1):
    _register_interpolation(_name, _rank, _linear)
_register_interpolation("bicubic", 2, _cubic)
