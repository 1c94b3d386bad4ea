"""Where an argument's elements lie in its buffer."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pybounds.arrays.convert import Array
from pybounds.arrays.dtypes import dtype_name, is_float
from pybounds.errors import UsageError

VIEWS = ("transposed", "sliced", "offset")


@dataclass(frozen=True)
class Placement:
    """Strides and an offset, counted in elements."""

    strides: tuple[int, ...]
    offset: int = 0

    def extent(self, shape: Sequence[int]) -> int:
        """The elements that a buffer needs. One with a margin before the view has one after it too."""
        if len(shape) != len(self.strides) or min(self.offset, *self.strides, 0) < 0:
            raise UsageError(
                f"The strides {self.strides} and offset {self.offset} do not fit the shape {shape}."
            )
        last = sum((size - 1) * stride for size, stride in zip(shape, self.strides, strict=True))
        return 2 * self.offset + (last + 1 if math.prod(shape) else 0)

    def view(self, buffer: Array, shape: Sequence[int]) -> Array:
        """The elements of a flat NumPy buffer, in this arrangement."""
        strides = [stride * buffer.itemsize for stride in self.strides]
        return np.ndarray(shape, buffer.dtype, buffer, self.offset * buffer.itemsize, strides)

    def buffer(self, array: Array) -> Array:
        """A flat buffer that holds `array`. A kernel that reads between its elements finds poison."""
        size = self.extent(array.shape)
        buffer = np.empty(size, array.dtype) if size == array.size else poison((size,), array.dtype)
        self.view(buffer, array.shape)[...] = array
        return buffer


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
    strides, stride = [0] * len(shape), 2 if layout == "sliced" else 1
    for axis in reversed(axes):
        strides[axis] = stride
        stride *= max(1, shape[axis]) + (layout in ("sliced", "offset"))
    return Placement(tuple(strides), {"sliced": 2, "offset": 1, "shifted": 1}.get(layout, 0))
