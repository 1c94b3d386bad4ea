"""Operators that write to an argument, as those that return their result."""

from functools import cache
from typing import Any

import torch

from pybounds.pytorch.schemas import defaults

_MAKING = ("dtype", "layout", "device", "pin_memory")


@cache
def written(target: Any) -> list[str]:
    """The names of the arguments that it writes to."""
    pairs = zip(defaults(target), target._schema.arguments, strict=True)
    return [name for name, argument in pairs if argument.alias_info and argument.alias_info.is_write]


def _inputs(target: Any) -> list[tuple[str, str]]:
    kept = (x for x in target._schema.arguments if not x.is_out and x.name != "unsafe")
    return [(x.name, str(x.type)) for x in kept if not (x.kwarg_only and x.name in _MAKING)]


def _twin_name(name: str) -> str:
    if name.startswith("__"):
        return name.replace("__i", "__", 1)
    return "index_put" if name == "_index_put_impl_" else name.removesuffix("_")


@cache
def functional_twin(target: Any) -> Any:
    """`add.Tensor` for `add_.Tensor` and for `add.out`. None if there is no such operator."""
    name = target.overloadpacket.__name__
    packet = getattr(getattr(torch.ops, target.namespace), _twin_name(name), None)
    for overload in (getattr(packet, each) for each in (packet.overloads() if packet else ())):
        schema = overload._schema
        alike = _inputs(overload) == _inputs(target) and len(schema.returns) == len(written(target))
        if alike and not schema.is_mutable:
            return overload
    return None
