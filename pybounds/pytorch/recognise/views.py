"""Sees through the casts and views that lie between the steps of a formula."""

import math
from dataclasses import dataclass, replace
from typing import Any

from pybounds.arrays.convert import to_numpy
from pybounds.graph.description import CONSTANT, Description
from pybounds.ops.structure.spec import broadcast_to, move_axis


def uncast(x: Description) -> Description:
    while x.op in ("cast", "either"):
        x = x.inputs[0]
    return x


def bare(x: Description) -> Description:
    """`x` before any cast or change of shape that keeps the order of its elements."""
    while (x := uncast(x)).op in ("reshape", "detach"):
        x = x.inputs[0]
    return x


def operands(x: Description, op: str) -> tuple[Description, ...]:
    """Those of `x` before their casts, if it is an `op`."""
    return tuple(map(uncast, x.inputs)) if (x := uncast(x)).op == op else ()


def number(x: Description) -> float | None:
    """The one number that `x` holds, if it is given as one."""
    if x.op in ("cast", "broadcast_to", "reshape"):
        return number(x.inputs[0])
    if x.array is not None and x.size and not any(_strides(x)):
        return float(to_numpy(x.array[(slice(1),) * x.ndim]).reshape(()))
    return x.params["value"] if x.op == CONSTANT else None


def _strides(x: Description) -> list[int]:
    array: Any = x.array
    strides = array.stride() if hasattr(array, "stride") else array.strides
    return [stride for stride, size in zip(strides, x.shape, strict=True) if size > 1]


@dataclass(frozen=True)
class Rows:
    """A matrix of rows along `axis`, found under views that keep each row whole."""

    x: Description
    axis: int
    moves: tuple[tuple[str, tuple[int, ...]], ...] = ()
    """The transposes and reshapes of the other axes that lead back to where the search began."""

    def at(self, x: Description) -> "Rows":
        """The same search, at an operand of the same shape."""
        return replace(self, x=x).unviewed()

    def unviewed(self) -> "Rows":
        x, axis, moves = uncast(self.x), self.axis, self.moves
        while x.op in ("transpose", "reshape"):
            source = x.inputs[0]
            if x.op == "transpose":
                inner = x.params["axes"][axis]
                move = tuple(each - (each > inner) for each in x.params["axes"] if each != inner)
            else:
                before, move = math.prod(x.shape[:axis]), x.shape[:axis] + x.shape[axis + 1 :]
                fits = (at for at, size in enumerate(source.shape) if size == x.shape[axis])
                inner = max((at for at in fits if math.prod(source.shape[:at]) == before), default=-1)
                if inner < 0:
                    break
            x, axis, moves = uncast(source), inner, ((x.op, move), *moves)
        return Rows(x, axis, moves)

    def moved(self, y: Any) -> Any:
        """A description or an array with a row, last, for each of these, in the first arrangement."""
        for op, move in self.moves:
            y = y.transpose(*move, len(move)) if op == "transpose" else y.reshape(*move, y.shape[-1])
        return y

    def beside(self, y: Description) -> Description:
        """An operand that broadcasts against `x`, in the first arrangement. Its rows keep their length."""
        y = y.reshape((1,) * (self.x.ndim - y.ndim) + y.shape)
        if not self.moves:
            return move_axis(y, self.axis, -1)
        shape = [y.shape[at] if at == self.axis else size for at, size in enumerate(self.x.shape)]
        result: Description = self.moved(move_axis(broadcast_to(y, shape), self.axis, -1))
        return result

    def is_per_row(self, y: Description) -> bool:
        """Whether an operand that broadcasts against `x` is the same all along each row."""
        from_end = self.axis - self.x.ndim
        return y.ndim < -from_end or y.shape[from_end] == 1
