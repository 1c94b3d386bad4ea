"""The device of the kernel under test, for a spec whose inputs are still in the host's memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

KERNEL_DEVICE: ContextVar[str | None] = ContextVar("kernel_device", default=None)


@contextmanager
def kernel_device(device: str | None) -> Iterator[None]:
    """Inside, a PyTorch reference is traced for `device`, such as "cuda:1"."""
    token = KERNEL_DEVICE.set(device)
    try:
        yield
    finally:
        KERNEL_DEVICE.reset(token)
