"""One argument of a call, in memory of its own between guard bands."""

from typing import Any

import numpy as np

from pybounds.arrays.convert import Array, to_numpy, to_torch
from pybounds.running.bands import ALIGNMENT, Bands, bits, elements, pattern, trespass
from pybounds.running.layouts import INT32_LIMIT, Placement, poison
from pybounds.running.reserve import reserve


class Argument:
    """An array that cannot be guarded or changed, as JAX's cannot."""

    def __init__(self, given: Any) -> None:
        self.given = given
        """What the kernel receives."""

    def refill(self, array: Array) -> None:
        """Puts other values at the same address, unseen by autograd's version counter."""

    def changed(self) -> bool:
        """Whether the elements differ from those last put there."""
        return False

    def trespass(self) -> str | None:
        """Where the kernel wrote outside the elements, if it did."""
        return None


class Guarded(Argument):
    """A NumPy array or, with a `device`, a torch tensor."""

    def __init__(self, array: Array, at: Placement, bands: Bands, device: Any = None) -> None:
        self._array, self._at, self._bands = array, at, bands
        extent = at.extent(array.shape)
        before, after = bands.lengths(array.shape, at.strides, array.itemsize)
        self._start, self._stop = before, before + extent
        self._whole = Placement(at.strides, before + at.offset)
        self._has_gaps = extent > array.size
        host = aligned(before + extent + after, array.dtype)
        for fill, band in ((bands.before, host[:before]), (bands.after, host[self._stop :])):
            block = pattern(fill, array.dtype, bands.salt)
            bits(band).reshape(-1, block.size)[...] = block
        if self._has_gaps:
            host[before : self._stop] = poison((), array.dtype)
        self._whole.view(host, array.shape)[...] = array
        self._adopt(host if device is None else to_torch(host, device))

    def _adopt(self, flat: Any) -> None:
        self._host: Array | None

        self._flat, shape, whole = flat, self._array.shape, self._whole
        if isinstance(flat, np.ndarray):
            self.given, self._host = whole.view(flat, shape), flat
        else:
            self.given = flat.as_strided(shape, whole.strides, whole.offset)
            self._host = to_numpy(flat) if flat.device.type == "cpu" else None

    def image(self) -> tuple[Array, Placement]:
        """All of its memory, bands included, and where the elements lie in that."""
        return to_numpy(self._flat), self._whole

    def _on_device(self) -> Any:
        """The elements, but for those that a stride of 0 repeats. `.data` has a version count of its own."""
        shape = [size if stride else min(size, 1) for size, stride in self._axes()]
        return self._flat.data.as_strided(shape, self._whole.strides, self._whole.offset)

    def _axes(self) -> list[tuple[int, int]]:
        return list(zip(self._array.shape, self._at.strides, strict=True))

    def refill(self, array: Array) -> None:
        self._array = array
        if self._host is not None:
            self._whole.view(self._host, array.shape)[...] = array
        else:
            distinct = array[(*(slice(None if stride else 1) for _, stride in self._axes()), ...)]
            self._on_device().copy_(to_torch(np.array(distinct), self._flat.device))

    def changed(self) -> bool:
        shape = self._array.shape
        now = to_numpy(self._on_device()) if self._host is None else self._whole.view(self._host, shape)
        return bool((bits(now) != bits(self._array)).any())

    def trespass(self) -> str | None:
        flat, dtype = self._flat if self._host is None else self._host, self._array.dtype
        before, after = (bits(to_numpy(band)) for band in (flat[: self._start], flat[self._stop :]))
        found = trespass(before, after, self._bands, dtype)
        if self._has_gaps and not found:
            differs = bits(to_numpy(flat[self._start : self._stop])) != bits(poison((), dtype))
            self._at.view(differs, self._array.shape)[...] = False
            return f"{elements(int(differs.sum()))} in the gaps of its strides" if differs.any() else None
        return found


class Far(Guarded):
    """A few elements spread over reserved memory. An offset that wraps in 32 bits still lands inside it."""

    def __init__(self, array: Array, at: Placement, device: Any = None) -> None:
        self._array, self._at = array, at
        self._whole = Placement(at.strides, INT32_LIMIT + at.offset)
        self._adopt(reserve(INT32_LIMIT + at.extent(array.shape) + 2**20, array.dtype, device))
        self.refill(array)

    def trespass(self) -> str | None:
        return None  # There is too much memory to look through. A store that went astray leaves a hole.


def aligned(count: int, dtype: np.dtype[Any]) -> Array:
    """Uninitialised memory that starts where a GPU's allocation would."""
    size = count * dtype.itemsize
    raw = np.empty(size + ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % ALIGNMENT
    return np.frombuffer(raw.data[start : start + size], np.uint8).view(dtype)
