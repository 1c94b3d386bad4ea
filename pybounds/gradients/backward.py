"""What the gradient rule of a primitive works with, and the registry of those rules."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from pybounds.graph.description import Description
from pybounds.ops.casts import cast, intermediate
from pybounds.ops.structure import reshape

Gradients = Sequence[Description | None]
"""One for each input of a node, with that input's shape; None where there is none."""


@dataclass(frozen=True, eq=False)
class Backward:
    """One step of the forward graph, with the gradient of its result."""

    node: Description
    grad: Description
    wanted: tuple[bool, ...]
    """Which inputs need a gradient. What a rule gives for the others is dropped."""
    eager_dtype: str | None
    """The narrow format that the result is cast to at once, as each operator's is in an eager framework."""
    saved_dtype: str | None
    """The narrow format in which the forward pass may have saved the result."""

    @property
    def inputs(self) -> tuple[Description, ...]:
        return self.node.inputs

    @property
    def params(self) -> Mapping[str, Any]:
        return self.node.params

    @cached_property
    def saved(self) -> Description:
        """The result, as a backward kernel reads it back or recomputes it."""
        return cast(self.node, self.saved_dtype) if self.saved_dtype else self.node

    def inner(self, x: Description) -> Description:
        """A value inside the rule, which an eager framework rounds, as may a kernel with `intermediates`."""
        return cast(x, self.eager_dtype) if self.eager_dtype else intermediate(x)

    def summed(self, x: Description, index: int) -> Description:
        """`x`, summed over the axes along which input `index` was broadcast."""
        shape = self.inputs[index].shape
        padded = (1,) * (x.ndim - len(shape)) + shape
        axes = tuple(axis for axis, size in enumerate(padded) if size != x.shape[axis])
        if axes:
            x = (x if x is self.grad else self.inner(x)).sum(axes)
        return reshape(x, shape)


Rule = Callable[[Backward], Gradients]
Registered = TypeVar("Registered", bound=Rule)

RULES: dict[str, Rule] = {}


def gradient(op: str) -> Callable[[Registered], Registered]:
    """Registers the rule for the nodes named `op`.

    A rule spells out the least accurate formula that correct kernels use, so that its bound holds the others.
    """

    def register(rule: Registered) -> Registered:
        RULES[op] = rule
        return rule

    return register
