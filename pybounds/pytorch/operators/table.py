"""The table of operators, and what an entry is told about the call that it lowers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum
from functools import cache, cached_property, lru_cache
from typing import Any, TypeVar

import numpy as np

from pybounds.arithmetic.formats import get_format
from pybounds.arithmetic.rounding import representable
from pybounds.arrays.dtypes import dtype_name, is_float
from pybounds.errors import Refusal
from pybounds.graph.description import Description, describe
from pybounds.graph.passes import stored_dtype
from pybounds.graph.tiles import Shape
from pybounds.ops.casts import cast
from pybounds.pytorch.known import Certainty
from pybounds.pytorch.labels import examples, operator_name
from pybounds.pytorch.refusals import advice
from pybounds.pytorch.schemas import Signature, by_name

Build = TypeVar("Build", bound=Callable[..., Any])


class Kind(Enum):
    COMPUTES = "Its result is rounded to its dtype."
    SELECTS = "It compares, or takes one of its operands, and rounds nothing."
    CHOOSES = "It gives elements and their indices, and correct kernels may differ on a close call."
    MOVES = "It only moves elements."
    MAKES = "It makes or converts a tensor, and does its own rounding."


@dataclass(frozen=True)
class Entry:
    build: Callable[..., Any]
    """Takes a `Call` and then the operator's arguments by name, with descriptions for tensors."""
    signature: Signature
    kind: Kind
    topic: str
    """Its row in the list of operators."""


OPERATORS: dict[str, Entry] = {}

EXACT_KINDS = (Kind.MOVES, Kind.SELECTS)


def entry_of(node: Any) -> Entry | None:
    return OPERATORS.get(operator_name(node.target)) if node.target else None


def lowers(
    topic: str, names: str, kind: Kind = Kind.COMPUTES, *, implied: str = ""
) -> Callable[[Build], Build]:
    """`implied` names the arguments whose whole effect shows in the result's shape and type."""

    def register(build: Build) -> Build:
        entry = Entry(build, Signature.of(build, implied, skip=1), kind, topic)
        OPERATORS.update(dict.fromkeys(names.split(), entry))
        return build

    return register


@dataclass(frozen=True)
class Call:
    node: Any
    given: Mapping[str, Any]
    """The arguments that the entry takes."""
    rounds: bool
    """Whether the kernel may round where PyTorch does."""
    stored: bool
    """Whether its elements reach an output unchanged."""
    knowledge: Any
    """The `Knowledge` of the graph so far."""

    @cached_property
    def example(self) -> Any:
        """A tensor with no data, like the operator's first result."""
        return examples(self.node)[0]

    @property
    def shape(self) -> Shape:
        return tuple(self.example.shape)

    @cached_property
    def dtype(self) -> str:
        return dtype_name(self.example.dtype)

    @cached_property
    def _nodes(self) -> dict[int, Any]:
        traced = by_name(self.node.target, self.node.args, self.node.kwargs)
        found: dict[int, Any] = {}
        for name, x in self.given.items():
            pairs = zip(x, traced[name], strict=True) if isinstance(x, list) else [(x, traced[name])]
            found |= {id(each): node for each, node in pairs if isinstance(each, Description)}
        return found

    def source(self, x: Any) -> Any:
        """The node behind an argument; None for a plain value."""
        return self._nodes.get(id(x))

    def traced(self, x: Any) -> Any:
        """An argument as tracing saw it: a tensor with no data, or a plain value."""
        return self.source(x).meta["val"] if isinstance(x, Description) else x

    def known(self, x: Description) -> Any:
        """The values of an argument that holds indices or conditions, as a tensor on the host."""
        return self.knowledge.of(self.source(x))

    def certainty(self, x: Description) -> Certainty:
        """How far correct kernels agree on an argument's values."""
        return Certainty(self.knowledge.certainty(self.source(x)))

    def rounded(self, x: Any, dtype: str | None = None) -> Description:
        """`x`, which PyTorch holds in `dtype`; by default in the result's."""
        described, dtype = describe(x), dtype or self.dtype
        if not self.rounds or not is_float(dtype) or described.dtype == "bool":
            return described
        held = stored_dtype(described)
        return described if held and is_float(held) and _holds(dtype, held) else cast(described, dtype)

    def promoted(self, x: Any, dtype: str | None = None) -> Description:
        """An argument, which PyTorch first converts to `dtype` if it is a number or of a wider type."""
        own, dtype = getattr(self.traced(x), "dtype", None), dtype or self.dtype
        if not is_float(dtype) or (own and own.is_floating_point and _holds(dtype, own)):
            return describe(x)
        return self.number(x, dtype) if own is None else self.rounded(x, dtype)

    def number(self, x: Any, dtype: str | None = None) -> Description:
        """A plain number, which PyTorch converts to `dtype`."""
        if isinstance(x, complex):
            raise Refusal(advice("complex"))
        dtype = dtype or self.dtype
        return describe(x) if holds_number(dtype, x) else self.rounded(x, dtype)


@cache  # Looking up a format checks that the proofs are fresh, which the judge does anyway.
def _holds(dtype: str, other: Any) -> bool:
    return get_format(dtype).holds(get_format(other))


@lru_cache(4096)
def holds_number(dtype: str, x: float) -> bool:
    if not is_float(dtype) or not np.isfinite(x):
        return True
    return bool(representable(float(x), get_format(dtype)))
