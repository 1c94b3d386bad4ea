"""Guard bands: the memory on each side of a buffer, poisoned for reads and checked for writes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np

from pybounds.arrays.convert import Array
from pybounds.arrays.dtypes import dtype_name, is_float
from pybounds.running.layouts import poison

ALIGNMENT = 512
"""In bytes, that of PyTorch's CUDA allocator. Every band is a multiple of it."""

_LEAST = 2**14
_TILE_ROWS = 128


@dataclass(frozen=True)
class Bands:
    """What lies before and after one buffer: `nan`, `large` values, or `zero`."""

    before: str = "nan"
    after: str = "nan"
    salt: int = 0
    """Differs between the buffers of a call, so that one band copied onto another shows."""
    shift: int = 0
    """More blocks of `ALIGNMENT` bytes before the buffer, to give it another address."""
    leading: bool = True
    """False for a kernel that insists on a storage offset of zero."""
    most: int = 2**20
    """The most bytes in one band."""

    def lengths(self, shape: Sequence[int], strides: Sequence[int], itemsize: int) -> tuple[int, int]:
        """In elements. The band after has room for a whole tile of rows, and the one before for two rows."""
        steps = sorted(stride for size, stride in zip(shape, strides, strict=True) if size > 1)
        row = itemsize * (steps[1] if len(steps) > 1 else max(shape, default=1) if len(shape) > 1 else 1)
        before, after = (
            -(-min(max(wanted, least), self.most) // ALIGNMENT) * ALIGNMENT
            for wanted, least in ((2 * row, _LEAST), (_TILE_ROWS * row, 4 * _LEAST))
        )
        return self.leading * (before + self.shift * ALIGNMENT) // itemsize, after // itemsize


def bits(array: Array) -> Array:
    return array.view(f"u{array.itemsize}")


@cache
def pattern(fill: str, dtype: np.dtype[Any], salt: int) -> Array:
    """The bits of `ALIGNMENT` bytes of a band."""
    count, name, salt = ALIGNMENT // dtype.itemsize, dtype_name(dtype), salt % 31 + 1
    if fill == "zero" or (name == "bool" and fill == "large"):
        return bits(np.zeros(count, dtype))
    if name == "bool":
        return bits(poison((count,), dtype))
    if not is_float(name):
        return bits(np.full(count, np.iinfo(name).max - salt if fill == "nan" else 2 + salt, dtype))
    with np.errstate(all="ignore"):
        if fill == "large":
            # Both signs, since a maximum and a minimum each ignore one, as they may ignore NaN.
            size = min(float(ml_dtypes.finfo(dtype).max), 16001.0) * (1 - salt / 64)
            return bits(np.resize([size, -size, -size, size], count).astype(dtype))
        plain = bits(poison((count,), dtype))
        salted = plain | salt
        return salted if np.isnan(salted.view(dtype).astype(np.float64)).all() else plain


def filler(fill: str, dtype: np.dtype[Any]) -> Array:
    """One value of that kind, for memory that has not been written yet."""
    return poison((), dtype) if fill == "nan" else pattern(fill, dtype, 0)[:1].view(dtype).reshape(())


def overwritten(band: Array, expected: Array) -> Array:
    """The indices at which the bits of a band differ from its repeated pattern."""
    return np.flatnonzero(band.reshape(-1, expected.size) != expected)


def trespass(before: Array, after: Array, bands: Bands, dtype: np.dtype[Any]) -> str | None:
    """Which band was written to, in words. `before` and `after` are their bits."""
    if (hit := overwritten(after, pattern(bands.after, dtype, bands.salt))).size:
        return f"{elements(hit.size)} past its end, up to {hit[-1] + 1:,} beyond it"
    if (hit := overwritten(before, pattern(bands.before, dtype, bands.salt))).size:
        return f"{elements(hit.size)} before its start, up to {before.size - hit[0]:,} before it"
    return None


def elements(count: int) -> str:
    return f"{count:,} element{'s' * (count != 1)}"
