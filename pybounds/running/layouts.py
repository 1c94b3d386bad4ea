"""Where an argument's elements lie in its buffer."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pybounds.arrays.convert import Array, is_torch
from pybounds.arrays.dtypes import dtype_name, is_float
from pybounds.errors import UsageError

VIEWS = ("transposed", "sliced", "offset")

INT32_LIMIT = 2**31


@dataclass(frozen=True)
class Placement:
    """Strides and an offset, counted in elements."""

    strides: tuple[int, ...]
    offset: int = 0

    @staticmethod
    def of(array: Array) -> "Placement":
        """The strides of any framework's array."""
        if is_torch(array):
            return Placement(tuple(array.stride()))
        if isinstance(array, np.ndarray) and min(array.strides, default=0) >= 0:
            return Placement(tuple(stride // array.itemsize for stride in array.strides))
        return placement(array.shape, "contiguous")

    def extent(self, shape: Sequence[int]) -> int:
        """The elements that a buffer needs. One with a margin before the view has one after it too."""
        if len(shape) != len(self.strides) or min(self.offset, *self.strides, 0) < 0:
            raise UsageError(
                f"The strides {self.strides} and offset {self.offset} do not fit the shape {shape}."
            )
        last = sum((size - 1) * stride for size, stride in zip(shape, self.strides, strict=True))
        return 2 * self.offset + (last + 1 if math.prod(shape) else 0)

    def is_far(self, shape: Sequence[int]) -> bool:
        """Whether these are a few elements whose offsets do not fit in 32 bits."""
        return self.extent(shape) > max(INT32_LIMIT, 64 * math.prod(shape))

    def overlaps(self, shape: Sequence[int]) -> bool:
        """Whether two elements may share an address, as those of a broadcast view do."""
        covered = 0
        for stride, size in sorted(zip(self.strides, shape, strict=True)):
            if size > 1 and stride <= covered:
                return True
            covered += max(size - 1, 0) * stride
        return False

    def view(self, buffer: Array, shape: Sequence[int]) -> Array:
        """The elements of a flat NumPy buffer, in this arrangement."""
        strides = [stride * buffer.itemsize for stride in self.strides]
        return np.ndarray(shape, buffer.dtype, buffer, self.offset * buffer.itemsize, strides)


def poison(shape: Sequence[int], dtype: "np.dtype[np.generic]") -> Array:
    name = dtype_name(dtype)
    return np.full(shape, np.nan if is_float(name) else True if name == "bool" else np.iinfo(name).max, dtype)


def placement(shape: Sequence[int], layout: str) -> Placement:
    """`layout` is one that an input can declare, one of `VIEWS`, or `shifted`: dense, and misaligned."""
    axes = list(range(len(shape)))
    if layout == "column_major" or layout == "transposed":
        axes[-2:] = axes[:-3:-1]
    elif layout == "channels_last":
        axes = [0, *axes[2:], 1]
    strides = _strides(shape, axes, 2 if layout == "sliced" else 1, layout in ("sliced", "offset"))
    return Placement(strides, {"sliced": 2, "offset": 1, "shifted": 1}.get(layout, 0))


def like(shape: Sequence[int], model: Placement, model_shape: Sequence[int]) -> Placement:
    """The strides of `model` where they suit `shape`, and otherwise a dense layout in its order of axes."""
    if tuple(shape) == tuple(model_shape) and not model.overlaps(shape):
        return model
    ordered = [axis for axis, size in enumerate(model_shape) if size > 1 and model.strides[axis]]
    by_stride = iter(sorted(ordered, key=lambda axis: -model.strides[axis]))
    axes = [next(by_stride) if axis in ordered else axis for axis in range(len(shape))]
    return Placement(_strides(shape, axes))


def broadcast(shape: Sequence[int], axis: int) -> Placement:
    """Stride 0 along `axis`, as `expand` gives."""
    strides = _strides([1 if at == axis else size for at, size in enumerate(shape)], range(len(shape)))
    return Placement((*strides[:axis], 0, *strides[axis + 1 :]))


def far(shape: Sequence[int], axis: int) -> Placement:
    """Dense but for `axis`, along which offsets pass 2³¹, and 2³² too if the stride then fits in an int32."""
    span = INT32_LIMIT * (2 if shape[axis] > 3 else 1)
    strides = broadcast(shape, axis).strides
    stride = -(-span // (shape[axis] - 1) // 1024) * 1024
    return Placement((*strides[:axis], stride, *strides[axis + 1 :]))


def far_axes(shape: Sequence[int]) -> list[int]:
    """Those that `far` may spread. Each index along one touches a page of its own, so it must be short."""
    outer = range(max(len(shape) - 1, min(len(shape), 1)))
    return [axis for axis in outer if 2 <= shape[axis] <= 4096 and 0 < math.prod(shape) <= 2**24]


def _strides(shape: Sequence[int], axes: Sequence[int], stride: int = 1, padding: int = 0) -> tuple[int, ...]:
    strides = [0] * len(shape)
    for axis in reversed(axes):
        strides[axis] = stride
        stride *= max(1, shape[axis]) + padding
    return tuple(strides)
