"""Where the checker computes: NumPy on the host, or torch on the inputs' device."""

import ctypes
import ctypes.util
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from pybounds.arrays.convert import Array, Values, is_torch, to_numpy, to_torch
from pybounds.errors import Refusal


@dataclass(frozen=True)
class Backend:
    xp: Any = np
    """An array API namespace."""
    device: Any = None

    @staticmethod
    def of(arrays: Iterable[Any]) -> "Backend":
        for array in arrays:
            if is_torch(array):
                from array_api_compat import array_namespace

                return Backend(array_namespace(array), array.device)
        return Backend()

    def fetch(self, array: Any) -> Array:
        """A native array, brought here with its dtype."""
        if self.xp is np:
            return to_numpy(array) if is_torch(array) else np.asarray(array)
        return array.to(self.device) if is_torch(array) else to_torch(np.asarray(array), self.device)

    def widen(self, array: Values) -> Array:
        """A native array or a number, here and in float64. It may be the same array."""
        if isinstance(array, int | float):
            return self.xp.asarray(array, dtype=self.xp.float64, device=self.device)
        return self.xp.astype(self.fetch(array), self.xp.float64, copy=False)

    @contextmanager
    def ieee(self) -> Iterator[None]:
        """Shields the checker's arithmetic from the caller's settings, and restores them."""
        _keep_freed_memory()
        with ExitStack() as stack:
            stack.enter_context(gradual_underflow())
            stack.enter_context(np.errstate(all="ignore"))
            if self.xp is not np:
                import torch

                stack.enter_context(torch.no_grad())
                stack.enter_context(torch.autocast(self.device.type, enabled=False))
            yield


@cache
def _keep_freed_memory() -> None:
    """glibc hands memory back once twice the largest block that it has freed lies idle, so each tile would
    fault its arrays in afresh. Freeing one block, just under the 32 MiB that it adapts to, stops that."""
    np.empty(31 * 2**20, np.uint8)


_LEAST_NORMAL, _LEAST = [sys.float_info.min], [5e-324]


def _flushing() -> bool:
    # Read from lists, so that the compiler cannot fold the arithmetic.
    return _LEAST_NORMAL[0] / 2 * 2 != _LEAST_NORMAL[0] or _LEAST[0] * 2.0**60 == 0


@contextmanager
def gradual_underflow() -> Iterator[None]:
    """Turns off this thread's flush-to-zero, as set by `torch.set_flush_denormal` or a fast-math library."""
    if not _flushing():
        yield
        return
    with ExitStack() as stack:
        if sys.platform == "linux":
            libm, saved = ctypes.CDLL(ctypes.util.find_library("m")), ctypes.create_string_buffer(256)
            libm.fegetenv(saved)
            stack.callback(libm.fesetenv, saved)
            libm.fesetenv(ctypes.c_void_p(-1))  # FE_DFL_ENV
        elif torch := sys.modules.get("torch"):
            stack.callback(torch.set_flush_denormal, True)
            torch.set_flush_denormal(False)
        if _flushing():
            raise Refusal(
                "This thread flushes subnormals to zero, and pybounds could not turn that off. Save the "
                "tensors, and judge them with `pybounds compare` in a process without the fast-math library."
            )
        yield
