"""The shape, type and device of an operator's result."""

from collections.abc import Hashable
from typing import Any

import torch

from pybounds.errors import Refusal
from pybounds.pytorch.labels import operator_name
from pybounds.pytorch.program import mapped
from pybounds.pytorch.refusals import listed
from pybounds.pytorch.tracing.tensors import Traced

_META = torch.device("meta")


def _key(x: Any) -> Any:
    if isinstance(x, Traced):
        example = x.traced.example
        return example.dtype, example.shape, example.stride()
    return tuple(map(_key, x)) if isinstance(x, list | tuple) else (type(x), x)


def _example(x: Traced) -> Any:
    return x.traced.example


def on_meta(target: Any, args: Any, keywords: dict[str, Any]) -> Any:
    given = dict(zip(keywords, mapped(keywords.values(), _example, Traced), strict=True))
    if any(argument.name == "device" and argument.kwarg_only for argument in target._schema.arguments):
        given["device"] = _META
        given.pop("pin_memory", None)
    try:
        return target(*mapped(args, _example, Traced), **given)
    except NotImplementedError:
        raise Refusal(listed([operator_name(target)])) from None


class Shapes:
    """Many of PyTorch's shape rules are slow Python, and a loop asks the same ones again and again."""

    def __init__(self) -> None:
        self._known: dict[Hashable, Any] = {}

    def of(self, target: Any, args: Any, keywords: dict[str, Any]) -> Any:
        key = target, _key(args), tuple(keywords), _key(tuple(keywords.values()))
        if key not in self._known:
            self._known[key] = on_meta(target, args, keywords)
        return self._known[key]


def device_of(operands: list[Traced], keywords: dict[str, Any]) -> Any:
    """A scalar on the host may stand beside tensors on a device."""
    devices = (x.device for x in operands)
    return keywords.get("device") or next((each for each in devices if each.type != "cpu"), "cpu")
