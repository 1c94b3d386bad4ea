"""Arrays of other libraries, such as CuPy and MLX, taken through the DLPack protocol."""

from importlib.util import find_spec
from typing import Any

import numpy as np

from pybounds.errors import UsageError

ROCM = 10
_KINDS = {1: "cpu", 2: "cuda", 3: "cpu", 8: "mps", ROCM: "cuda", 11: "cpu", 13: "cuda", 14: "xpu"}
"""DLPack's device types, by torch's names for them. Pinned memory is the host's."""


def speaks_dlpack(x: Any) -> bool:
    return hasattr(type(x), "__dlpack__") and hasattr(type(x), "__dlpack_device__")


def dlpack_kind(x: Any) -> str:
    code = int(x.__dlpack_device__()[0])
    return _KINDS.get(code, f"DLPack device type {code}")


def from_dlpack(x: Any) -> Any:
    """A NumPy array; or a torch tensor, for a CUDA device or a type that NumPy's reader lacks."""
    kind = dlpack_kind(x)
    readers = [_by_torch, _by_numpy] if kind == "cuda" else [_by_numpy, _by_torch]
    reasons = []
    for reader in [*readers, *[_as_buffer] * (kind == "mps")]:
        try:
            return reader(x)
        except (BufferError, RuntimeError, TypeError, ValueError, AssertionError) as error:
            reasons.append(str(error).partition("\n")[0])
    raise UsageError(f"This {type(x).__name__} on {kind} cannot be read through DLPack: {'; '.join(reasons)}")


def _by_numpy(x: Any) -> Any:
    return np.from_dlpack(x) if dlpack_kind(x) == "cpu" else np.from_dlpack(x, device="cpu")


def _as_buffer(x: Any) -> Any:
    """MLX's memory is shared with the host."""
    return np.asarray(memoryview(x))


def _by_torch(x: Any) -> Any:
    if find_spec("torch") is None:
        raise BufferError("torch is not installed")
    import torch

    return torch.from_dlpack(x)
