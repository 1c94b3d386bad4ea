"""Hands arrays to a kernel in its own framework, on its own device."""

import importlib
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from pybounds.arrays.convert import Array, Device, device_of, is_jax, is_torch, torch_device
from pybounds.errors import UsageError
from pybounds.running.bands import Bands
from pybounds.running.buffers import Argument, Far, Guarded
from pybounds.running.layouts import Placement

_JAX_PLATFORMS = ("cpu", "gpu", "cuda", "rocm", "tpu", "metal")
_RECOMPILES = 256


class Absent(Exception):
    """The kernel's framework or device is not on this machine."""


class Framework:
    def __init__(self, name: str, device: str | None) -> None:
        self.name = name
        try:
            self.module = importlib.import_module(name)
        except (ImportError, OSError) as error:
            if isinstance(error, ModuleNotFoundError) and error.name == name:
                raise Absent(f"{name} is not installed") from None
            raise UsageError(f"{name} is installed, but cannot be imported: {error}") from error
        finders = {"torch": self._torch_device, "jax": self._jax_device}
        self.device: Any = finders[name](device) if name in finders else None

    @staticmethod
    def of(array: Array) -> "Framework":
        """The one that `array` belongs to, on its device."""
        if not is_jax(array):
            return Framework("torch", str(array.device)) if is_torch(array) else Framework("numpy", None)
        framework = Framework("jax", None)
        framework.device = next(iter(array.devices()))
        return framework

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
        if platform not in ("", *_JAX_PLATFORMS) or not (index or "0").isdigit():
            raise UsageError(f"{name!r} is not a JAX device. Its platforms are {', '.join(_JAX_PLATFORMS)}.")
        try:
            return self.module.devices(platform or None)[int(index or 0)]
        except (RuntimeError, IndexError, ValueError):
            raise Absent(f"JAX has no device {name}") from None

    @property
    def hardware(self) -> Device:
        if self.name == "jax":
            return device_of(self.module.device_put(np.zeros(1, np.float32), self.device))
        return torch_device(self.device) if self.name == "torch" else Device("cpu")

    @property
    def has_buffers(self) -> bool:
        """Whether arrays have strides and can be written to, as JAX's cannot."""
        return self.name != "jax"

    @property
    def on_host(self) -> bool:
        return self.name == "numpy" or (self.name == "torch" and self.device.type == "cpu")

    def argument(self, array: Array, placement: Placement, bands: Bands | None = None) -> Argument:
        if not self.has_buffers:
            given = self.module.device_put(np.array(array), self.device)
            if given.dtype != array.dtype:
                raise UsageError(f"JAX turns {array.dtype} into {given.dtype}. Set jax_enable_x64.")
            return Argument(given)
        if placement.is_far(array.shape):
            return Far(array, placement, self.device)
        return Guarded(array, placement, bands or Bands(), self.device)

    @contextmanager
    def calling(self) -> Iterator[None]:
        with ExitStack() as stack:
            if self.name != "jax":  # Probes overflow on purpose, so NumPy's warnings would only be noise.
                stack.enter_context(np.errstate(all="ignore"))
            config = sys.modules.get("torch._dynamo.config") if self.name == "torch" else None
            if config and getattr(config, "recompile_limit", _RECOMPILES) < _RECOMPILES:
                # Past its limit torch.compile runs the eager code, and each layout is one more compilation.
                stack.enter_context(config.patch(recompile_limit=_RECOMPILES))
            yield

    def has_faulted(self) -> bool:
        """Whether the device is unusable, as CUDA's is after an illegal address."""
        try:
            self.finish()
        except RuntimeError:
            return True
        return False

    def finish(self) -> None:
        """Waits for the kernel's own device, so that its errors belong to this call."""
        if self.name == "torch" and self.device.type != "cpu":
            synchronize = getattr(self.module, self.device.type).synchronize
            synchronize(*[self.device] * (self.device.type != "mps"))  # There is only ever one of those.
