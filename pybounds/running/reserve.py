"""Gigabytes of address space for a few elements, which are all of it that is ever touched."""

import mmap
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from pybounds.arrays.convert import to_torch
from pybounds.arrays.dtypes import torch_dtype

_MAP_NORESERVE = 0x4000  # Python names it only from 3.13 on.


class Unavailable(Exception):
    """This machine cannot lay the arguments out in that way."""


def reserve(count: int, dtype: np.dtype[Any], device: Any = None) -> Any:
    """A flat NumPy array or, with a `device`, a torch tensor."""
    size = count * dtype.itemsize
    wanted = f"{size / 2**30:.0f} GiB"
    if device is not None and device.type != "cpu":
        torch = sys.modules["torch"]
        try:
            # A GPU backs all that it allocates, so leave half of it to the kernel and to others.
            if getattr(torch, device.type).mem_get_info(device)[0] >= 2 * size:
                return torch.empty(count, dtype=torch_dtype(dtype), device=device)
        except (RuntimeError, AttributeError, AssertionError):
            pass
        raise Unavailable(f"{device} does not have {wanted} to spare")
    if sys.platform != "linux":
        raise Unavailable(f"{wanted} of address space can be reserved only on Linux")
    try:
        memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE)
    except (OSError, OverflowError) as error:
        raise Unavailable(f"{wanted} of address space could not be reserved: {error}") from None
    with suppress(OSError):  # A system without huge pages rejects the advice.
        memory.madvise(mmap.MADV_NOHUGEPAGE)
    flat = np.frombuffer(memory, np.uint8).view(dtype)
    return flat if device is None else to_torch(flat, device)


@contextmanager
def without_room_for(size: int) -> Iterator[None]:
    """Makes allocating `size` more bytes fail. Copying a view with its gaps would fill the memory."""
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_AS)
    limit = int(Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE + size
    resource.setrlimit(
        resource.RLIMIT_AS, (limit if soft == resource.RLIM_INFINITY else min(limit, soft), hard)
    )
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, (soft, hard))
