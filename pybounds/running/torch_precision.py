"""Reads and restores the switches by which torch may compute float32 products in fewer bits.

torch has two sets: `set_float32_matmul_precision` with `allow_tf32`, and the newer `fp32_precision`. The
getters of the older set raise wherever the two disagree.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_SWITCHES = [
    ("generic", "all"),
    *((backend, op) for backend in ("cuda", "mkldnn") for op in ("all", "matmul", "conv", "rnn")),
]
"""Each comes after those that it inherits from."""


def matmul_precision(torch: Any) -> str:
    """`highest`, `high` or `medium`: the loosest that any backend may use."""
    if not (switches := _newer(torch)):
        return str(torch.get_float32_matmul_precision())
    formats = {value for (_, op), value in switches.items() if op == "matmul"}
    return "medium" if "bf16" in formats else "high" if "tf32" in formats else "highest"


@contextmanager
def precision_restored(torch: Any) -> Iterator[None]:
    """Puts both sets back as they were. It uses `torch._C`, since torch's test utilities freeze the flags."""
    older = [
        (torch.get_float32_matmul_precision, torch.set_float32_matmul_precision, "highest"),
        (torch._C._get_cudnn_allow_tf32, torch._C._set_cudnn_allow_tf32, True),
    ]
    before, switches = [_unless_mixed(read) for read, _, _ in older], _newer(torch)
    try:
        yield
    finally:
        _set_newer(torch, switches)
        for (read, write, default), was in zip(older, before, strict=True):
            if _unless_mixed(read) != was:
                write(default if was is None else was)
        # The older setters write to the newer switches too.
        _set_newer(torch, switches)


def _unless_mixed(read: Callable[[], Any]) -> Any:
    try:
        return read()
    except RuntimeError:
        return None


def _newer(torch: Any) -> dict[tuple[str, str], str]:
    """Empty for a torch that has only the older set."""
    read = getattr(torch._C, "_get_fp32_precision_getter", None)
    return {switch: read(*switch) for switch in _SWITCHES} if read else {}


def _set_newer(torch: Any, switches: dict[tuple[str, str], str]) -> None:
    for switch, wanted in switches.items():
        # "none" comes first, so that a value which was inherited is inherited again.
        for value in ("none", wanted):
            if torch._C._get_fp32_precision_getter(*switch) != wanted:
                torch._C._set_fp32_precision_setter(*switch, value)
