"""Moves arrays between frameworks without changing a bit, and without a copy where it can.

A *native* array is one that the checker computes with: a NumPy array, or a torch tensor on a CUDA device.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeGuard

import numpy as np

from pybounds.arrays.dlpack import ROCM, dlpack_kind, from_dlpack, speaks_dlpack
from pybounds.arrays.dtypes import NUMPY, dtype_name, torch_dtype
from pybounds.errors import UsageError

Array = np.ndarray[Any, Any]
"""A native array. The checker uses a tensor only through what it has in common with NumPy's arrays."""
Values = Array | Any
"""An array or a plain number that stands for one, or a tensor whose own methods are needed."""

JUDGED_IN_PLACE = {"cuda"}
"""torch's device types that have float64, and so keep their tensors."""


def is_torch(x: Any) -> TypeGuard[Any]:
    return any(kind.__name__ == "Tensor" and kind.__module__ == "torch" for kind in type(x).__mro__)


def is_jax(x: Any) -> TypeGuard[Any]:
    return type(x).__module__.startswith("jax") and hasattr(x, "devices")


def is_array(x: Any) -> bool:
    return isinstance(x, np.ndarray | np.generic) or is_torch(x) or is_jax(x) or speaks_dlpack(x)


def _known(x: Any) -> Any:
    """Any other library's array, as one of NumPy or torch."""
    return (
        x if isinstance(x, np.ndarray) or is_torch(x) or is_jax(x) or not speaks_dlpack(x) else from_dlpack(x)
    )


def native(x: Any) -> Array:
    x = _known(x)
    if is_torch(x) and x.device.type in JUDGED_IN_PLACE:
        dtype_name(x.dtype)
        return x.detach().resolve_neg()
    return to_numpy(x)


def to_numpy(x: Any) -> np.ndarray[Any, Any]:
    """The same elements and strides, in the host's memory."""
    if is_torch(x := _known(x)):
        return _from_torch(x)
    if isinstance(x, np.ma.MaskedArray):
        raise UsageError("A masked array has no definite values. Pass `array.filled(...)`.")
    if not is_array(x):
        raise UsageError(
            f"Expected a NumPy array, a torch tensor, or a JAX or DLPack array, not {type(x).__name__}."
        )
    array = np.asarray(x)
    dtype = NUMPY[dtype_name(array.dtype)]
    return array if array.dtype == dtype else array.astype(dtype)


def _from_torch(tensor: Any) -> np.ndarray[Any, Any]:
    import torch

    if tensor.layout != torch.strided or tensor.is_meta or tensor.is_nested:
        raise UsageError("Only a dense tensor that holds its data can be checked.")
    dtype = NUMPY[dtype_name(tensor.dtype)]
    bits = tensor.detach().resolve_neg().cpu().view(getattr(torch, f"int{8 * dtype.itemsize}"))
    array: np.ndarray[Any, Any] = bits.numpy().view(dtype)
    return array


def to_torch(array: np.ndarray[Any, Any], device: Any = None) -> Any:
    import torch

    if not array.flags.writeable or any(stride < 0 for stride in array.strides):
        array = array.copy()
    return torch.from_numpy(array.view(f"int{8 * array.itemsize}")).view(torch_dtype(array.dtype)).to(device)


def snapshot(x: Array) -> Array:
    """A copy of a native array."""
    return x.clone() if is_torch(x) else x.copy(order="K")


def shares_memory(a: Array, b: Array) -> bool:
    """Whether two native arrays have an element in common."""
    if is_torch(a) != is_torch(b):
        return False
    if is_torch(a):
        if a.device != b.device:
            return False
        a, b = np.asarray(_Addresses(a)), np.asarray(_Addresses(b))
    try:
        return bool(np.shares_memory(a, b, max_work=10**6))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


class _Addresses:
    """Where a tensor's elements lie, for NumPy's overlap test, which never reads them."""

    def __init__(self, tensor: Any) -> None:
        size = tensor.element_size()
        self.__array_interface__ = {
            "version": 3,
            "shape": tuple(tensor.shape),
            "typestr": f"|V{size}",
            "data": (tensor.data_ptr() or 1, True),
            "strides": tuple(stride * size for stride in tensor.stride()),
        }


@dataclass(frozen=True)
class Device:
    """What an array says of the hardware that it lives on."""

    kind: str
    """`cpu`, `xla-cpu`, `nvidia`, `amd`, or the framework's own word."""
    architecture: str = ""
    """Such as `sm90` or `gfx942`."""


def device_of(x: Any) -> Device:
    if is_jax(x):
        device = next(iter(x.devices()))
        if device.platform == "cpu":
            return Device("xla-cpu")
        capability = str(getattr(device, "compute_capability", ""))
        if device.platform != "gpu" or not capability:
            return Device(device.platform)
        is_amd = capability.startswith("gfx")
        return Device("amd", capability) if is_amd else Device("nvidia", "sm" + capability.replace(".", ""))
    if is_torch(x):
        return torch_device(x.device)
    kind = dlpack_kind(x) if speaks_dlpack(x) and not isinstance(x, np.ndarray) else "cpu"
    if kind == "cuda" and is_torch(tensor := from_dlpack(x)):
        return torch_device(tensor.device)
    # CuPy says which GPU it is on, with no help from torch. On ROCm its number is not NVIDIA's.
    number = getattr(getattr(x, "device", None), "compute_capability", None)
    return Device("nvidia", f"sm{number}") if number and x.__dlpack_device__()[0] != ROCM else Device(kind)


def kernel_device(out: Any, inputs: Iterable[Array]) -> Device:
    """Where the kernel ran: beside its output, unless that was copied to the host and its inputs were not."""
    if (own := device_of(out)).kind != "cpu":
        return own
    return next((torch_device(x.device) for x in inputs if is_torch(x)), own)


def torch_device(device: Any) -> Device:
    import torch

    if device.type != "cuda":
        return Device(device.type)
    properties = torch.cuda.get_device_properties(device)
    if torch.version.hip:
        return Device("amd", properties.gcnArchName.partition(":")[0])
    return Device("nvidia", f"sm{properties.major}{properties.minor}")
