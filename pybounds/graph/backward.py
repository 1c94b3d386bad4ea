"""What a primitive's gradient works with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from pybounds.graph.description import Description, call, node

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
        return call("cast", self.node, self.saved_dtype) if self.saved_dtype else self.node

    def inner(self, x: Description) -> Description:
        """A value inside the rule, which an eager framework rounds, as may a kernel with `intermediates`."""
        return call("cast", x, self.eager_dtype) if self.eager_dtype else node("cast", [x], format=None)

    def unless_overflow(
        self, result: Description, combine: Literal["sum", "product"], x: Description, y: Description
    ) -> Description:
        """`result`, which another arrangement reaches by way of the sum or the product of `x` and `y`."""
        return node("unless_overflow", [result, x, y], combine=combine, format=self.eager_dtype)

    def summed(self, x: Description, index: int) -> Description:
        """`x`, summed over the axes along which input `index` was broadcast."""
        shape = self.inputs[index].shape
        padded = (1,) * (x.ndim - len(shape)) + shape
        axes = tuple(axis for axis, size in enumerate(padded) if size != x.shape[axis])
        if axes:
            x = (x if x is self.grad else self.inner(x)).sum(axes)
        return x.reshape(shape)

    def each_summed(self, *parts: Description | None) -> Gradients:
        """Gradients with the result's shape, each brought to the shape of its input."""
        return [
            self.summed(part, index) if self.wanted[index] and part is not None else None
            for index, part in enumerate(parts)
        ]
