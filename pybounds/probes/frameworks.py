"""Hands arrays to a kernel in its own framework, on its own device."""

import importlib
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from pybounds.arrays.convert import Array, Device, device_of, to_numpy, to_torch, torch_device
from pybounds.errors import UsageError
from pybounds.probes.layouts import Placement

_ALIGNMENT = 256


class Absent(Exception):
    """The kernel's framework or device is not on this machine."""


@dataclass(frozen=True)
class Argument:
    given: Any
    """What the kernel receives."""
    buffer: Any
    """All the memory behind it."""
    before: Array
    """That memory as it was, in NumPy."""
    placement: Placement

    def changed(self, *, gaps_only: bool) -> bool:
        """Whether the kernel wrote to the buffer; with `gaps_only`, outside the view."""
        bits = f"u{self.before.itemsize}"
        differs = to_numpy(self.buffer).reshape(-1).view(bits) != self.before.view(bits)
        if gaps_only:
            self.placement.view(differs, self.given.shape)[...] = False
        return bool(differs.any())


class Framework:
    def __init__(self, name: str, device: str | None) -> None:
        self.name = name
        try:
            self.module = importlib.import_module(name)
        except ImportError:
            raise Absent(f"{name} is not installed") from None
        finders = {"torch": self._torch_device, "jax": self._jax_device}
        self.device: Any = finders[name](device) if name in finders else None

    def _torch_device(self, name: str | None) -> Any:
        torch = self.module
        try:
            device = torch.device(name or "cpu")
        except RuntimeError as error:
            raise UsageError(f"{name!r} is not a torch device: {error}") from None
        backend = getattr(torch, device.type, None)
        if not (backend and backend.is_available() and (device.index or 0) < backend.device_count()):
            raise Absent(f"torch has no device {device}")
        return device

    def _jax_device(self, name: str | None) -> Any:
        platform, _, index = (name or "").partition(":")
        try:
            return self.module.devices(platform or None)[int(index or 0)]
        except (RuntimeError, IndexError, ValueError):
            raise Absent(f"JAX has no device {name}") from None

    @property
    def hardware(self) -> Device:
        if self.name == "jax":
            return device_of(self.module.device_put(np.zeros(1, np.float32), self.device))
        return torch_device(self.device) if self.name == "torch" else Device("cpu")

    def argument(self, array: Array, placement: Placement) -> Argument:
        if self.name == "jax":
            given = self.module.device_put(np.array(array), self.device)
            if given.dtype != array.dtype:
                raise UsageError(f"JAX turns {array.dtype} into {given.dtype}. Set jax_enable_x64.")
            return Argument(given, array.copy(), array.copy().reshape(-1), placement)
        before = placement.buffer(array)
        if self.name == "numpy":
            buffer = _aligned(before)
            return Argument(placement.view(buffer, array.shape), buffer, before, placement)
        buffer = to_torch(_aligned(before), self.device)
        return Argument(
            buffer.as_strided(array.shape, placement.strides, placement.offset), buffer, before, placement
        )

    def calling(self) -> Any:
        """Probes overflow on purpose, so NumPy's warnings would only be noise."""
        return np.errstate(all="ignore") if self.name != "jax" else nullcontext()

    def finish(self) -> None:
        """Waits for the device, so that its errors belong to this call."""
        if self.name == "torch" and self.device.type != "cpu":
            getattr(self.module, self.device.type).synchronize()


def _aligned(buffer: Array) -> Array:
    """A copy that starts where a GPU's allocation would, so that only an offset view is misaligned."""
    raw = np.empty(buffer.nbytes + _ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % _ALIGNMENT
    copy = np.frombuffer(raw.data[start : start + buffer.nbytes], np.uint8).view(buffer.dtype)
    copy[...] = buffer
    return copy
