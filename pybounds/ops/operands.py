"""What the elementwise operators share: broadcasting, reading an operand, and rounding a variable outward."""

import math
import sys
from typing import Any

import numpy as np

from pybounds.arithmetic.formats import Rounder
from pybounds.arithmetic.rounding import round_to
from pybounds.arrays.convert import Array
from pybounds.arrays.dtypes import is_float
from pybounds.errors import UsageError
from pybounds.graph.description import Description, describe, node
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.evaluator import Step
from pybounds.graph.tiles import Shape, Tile


def common_shape(op: str, *shapes: Shape) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise UsageError(f"{op}: the shapes {' and '.join(map(str, shapes))} do not broadcast.") from None


def elementwise(op: str, *arguments: Any, **params: Any) -> Description:
    """A step whose operands broadcast against each other."""
    operands = [describe(argument) for argument in arguments]
    return node(op, operands, common_shape(op, *(operand.shape for operand in operands)), **params)


def shared_dtype(*operands: Description) -> str | None:
    """The type that holds any element picked from `operands`, if they have one."""
    dtypes = {operand.dtype for operand in operands}
    return dtypes.pop() if len(dtypes) == 1 else None


def flushed(step: Step, x: Enclosure, least: float) -> Enclosure:
    """`x`, where a value below `least` may have become zero."""
    size = step.xp.where(step.xp.isfinite(x.value), abs(x.value), sys.float_info.max)
    budget = step.rule("PyBounds.read_error").bound(least=least, x_error=x.budget, magnitude=size)
    return Enclosure(x.value, budget, x.overflow)


def as_read(step: Step, index: int, x: Enclosure) -> Enclosure:
    """A part of input `index` as an instruction sees it: under `ftz`, a subnormal may be read as zero."""
    dtype = step.node.inputs[index].dtype
    if not step.arithmetic.ftz or (dtype and not is_float(dtype)):
        return x
    own = step.format(dtype).min_normal if dtype else 0.0
    return flushed(step, x, max(own, step.rounder().format.min_normal))


def read_operands(step: Step, tile: Tile) -> list[Enclosure]:
    return [as_read(step, index, step.operand(index, tile)) for index in range(len(step.node.inputs))]


def at_least(size: Array) -> Array:
    """An upper bound on the nonnegative sum or difference that was rounded to `size`."""
    return size * math.nextafter(1, 2)


def at_most(size: Array) -> Array:
    """A finite lower bound on the nonnegative sum or difference that was rounded to `size`."""
    return (size * math.nextafter(1, 0)).clip(0, sys.float_info.max)


def choose(step: Step, mask: Array, chosen: Array, otherwise: Array) -> Array:
    """`where` in float64, whichever of its arguments are plain numbers."""
    if isinstance(mask, bool):
        return chosen if mask else otherwise
    return step.xp.where(mask, step.array(chosen), step.array(otherwise))


def overflowing(step: Step, rounder: Rounder, value: Array, error: Array) -> Array | None:
    """Where a finite `value`, held up to `error` off, may overflow on being rounded. None if nowhere."""
    xp, reach = step.xp, abs(value) + error
    if xp.all(reach < rounder.format.max_finite):
        return None
    rounded = round_to(reach, rounder.format, "up" if rounder.directed else "nearest", xp)
    mask = xp.isfinite(value) & ~(rounded <= rounder.format.max_finite)
    return mask if xp.any(mask) else None
