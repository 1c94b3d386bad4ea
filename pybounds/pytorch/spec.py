"""The spec that `from_torch` returns."""

from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch.utils import _pytree as pytree

from pybounds.arrays.convert import is_array, is_torch
from pybounds.arrays.dtypes import torch_dtype
from pybounds.errors import UsageError
from pybounds.graph.description import Description, describe, walk
from pybounds.ops.casts import stored_dtype
from pybounds.pytorch.lower import Lowering
from pybounds.pytorch.trace import Trace, trace


class TorchSpec:
    """Traces its reference once for each combination of shapes, types and plain arguments."""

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
        args, keywords = pytree.tree_map(lambda x: describe(x) if is_array(x) else x, (args, keywords))
        replaced: dict[int, Description] = {}
        if self.parameters:
            args, replaced = self._without_parameters(args)
        traced = self._trace(args, keywords)
        return Lowering(every_cast=self.every_cast).run(traced, traced.bind((args, keywords), replaced))

    def _without_parameters(self, args: tuple[Any, ...]) -> tuple[tuple[Any, ...], dict[int, Description]]:
        own = list(self._module.parameters()) if self._module is not None else []
        inputs, given = args[: len(args) - len(own)], args[max(0, len(args) - len(own)) :]
        shapes = [tuple(parameter.shape) for parameter in own]
        if [getattr(x, "shape", None) for x in given] != shapes:
            raise UsageError(f"{self} takes its inputs, and then parameters of the shapes {shapes}.")
        return inputs, {id(parameter): x for parameter, x in zip(own, given, strict=True)}

    def _held(self) -> list[Any]:
        return [] if self._module is None else [*self._module.parameters(), *self._module.buffers()]

    def _trace(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Trace:
        leaves, structure = pytree.tree_flatten((args, keywords))
        arrays: list[Any] = [node.array for node in walk(*(x for x in leaves if isinstance(x, Description)))]
        device = next((x.device for x in (*self._held(), *arrays) if is_torch(x)), None)
        kinds = [(x.shape, _dtype(x)) if isinstance(x, Description) else repr(x) for x in leaves]
        key = (
            structure,
            *kinds,
            device,
            torch.is_autocast_enabled(device.type if device else "cpu"),
            *((id(x), x.dtype, x.shape) for x in self._held()),
            *(part.training for part in (() if self._module is None else self._module.modules())),
        )
        if key not in self._traces:
            examples = [
                torch.empty(x.shape, dtype=_dtype(x), device=device) if isinstance(x, Description) else x
                for x in leaves
            ]
            self._traces[key] = trace(self.reference, *pytree.tree_unflatten(examples, structure))
        return self._traces[key]


def _dtype(x: Description) -> Any:
    return torch_dtype(stored_dtype(x) or ("float64" if x.wide else "float32"))
