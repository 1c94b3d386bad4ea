"""The settings, beyond its arguments, that decide whether a fast path may run."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any

from pybounds.errors import UsageError
from pybounds.running.torch_precision import matmul_precision

PRECISIONS = ("highest", "high", "medium")

_SET: ContextVar[Mapping[str, Any]] = ContextVar("pybounds_modes", default=MappingProxyType({}))


@contextmanager
def modes(
    *, precision: str | None = None, deterministic: bool | None = None, gradients: bool | None = None
) -> Iterator[None]:
    """Sets what guards see, in any framework. A mode that is not set is read from torch, if loaded."""
    if precision not in (None, *PRECISIONS):
        raise UsageError(f"precision is one of {', '.join(PRECISIONS)}, not {precision!r}.")
    given = {"precision": precision, "deterministic": deterministic, "gradients": gradients}
    token = _SET.set({**_SET.get(), **{name: value for name, value in given.items() if value is not None}})
    try:
        yield
    finally:
        _SET.reset(token)


def current(name: str, arguments: Sequence[Any]) -> Any:
    if name in _SET.get():
        return _SET.get()[name]
    torch = sys.modules.get("torch")
    if name == "precision":
        return matmul_precision(torch) if torch else "highest"
    if name == "deterministic":
        return bool(torch and torch.are_deterministic_algorithms_enabled())
    return bool(
        torch and torch.is_grad_enabled() and any(getattr(x, "requires_grad", False) for x in arguments)
    )
