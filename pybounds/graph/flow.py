"""How values flow through an op: what probes need to know to steer them to a step, and on to the output."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import TYPE_CHECKING

import numpy as np

from pybounds.arrays.convert import Array

if TYPE_CHECKING:
    from pybounds.graph.description import Description

Targets = Mapping[int, Array]
"""Values that broadcast to some of a step's operands, by position."""

FIRST, EVERY = slice(1), slice(None)


class Role(Enum):
    MOVES = auto()
    """Each element of the result is an element of an operand, wherever its values lie."""
    ROUNDS = auto()
    """Its exact result is its operand."""
    ADDS = auto()
    MULTIPLIES = auto()
    CHOOSES = auto()
    """Each element is that of one operand or another, as their values decide."""
    FUNCTION = auto()
    """An elementwise function of one argument."""
    CONTRACTS = auto()
    """Sums of products of the first two operands, or sums of the only one."""
    NORMALISES = auto()
    """Divides each row by its size, unless that is far below `sqrt(eps)`, where the op is linear."""
    MIXES = auto()
    """Anything else."""


@dataclass(frozen=True)
class Flow:
    """The default suits an op that probes can set the operands of, but cannot steer through."""

    role: Role = Role.MIXES
    data: slice | None = None
    """The operands whose values the result follows."""
    signs: tuple[int, ...] = (1, 1)
    """-1 for an operand that is subtracted, or that divides."""
    addend: int | None = None
    """The operand that is added at the end, as a bias is."""
    gains: tuple[int, ...] = ()
    """The operands that only scale the result."""
    positive: bool = False
    """Whether the argument must be positive."""
    weights: bool = False
    """Whether each row of the result is a set of weights, which can be made to select one term."""
    compares: bool = False
    """Whether the result tells only how its operands are ordered."""
    summed: Callable[[Description, int], tuple[int, ...]] | None = None
    """For a product, the axes of a factor that a sum runs over. Any after the first are a window's taps."""
    matrix: bool = False
    """Whether a product is NumPy's `matmul` of its factors."""
    plainly: Callable[[Description, Sequence[Array]], Array] | None = None
    """Its result on float64 operands, if that is much quicker to find without the bound. Roughly will do."""
    invert: Callable[[Description, Array, np.random.Generator], Targets] | None = None
    """Operands that give about this result. By default, the `data` operand is the result itself."""
    partners: Callable[[Description, int, np.random.Generator], Targets] | None = None
    """Values for the other operands, with which an error in this one shows in the result."""
    size: Callable[[Description, int], float] = lambda node, operand: 1.0
    """The size of an operand at which the result is most sensitive to it."""
    influence: Callable[[Description, int, Sequence[Array], Array], Array] | None = None
    """From the operands' values and a weight for each result: for each element of one operand, about the
    greatest weighted derivative of a result. By default it is measured, by finite differences."""
    indexes: Callable[[Description], Mapping[int, int]] = lambda node: {}
    """For each operand that holds indices, the length of what it indexes."""
    ignored: Callable[[Description], int | None] = lambda node: None
    """An index that is legal too, and stands for none."""


def reducing(role: Role, axes: str) -> Flow:
    """For a reduction over the axes that the parameter `axes` names."""

    def spread(node: Description, result: Array, rng: np.random.Generator) -> Targets:
        shape = node.inputs[0].shape
        return {0: result.reshape([1 if at in node.params[axes] else size for at, size in enumerate(shape)])}

    return Flow(role, FIRST, invert=spread)
