"""The tensors that a reference is given. They hold no data, so it can see a value only by asking."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from pybounds.errors import Refusal
from pybounds.pytorch.labels import Source
from pybounds.pytorch.program import Geometry


@dataclass(eq=False)
class Memory:
    """What a tensor and its views share."""

    node: Any
    """Its contents before `writes`."""
    writes: list[tuple[Geometry, Any, Source]] = field(default_factory=list)
    """Writes through views. They become one node when it is next read."""
    version: int = 0


@dataclass(frozen=True)
class View:
    target: Any
    base: "Value"
    args: list[Any]
    keywords: dict[str, Any]
    source: Source


@dataclass(eq=False)
class Value:
    example: Any
    """A tensor on the meta device, with its shape, type and strides."""
    memory: Memory
    view: View | None = None
    node: Any = None
    """A view's contents at `version`. It is made when it is first needed, and again after a write."""
    version: int = -1

    @property
    def root(self) -> "Value":
        return self if self.view is None else self.view.base.root


def geometry(x: Any) -> Geometry:
    return tuple(x.shape), x.stride(), x.storage_offset()


class Traced(torch.Tensor):  # type: ignore[misc]
    recorder: Any
    traced: Value

    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def of(recorder: Any, value: Value, device: Any) -> "Traced":
        x = value.example
        made: Traced = torch.Tensor._make_wrapper_subclass(
            Traced, x.shape, x.stride(), x.storage_offset(), dtype=x.dtype, device=device
        )
        # A compiled extension that is handed this then raises, rather than writing to address zero.
        torch._C._set_throw_on_mutable_data_ptr(made)
        made.recorder, made.traced = recorder, value
        return made

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Reached only after the trace, by a tensor that the reference kept, such as a cached mask."""
        args, kwargs = torch.utils._pytree.tree_map_only(cls, _computed, (args, kwargs or {}))
        return func(*args, **kwargs)

    def become(self, other: "Traced") -> None:
        """Takes the other's memory and shape, and leaves its own to the views of it."""
        with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
            self.data = other
        self.traced = other.traced

    def __repr__(self) -> str:
        return f"<traced tensor, shape {tuple(self.shape)}, {self.dtype}>"

    def __format__(self, _: str) -> str:
        return repr(self)

    def __deepcopy__(self, _: Any) -> Any:
        return self.detach().clone()

    def item(self) -> Any:
        return self.recorder.read(self, torch.Tensor.item)

    def tolist(self) -> Any:
        return self.recorder.read(self, torch.Tensor.tolist)

    def numpy(self, *, force: bool = False) -> Any:
        array = self.recorder.read(self, torch.Tensor.numpy)
        # A write to it would be lost.
        array.flags.writeable = False
        return array

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(self.numpy(), dtype)

    def __bool__(self) -> bool:
        return bool(self.recorder.read(self if self.dtype == torch.bool else self != 0, bool))

    def __int__(self) -> int:
        return int(self.item())

    def __index__(self) -> int:
        if self.numel() != 1 or self.is_floating_point():
            raise TypeError("Only an integer tensor of one element can be an index.")
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def data_ptr(self) -> int:
        raise Refusal(
            "The reference hands a tensor's memory to code that cannot be traced, such as a Triton kernel. "
            "Write the reference in PyTorch's own operators."
        )


def _computed(x: Traced) -> Any:
    return x.recorder.computed(x)
