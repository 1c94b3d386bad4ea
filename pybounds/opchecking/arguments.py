"""An example call, as a flat list of named tensors and the plain values around them."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from pybounds.arrays.convert import to_torch
from pybounds.arrays.dtypes import dtype_name, is_float, torch_dtype
from pybounds.errors import UsageError
from pybounds.probes.inputs import Input


@dataclass(frozen=True, eq=False)
class Slot:
    """One tensor of the call: an argument, or a module's parameter."""

    name: str
    given: Any
    """A tensor, or the `Input` that stands in for one."""

    @property
    def declared(self) -> bool:
        return isinstance(self.given, Input)

    @property
    def floating(self) -> bool:
        return is_float(dtype_name(self.given.dtype or "float32"))

    @property
    def probed(self) -> bool:
        """Whether it holds real numbers that the probes choose."""
        return self.floating and not (self.declared and self.given.value is not None)

    @property
    def requires_grad(self) -> bool:
        return not self.declared and bool(self.given.requires_grad)

    def sample(self, sizes: Mapping[str, int], dtype: str, device: Any) -> Any:
        """A tensor of its own for the reference to run on. `dtype` is that of an `Input` that names none."""
        if not self.declared:
            return self.given.detach().clone()
        shape, kind = self.given.bound_shape(sizes), torch_dtype(self.given.dtype or dtype)
        if self.given.value is not None:
            return to_torch(np.array(self.given.value), device).to(kind).expand(shape).clone()
        low, high = self.given.range or (0, 0)
        return torch.full(shape, min(max(low, 0), high), device=device).to(kind)


class Arguments:
    def __init__(self, reference: Callable[..., Any], args: Any, kwargs: Mapping[str, Any] | None) -> None:
        if not isinstance(args, tuple | list):
            raise UsageError(f"args is a tuple of the arguments, such as (x,), not {type(args).__name__}.")
        if not isinstance(kwargs, Mapping | None):
            raise UsageError(f"kwargs is a dict of keyword arguments, not {type(kwargs).__name__}.")
        found, self._structure = pytree.tree_flatten_with_path((tuple(args), dict(kwargs or {})))
        self._leaves = [leaf for _, leaf in found]
        self._positions = [at for at, x in enumerate(self._leaves) if isinstance(x, torch.Tensor | Input)]
        positional = _positional_names(reference, len(args))
        names = [_name(path, positional) for path, _ in found]
        for name, leaf in zip(names, self._leaves, strict=True):
            if isinstance(leaf, np.ndarray) and is_float(leaf.dtype.name):
                raise UsageError(
                    f"{name} is a NumPy array. opcheck takes torch tensors; for NumPy, use probe."
                )
        self.slots = [Slot(names[at], self._leaves[at]) for at in self._positions]
        if not self.slots:
            raise UsageError("The example call has no tensor among its arguments.")

    def call(self, function: Callable[..., Any], tensors: Sequence[Any]) -> Any:
        """Calls `function` as the example does, with `tensors` in place of the example's."""
        leaves = list(self._leaves)
        for at, tensor in zip(self._positions, tensors, strict=True):
            leaves[at] = tensor
        args, kwargs = pytree.tree_unflatten(leaves, self._structure)
        return function(*args, **kwargs)


def _positional_names(reference: Callable[..., Any], count: int) -> list[str]:
    try:
        parameters = inspect.signature(getattr(reference, "forward", reference)).parameters.values()
    except (TypeError, ValueError):
        return [f"arg{at}" for at in range(count)]
    named = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    return [named[at] if at < len(named) else f"arg{at}" for at in range(count)]


def _name(path: Sequence[Any], positional: Sequence[str]) -> str:
    """Such as `x`, or `tables.0` for a part of an argument."""
    group, *keys = (astuple(entry)[0] for entry in path)
    first = keys[0] if group else positional[keys[0]]
    # A case file keeps `out` for the result.
    return ".".join(map(str, ["out_" if first == "out" else first, *keys[1:]]))


def tensors_of(result: Any) -> dict[str, Any]:
    """The tensors that a call returned, by position or key. One alone has the empty name."""
    if isinstance(result, torch.Tensor | np.ndarray):
        return {"": result}
    if not isinstance(result, Mapping | tuple | list):
        return {}
    parts = result.items() if isinstance(result, Mapping) else enumerate(result)
    return {f"{key}.{inner}".rstrip("."): x for key, part in parts for inner, x in tensors_of(part).items()}
