"""Operands: their shapes, and their values as the kernel's instructions read them."""

import math
import operator
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from pybounds.arithmetic.formats import Rounder
from pybounds.arithmetic.rounding import representable
from pybounds.arrays.convert import Array
from pybounds.arrays.dtypes import is_float
from pybounds.errors import UsageError
from pybounds.graph.description import Description
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.step import Step
from pybounds.graph.tiles import Shape, Tile


def common_shape(op: str, *shapes: Shape) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise UsageError(f"{op}: the shapes {' and '.join(map(str, shapes))} do not broadcast.") from None


def broadcast_shape(step: Description) -> Shape:
    """The shape rule of a step whose operands broadcast against each other."""
    return common_shape(step.op, *(operand.shape for operand in step.inputs))


def first_shape(step: Description) -> Shape:
    return step.inputs[0].shape


def checked_integers(what: str, given: Any) -> tuple[int, ...]:
    try:
        return tuple(map(operator.index, given if isinstance(given, Sequence) else [given]))
    except TypeError:
        raise UsageError(f"{what} must be integers, not {given!r}.") from None


def shared_dtype(*operands: Description) -> str | None:
    """The type that holds any element picked from `operands`, if they have one."""
    dtypes = {operand.dtype for operand in operands}
    return dtypes.pop() if len(dtypes) == 1 else None


def flushed(step: Step, x: Enclosure, least: float) -> Enclosure:
    """`x`, where a value below `least` may have become zero."""
    size = step.xp.where(step.xp.isfinite(x.value), abs(x.value), sys.float_info.max)
    budget = step.rule("PyBounds.read_error").bound(least=least, x_error=x.budget, magnitude=size)
    return Enclosure(x.value, budget, x.overflow)


def with_budget(step: Step, x: Enclosure, budget: Array) -> Enclosure:
    """A NaN or an infinity stays as it was, and a budget of zeros stays plain."""
    xp = step.xp
    budget = xp.where(xp.isfinite(x.value), step.array(budget), step.array(x.budget))
    return Enclosure(x.value, budget) if xp.any(budget > 0) else x


def cut_to(step: Step, x: Enclosure, rounder: Rounder) -> Enclosure:
    """`x`, which may be rounded by `rounder`."""
    xp, size = step.xp, abs(x.value)
    kept = representable(x.value, rounder.format, xp)
    if rounder.flush:
        kept &= (size >= rounder.format.min_normal) | (size == 0)
    if x.exact and xp.all(kept):
        return x
    budget = step.rule("PyBounds.cast_error").bound(
        u=rounder.u, eta=rounder.eta, inexact=xp.astype(~kept, xp.float64), magnitude=size, x_error=x.budget
    )
    overflows = size + x.budget > rounder.format.max_finite
    return with_budget(step, x, xp.where(overflows, math.inf, step.array(budget)))


def converted(step: Step, index: int, x: Enclosure) -> Enclosure:
    """A part of input `index`, which the kernel may convert to `acc` if that format does not hold it."""
    acc, own, operands = step.arithmetic.acc, step.operand_format(index), range(len(step.node.inputs))
    if own is None:
        # Integers among themselves stay integers.
        mixed = len(operands) == 1 or any(map(step.operand_format, operands))
        wider = mixed and step.node.inputs[index].dtype not in (None, "bool") and not step.node.dtype
    else:
        wider = not acc.holds(own)
    return cut_to(step, x, step.kernel.acc) if wider else x


def as_read(step: Step, index: int, x: Enclosure) -> Enclosure:
    """The same as an instruction sees it: under `ftz`, a subnormal may also be read as zero."""
    x, dtype = converted(step, index, x), step.node.inputs[index].dtype
    if not step.arithmetic.ftz or (dtype and not is_float(dtype)):
        return x
    own = step.format(dtype).min_normal if dtype else 0.0
    return flushed(step, x, max(own, step.rounder().format.min_normal))


def read_operands(step: Step, tile: Tile) -> list[Enclosure]:
    return [as_read(step, index, step.operand(index, tile)) for index in range(len(step.node.inputs))]
