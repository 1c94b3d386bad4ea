"""The spec that `from_torch` returns."""

from collections.abc import Callable, Hashable
from enum import Enum
from numbers import Number
from types import BuiltinFunctionType, FunctionType, NoneType
from typing import Any

import torch
from torch.utils import _pytree as pytree

from pybounds.arrays.convert import is_array, is_torch
from pybounds.arrays.dtypes import torch_dtype
from pybounds.arrays.target import KERNEL_DEVICE
from pybounds.errors import UsageError
from pybounds.graph.description import Description, describe, walk
from pybounds.graph.passes import stored_dtype
from pybounds.pytorch.lower import Lowering
from pybounds.pytorch.program import Trace
from pybounds.pytorch.reads import OtherValues
from pybounds.pytorch.recognise.loops import rolled
from pybounds.pytorch.trace import trace

_VALUES = (
    Description,
    Number,
    str,
    NoneType,
    slice,
    Enum,
    FunctionType,
    BuiltinFunctionType,
    torch.dtype,
    torch.device,
)
"""Arguments that a key tells apart. Any other object may have changed inside since it was traced."""


class TorchSpec:
    """Traces its reference once for each combination of shapes, types and plain arguments, and again
    whenever a value that the reference read has changed."""

    def __init__(self, reference: Callable[..., Any], *, every_cast: bool, parameters: bool) -> None:
        self.reference, self.every_cast, self.parameters = reference, every_cast, parameters
        self.__name__ = getattr(reference, "__name__", type(reference).__name__)
        self._module = reference if isinstance(reference, torch.nn.Module) else None
        self._traces: dict[Hashable, Trace] = {}
        if parameters and self._module is None:
            raise UsageError("parameters=True needs a torch.nn.Module.")

    def __repr__(self) -> str:
        return f"from_torch({self.__name__})"

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        device = self._device(pytree.tree_leaves((args, keywords)))
        args, keywords = pytree.tree_map(lambda x: describe(x) if is_array(x) else x, (args, keywords))
        replaced: dict[int, Description] = {}
        if self.parameters:
            args, replaced = self._without_parameters(args)
        leaves, structure = pytree.tree_flatten((args, keywords))
        key = self._key(leaves, structure, device)

        def lowered() -> Any:
            traced = self._traces[key]
            values = traced.bind([x for x in leaves if isinstance(x, Description)], replaced)
            return Lowering(values, every_cast=self.every_cast).run(traced)

        if key in self._traces and all(isinstance(x, _VALUES) for x in leaves):
            try:
                return lowered()
            except OtherValues:
                pass
        examples = [_example(x, device) if isinstance(x, Description) else x for x in leaves]
        self._traces[key] = rolled(trace(self.reference, *pytree.tree_unflatten(examples, structure)))
        try:
            return lowered()
        except OtherValues:
            raise UsageError(
                f"{self} reads the values of a parameter, and was given others than the module holds. "
                "Leave parameters=True out, or compute with the parameter as a tensor."
            ) from None

    def _without_parameters(self, args: tuple[Any, ...]) -> tuple[tuple[Any, ...], dict[int, Description]]:
        own = list(self._module.parameters()) if self._module is not None else []
        inputs, given = args[: len(args) - len(own)], args[max(0, len(args) - len(own)) :]
        shapes = [tuple(parameter.shape) for parameter in own]
        if [getattr(x, "shape", None) for x in given] != shapes:
            raise UsageError(f"{self} takes its inputs, and then parameters of the shapes {shapes}.")
        return inputs, {id(parameter): x for parameter, x in zip(own, given, strict=True)}

    def _held(self) -> list[Any]:
        return [] if self._module is None else [*self._module.parameters(), *self._module.buffers()]

    def _device(self, leaves: list[Any]) -> Any:
        """Where the kernel runs."""
        described = walk(*(x for x in leaves if isinstance(x, Description)))
        tensors: Any = filter(is_torch, (*self._held(), *leaves, *(node.array for node in described)))
        found = (x.device for x in tensors if x.device.type != "cpu")
        return next(found, None) or torch.device(KERNEL_DEVICE.get() or "cpu")

    def _key(self, leaves: list[Any], structure: Any, device: Any) -> Hashable:
        autocast = torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type)
        return (
            repr(structure),
            *((x.shape, _dtype(x)) if isinstance(x, Description) else _plain(x) for x in leaves),
            device,
            autocast and torch.get_autocast_dtype(device.type),
            torch.get_default_dtype(),
            *((id(x), x.dtype, x.shape) for x in self._held()),
            *(part.training for part in (() if self._module is None else self._module.modules())),
        )


def _plain(x: Any) -> Hashable:
    # The text tells 1 from 1.0 and True, and 0.0 from -0.0.
    return x if isinstance(x, FunctionType) else repr(x) if isinstance(x, _VALUES) else None


def _dtype(x: Description) -> Any:
    return torch_dtype(stored_dtype(x) or ("float64" if x.wide else "float32"))


def _example(x: Description, device: Any) -> Any:
    example = torch.empty((), dtype=_dtype(x), device=device).expand(x.shape)
    example.described = x
    return example
