"""Passes an ATen operator's arguments to a Python function, so that none can be ignored.

Each argument of the operator's schema meets one of four ends:

- The function has a parameter of its name, and must use it. `self` and `input` are called `x`.
- It is `implied`: all that it does shows in the result's shape and type, as for `keepdim` or `size`.
- It bears on no value, as `memory_format` does.
- It is checked: any value but its default, or None where it has none, is refused.
"""

import dis
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch

from pybounds.errors import Refusal

INERT = frozenset(
    {"device", "layout", "memory_format", "pin_memory", "non_blocking", "implicit", "unsafe"}
    | {"cudnn_enable", "cudnn_enabled", "sparse", "sparse_grad"}
)
"""Where and how a tensor is stored, and which kernel makes it."""

REQUIRED = object()


def find_operator(name: str) -> Any:
    """The ATen operator of a name such as `add.Tensor`; None if this version of PyTorch has none."""
    packet, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet, None), overload or "default", None)


@cache
def defaults(target: Any) -> dict[str, Any]:
    """Each argument's default or `REQUIRED`, in order. The tracer's own operators are Python functions."""
    if inspect.isfunction(target):
        return dict.fromkeys(inspect.signature(target).parameters, REQUIRED)
    found = {}
    for argument in target._schema.arguments:
        name = "x" if argument.name in ("self", "input") and "x" not in found else argument.name
        found[name] = argument.default_value if argument.has_default_value() else REQUIRED
    return found


def by_name(target: Any, args: Sequence[Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
    known = defaults(target)
    return {**known, **dict(zip(known, args, strict=False)), **keywords}


@dataclass(frozen=True)
class Signature:
    """What a function does with the arguments of the operators that it stands for."""

    takes: frozenset[str]
    implied: frozenset[str]

    @staticmethod
    def of(function: Callable[..., Any], implied: str, *, skip: int = 0) -> "Signature":
        """The first `skip` parameters are not the operator's."""
        parameters = list(inspect.signature(function).parameters.values())[skip:]
        for parameter in parameters:
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                raise TypeError(f"{function.__name__} must name each argument, not take {parameter}.")
            if not _reads(function, parameter.name):
                raise TypeError(f"{function.__name__} takes {parameter.name}, and never uses it.")
        return Signature(frozenset(each.name for each in parameters), frozenset(implied.split()))

    def checked(self, target: Any) -> list[str]:
        """The arguments that must keep their defaults."""
        return [name for name in defaults(target) if name not in self.takes | self.implied | INERT]

    def bind(self, target: Any, args: Sequence[Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
        known, taken = defaults(target), {}
        for name, value in by_name(target, args, keywords).items():
            if name in self.takes:
                taken[name] = value
            elif name not in self.implied and name not in INERT and not _is_default(value, known[name]):
                shown = f"{name}={value!r}" if isinstance(value, int | float | str) else f"its {name}"
                raise Refusal(f"no theorem covers {shown}. Leave that argument out, or spell out its effect.")
        return taken


def _is_default(value: Any, default: Any) -> bool:
    if value is None:
        return default is None or default is REQUIRED
    return isinstance(value, int | float | str | list) and value == default


def _reads(function: Callable[..., Any], name: str) -> bool:
    loads = (each.argval for each in dis.get_instructions(function) if "LOAD_FAST" in each.opname)
    return name in function.__code__.co_cellvars or any(
        name in (loaded if isinstance(loaded, tuple) else (loaded,)) for loaded in loads
    )
