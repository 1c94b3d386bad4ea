"""The table of operators, and what an entry is told about the call that it lowers."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from functools import cache
from typing import Any, TypeVar

import numpy as np
import torch

from pybounds.arithmetic.formats import get_format
from pybounds.arithmetic.rounding import representable
from pybounds.arrays.dtypes import dtype_name, is_float
from pybounds.graph.description import Description, describe
from pybounds.graph.tiles import Shape
from pybounds.ops.casts import cast, stored_dtype
from pybounds.ops.indexing import known_values

Build = TypeVar("Build", bound=Callable[..., Any])


class Kind(Enum):
    COMPUTES = "Its result is rounded to its dtype."
    SELECTS = "It compares or chooses, and rounds nothing."
    MOVES = "It only moves elements."
    MAKES = "It makes or converts a tensor, and does its own rounding."


@dataclass(frozen=True)
class Entry:
    build: Callable[..., Any]
    """Takes a `Call` and then the operator's own arguments, with descriptions for tensors."""
    kind: Kind
    topic: str
    """Its row in the list of operators."""


OPERATORS: dict[str, Entry] = {}


def lowers(topic: str, names: str, kind: Kind = Kind.COMPUTES) -> Callable[[Build], Build]:
    def register(build: Build) -> Build:
        OPERATORS.update(dict.fromkeys(names.split(), Entry(build, kind, topic)))
        return build

    return register


@dataclass(frozen=True)
class Call:
    node: Any
    example: Any
    """A fake tensor like the operator's first result."""
    rounds: bool
    """Whether the kernel may round where PyTorch does."""

    @property
    def shape(self) -> Shape:
        return tuple(self.example.shape)

    @property
    def dtype(self) -> str:
        return dtype_name(self.example.dtype)

    def traced(self, position: int) -> Any:
        """An argument as tracing saw it: a fake tensor or a plain value."""
        return torch.fx.map_arg(self.node.args[position], lambda source: source.meta["val"])

    def rounded(self, x: Any, dtype: str | None = None) -> Description:
        """`x`, which PyTorch holds in `dtype`; by default in the result's."""
        described, dtype = describe(x), dtype or self.dtype
        if not self.rounds or not is_float(dtype) or described.dtype == "bool":
            return described
        held = stored_dtype(described)
        if held and is_float(held) and get_format(dtype).holds(get_format(held)):
            return described
        return cast(described, dtype)

    def promoted(self, position: int, x: Any, dtype: str | None = None) -> Description:
        """An operand, which PyTorch first converts to `dtype` if it is a number or of a wider type."""
        own, dtype = getattr(self.traced(position), "dtype", None), dtype or self.dtype
        if not is_float(dtype):
            return describe(x)
        if own and own.is_floating_point and _holds(dtype, own):
            return describe(x)
        return self.number(x, dtype) if own is None else self.rounded(x, dtype)

    def number(self, x: Any, dtype: str | None = None) -> Description:
        """A plain number, which PyTorch converts to `dtype`."""
        dtype = dtype or self.dtype
        return describe(x) if holds_number(dtype, x) else self.rounded(x, dtype)


@cache  # Looking up a format checks that the proofs are fresh, which the judge does anyway.
def _holds(dtype: str, other: torch.dtype) -> bool:
    return get_format(dtype).holds(get_format(other))


def holds_number(dtype: str, x: float) -> bool:
    if not is_float(dtype) or not np.isfinite(x):
        return True
    return bool(representable(float(x), get_format(dtype)))


def known_tensor(x: Description, example: Any) -> Any:
    return torch.tensor(known_values(x)).to(example.device, example.dtype)
